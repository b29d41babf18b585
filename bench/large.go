//go:build unix

package main

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"time"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/ampgorgonia/mpi"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/workloads"
	"github.com/ampgorgonia/amp/optim"
)

// states is the ways to keep the state of training, by their bytes a parameter.
var states = map[string]struct {
	halfParams bool
	options    []optim.Option
}{
	"16":     {false, nil},
	"16half": {true, nil},
	"12":     {false, []optim.Option{optim.WithMoments(dtypes.BFloat16)}},
	"8":      {true, []optim.Option{optim.WithMoments(dtypes.BFloat16), optim.WithMasterCopies(false)}},
}

func inBF16(g *G.ExprGraph, name string, value *tensor.Dense) (param, read *G.Node) {
	narrow, _ := dtypes.Convert(value, dtypes.BFloat16) // which fails only for what is no float
	param = G.NodeFromAny(g, narrow, G.WithName(name))
	return param, G.Must(casting.Cast(param, tensor.Float32))
}

// trainLarge is a worker, also under mpirun. Its arguments are what to print, a workload, a key of
// states, and the share of the activations to keep. It prints
//
//	time    the seconds of a step, and the bytes of the activations
//	state   the bytes on the heap apart from those, and the number of parameters
func trainLarge(dt tensor.Dtype, args []string) (err error) {
	world, err := mpi.Init()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, world.Close()) }()
	state := states[args[2]]
	m := workloads.Build(args[1])
	if state.halfParams {
		m = workloads.BuildWith(args[1], inBF16)
	}
	solver, err := optim.NewAdam(state.options...)
	if err != nil {
		return err
	}
	share, _ := strconv.ParseFloat(args[3], 64)
	vm, activations, err := wrapWithin(share, m, solver, ampgorgonia.WithPrecision(dt), ampgorgonia.WithCluster(world))
	if err != nil {
		return err
	}
	times := make([]float64, 8) // as many on every rank
	if args[0] == "state" {
		times = times[:2]
	}
	for i := range times {
		start := time.Now()
		if err := m.Step(vm, vm); err != nil {
			return err
		}
		times[i] = time.Since(start).Seconds()
	}
	switch {
	case world.Rank() > 0:
	case args[0] == "time":
		fmt.Println(median(times[1:]), activations)
	default:
		params := 0
		for _, p := range m.Params {
			params += p.Shape().TotalSize()
		}
		fmt.Println(liveHeap()-activations, params)
	}
	return vm.Close()
}

// wrapWithin sets the budget to a share of the activations that there would be without one.
func wrapWithin(share float64, m *workloads.Model, solver G.Solver, opts ...ampgorgonia.Option) (*ampgorgonia.Machine, int, error) {
	_, whole, err := wrapAndExplain(m, solver, opts...)
	if err != nil {
		return nil, 0, err
	}
	return wrapAndExplain(m, solver, append(opts, ampgorgonia.WithMemoryBudget(int(share*float64(whole))))...)
}

func liveHeap() int {
	for range 4 { // a new tensor lingers, and what a cleanup drops goes in the next round
		time.Sleep(100 * time.Millisecond)
		runtime.GC()
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func (b *bench) largeTables() string { return b.budgetTable() + "\n" + b.stateTable() }

func (b *bench) budgetTable() string {
	rows := [][]string{{"gpt with 16 blocks, budget", "fp32: MB", "ms", "÷ none", "bf16: MB", "ms", "÷ none"}}
	for _, budget := range [][2]string{{"none", "1"}, {"a half", "0.5"}, {"a third", "0.3333"}, {"a quarter", "0.25"}} {
		row := []string{budget[0]}
		for _, precision := range []string{"fp32", "bf16"} {
			within := func(share string) job {
				return job{who: "large", precision: precision, what: "time deepgpt 16 " + share}
			}
			paired := b.pairedRatio(within(budget[1]), within("1"))
			r := b.of(within(budget[1]))
			row = append(row, fmt.Sprintf("%.1f", r.beside/1e6), fmt.Sprintf("%.0f", 1e3*r.figure), ratio(paired))
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}

// stateBytes is the whole heap apart from the activations, for each of 67 million parameters.
func (b *bench) stateBytes(state string, ranks int) string {
	heap := b.of(job{"large", "bf16", "state dense:8,4096,8192,4096 " + state + " 1", ranks})
	return ratio(heap.figure / heap.beside)
}

func (b *bench) stateTable() string {
	rows := [][]string{{"parameters", "moments", "master copies", "bytes a parameter", "ms, mlp", "ms, gpt", "activations of gpt, MB"}}
	for _, row := range [][]string{{"16", "fp32", "fp32", "-"}, {"16half", "bf16", "fp32", "yes"}, {"12", "fp32", "bf16", "-"}, {"8", "bf16", "bf16", "no"}} {
		step := func(workload string) result { return b.get("large", "bf16", "time "+workload+" "+row[0]+" 1") }
		rows = append(rows, append(row[1:], b.stateBytes(row[0], 0), milliseconds(step("mlp")), milliseconds(step("gpt")), fmt.Sprintf("%.1f", step("gpt").beside/1e6)))
	}
	return markdown(rows)
}

func (b *bench) clusterTables() string {
	columns := []column{{"fp32", "large", "fp32"}, {"bf16", "large", "bf16"}}
	if b.torch {
		columns = append(columns, column{"PyTorch fp32", "ddp", "fp32"}, column{"PyTorch bf16", "ddp", "bf16"})
	}
	rates := [][]string{{"gpt, one thread a rank", "ms, one rank", "ms, two ranks", "rate of two ÷ one"}}
	for _, c := range columns {
		one, two := job{c.who, c.precision, "time gpt 16 1", 1}, job{c.who, c.precision, "time gpt 16 1", 2}
		paired := 2 * b.pairedRatio(one, two)
		rates = append(rates, []string{c.title, fmt.Sprintf("%.0f", 1e3*b.of(one).figure), fmt.Sprintf("%.0f", 1e3*b.of(two).figure), ratio(paired)})
	}
	sizes := [][]string{{"ranks", "bytes a bf16 parameter on each", "4 + 12/N", "with bf16 moments and no master copies", "4 + 4/N"}}
	for ranks := 1; ranks <= 4; ranks++ {
		n := float64(ranks)
		sizes = append(sizes, []string{fmt.Sprint(ranks), b.stateBytes("16half", ranks), ratio(4 + 12/n), b.stateBytes("8", ranks), ratio(4 + 4/n)})
	}
	return markdown(rates) + "\n" + markdown(sizes)
}
