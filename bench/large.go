//go:build unix

package main

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/cpu"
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
// states, the share of the activations to keep, and perhaps a stage of sharding. It prints
//
//	time    the seconds of a step, and the bytes of the activations
//	ratio   that time ÷ the time with 16 bytes, no budget and stage 1, from steps that take turns; and the same bytes
//	state   the bytes on the heap apart from those, and the number of parameters
func trainLarge(dt tensor.Dtype, args []string) (err error) {
	world, err := mpi.Init()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, world.Close()) }()
	action, opts := args[0], []ampgorgonia.Option{ampgorgonia.WithPrecision(dt), ampgorgonia.WithCluster(world)}
	share, _ := strconv.ParseFloat(args[3], 64)
	stage := 1
	if len(args) > 4 {
		stage, _ = strconv.Atoi(args[4])
	}
	own, err := newTraining(args[1], args[2], share, append(slices.Clip(opts), ampgorgonia.WithSharding(stage)))
	if err != nil {
		return err
	}
	var usual *training
	if action == "ratio" {
		if usual, err = newTraining(args[1], "16", 1, opts); err != nil {
			return err
		}
	}
	times := make([]float64, 8) // as many on every rank
	if action == "state" {
		times = times[:2]
	}
	for i := range times {
		times[i] = own.timeStep()
		if usual != nil {
			times[i] /= usual.timeStep()
			own.err = errors.Join(own.err, usual.err)
		}
	}
	switch {
	case world.Rank() > 0:
	case action == "state":
		params := 0
		for _, p := range own.Params {
			params += p.Shape().TotalSize()
		}
		fmt.Println(liveHeap()-own.activations, params)
	default:
		fmt.Println(median(times[1:]), own.activations)
	}
	return errors.Join(own.err, own.vm.Close())
}

// training is a workload on a machine, and its first error.
type training struct {
	*workloads.Model
	vm          *ampgorgonia.Machine
	activations int
	err         error
}

func newTraining(workload, state string, share float64, opts []ampgorgonia.Option) (*training, error) {
	t := &training{Model: workloads.Build(workload)}
	if states[state].halfParams {
		t.Model = workloads.BuildWith(workload, inBF16)
	}
	solver, err := optim.NewAdam(states[state].options...)
	if err != nil {
		return nil, err
	}
	t.vm, t.activations, err = wrapWithin(share, t.Model, solver, opts...)
	return t, err
}

func (t *training) timeStep() float64 {
	start := time.Now()
	if t.err == nil {
		t.err = t.Step(t.vm, t.vm)
	}
	return time.Since(start).Seconds()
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
	rows := [][]string{{"gpt with 16 blocks, budget", "fp32: MB", "time", "bf16: MB", "time"}}
	for _, budget := range [][2]string{{"none", "1"}, {"a half", "0.5"}, {"a third", "0.3333"}, {"a quarter", "0.25"}} {
		row := []string{budget[0]}
		for _, precision := range []string{"fp32", "bf16"} {
			action, format := "ratio", func(r result) string { return ratio(r.figure) + "×" }
			if budget[1] == "1" {
				action, format = "time", func(r result) string { return fmt.Sprintf("%.0f ms", 1e3*r.figure) }
			}
			r := b.get("large", precision, action+" deepgpt 16 "+budget[1])
			row = append(row, fmt.Sprintf("%.1f", r.beside/1e6), format(r))
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}

// stateBytes is the whole heap apart from the activations, for each of 67 million parameters.
func (b *bench) stateBytes(state string, ranks, stage int) string {
	heap := b.of(job{"large", "bf16", fmt.Sprint("state dense:8,4096,8192,4096 ", state, " 1 ", stage), ranks})
	return ratio(heap.figure / heap.beside)
}

func (b *bench) stateTable() string {
	rows := [][]string{{"parameters", "moments", "master copies", "bytes a parameter", "time of mlp", "time of gpt"}}
	for _, row := range [][]string{{"16", "fp32", "fp32", "-"}, {"16half", "bf16", "fp32", "yes"}, {"12", "fp32", "bf16", "-"}, {"8", "bf16", "bf16", "no"}} {
		step := func(workload string) string {
			return ratio(b.get("large", "bf16", "ratio "+workload+" "+row[0]+" 1").figure) + "×"
		}
		rows = append(rows, append(row[1:], b.stateBytes(row[0], 0, 1), step("mlp"), step("gpt")))
	}
	return markdown(rows)
}

func (b *bench) clusterTables() string {
	columns := []column{{"fp32", "large", "fp32"}, {"bf16", "large", "bf16"}}
	if b.torch {
		columns = append(columns, column{"PyTorch fp32", "ddp", "fp32"})
	}
	if b.torch && cpu.X86.HasAVX512BF16 { // or else it is twenty times as slow
		columns = append(columns, column{"PyTorch bf16", "ddp", "bf16"})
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
		sizes = append(sizes, []string{fmt.Sprint(ranks), b.stateBytes("16half", ranks, 1), ratio(4 + 12/n), b.stateBytes("8", ranks, 1), ratio(4 + 4/n)})
	}
	return markdown(rates) + "\n" + markdown(sizes)
}

func (b *bench) shardingTables() string {
	times := [][]string{{"gpt on two ranks, one thread each", "ms at stage 1", "stage 2 ÷ that", "stage 3 ÷ that"}}
	for _, precision := range []string{"fp32", "bf16"} {
		ours := func(action string, stage int) float64 {
			return b.of(job{"large", precision, fmt.Sprint(action, " gpt 16 1 ", stage), 2}).figure
		}
		times = append(times, []string{precision, fmt.Sprintf("%.0f", 1e3*ours("time", 1)), ratio(ours("ratio", 2)), ratio(ours("ratio", 3))})
		if b.torch && (precision == "fp32" || cpu.X86.HasAVX512BF16) {
			theirs := func(stage int) job { return job{"ddp", precision, fmt.Sprint("time gpt 16 1 ", stage), 2} }
			second, third := b.pairedRatio(theirs(2), theirs(1)), b.pairedRatio(theirs(3), theirs(1))
			times = append(times, []string{"PyTorch " + precision, fmt.Sprintf("%.0f", 1e3*b.of(theirs(1)).figure), ratio(second), ratio(third)})
		}
	}
	sizes := [][]string{{"ranks", "bytes a bf16 parameter on each at stage 2", "2 + 14/N", "at stage 3", "16/N"}}
	for ranks := 2; ranks <= 4; ranks++ {
		n := float64(ranks)
		sizes = append(sizes, []string{fmt.Sprint(ranks), b.stateBytes("16half", ranks, 2), ratio(2 + 14/n), b.stateBytes("16half", ranks, 3), ratio(16 / n)})
	}
	return markdown(times) + "\n" + markdown(sizes)
}

func (b *bench) fp8Table() string {
	rows := [][]string{{"workload", "bf16: MB of activations", "ms", "FP8 ÷ bf16: activations", "time"}}
	for _, workload := range []string{"gpt", "llama", "mlp"} {
		half, bytes := job{who: "quiet", precision: "bf16", what: workload + " 1"}, job{who: "quiet", precision: "fp8", what: workload + " 1"}
		time, inHalf := b.pairedRatio(bytes, half), b.of(half)
		rows = append(rows, []string{workload, fmt.Sprintf("%.1f", inHalf.beside/1e6), fmt.Sprintf("%.1f", 1e3*inHalf.figure), ratio(b.of(bytes).beside / inHalf.beside), ratio(time)})
	}
	return markdown(rows)
}
