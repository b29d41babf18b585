//go:build unix

package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/workloads"
	"github.com/ampgorgonia/amp/kernels/cpu"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

// precisions lacks "default", whose dtype is zero.
var precisions = map[string]tensor.Dtype{"fp32": tensor.Float32, "bf16": dtypes.BFloat16, "fp16": dtypes.Float16, "fp8": dtypes.Float8E4M3, "fp64": tensor.Float64}

var solvers = map[string]func() G.Solver{
	"Adam":     func() G.Solver { return G.NewAdamSolver() },
	"RMSProp":  func() G.Solver { return G.NewRMSPropSolver() },
	"Momentum": func() G.Solver { return G.NewMomentum() },
	"AdaGrad":  func() G.Solver { return G.NewAdaGradSolver() },
	"plain":    func() G.Solver { return G.NewVanillaSolver() },
}

// work measures one job, and prints the first two fields of its result.
func work() error {
	who, dt, what := flag.Arg(0), precisions[flag.Arg(1)], flag.Arg(2)
	if who == "served" {
		return serve(flag.Arg(1), what, flag.Args()[3:])
	}
	if who == "large" {
		return trainLarge(dt, flag.Args()[2:])
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(flag.Arg(i))
		return n
	}
	backend, err := cpu.Backend()
	if err != nil {
		return err
	}
	limits := backend.(interface {
		PeakFlops(mem.Type) float64
		Bandwidth() float64
	})
	var step func() error
	activations := 0
	switch what {
	case "peak":
		format := mem.F32
		if dt.Type != nil {
			format = tensors.TypeOf(dt)
		}
		fmt.Println(limits.PeakFlops(format), 0)
		return nil
	case "bandwidth":
		fmt.Println(limits.Bandwidth(), 0)
		return nil
	case "scaling":
		return timeScaling(dt, flag.Arg(3), flag.Arg(4), backend.(recorder))
	case "layers":
		return timeLayers(dt, flag.Args()[3:])
	case "work":
		halfGain := cmp.Or(map[string]int{"avx512bf16": 2, "neonbf16": 4, "amx": 16}[backend.Name()], 1)
		flops, bytes, err := leastWork(workloads.Build(flag.Arg(3)), halfGain)
		fmt.Println(flops, bytes)
		return err
	case "matmul":
		if who == "gpu" {
			step, err = gpuMatmulStep(tensors.TypeOf(dt), number(3), number(4), number(5))
		} else {
			step, err = matmulStep(who, dt, number(3), number(4), number(5), flag.Arg(6))
		}
	default:
		step, activations, err = workloadStep(who, dt, buildWorkload(what, number(3)), cmp.Or(flag.Arg(4), "Adam"))
	}
	if err != nil {
		return err
	}
	if what == "matmul" && who != "gonum" && who != "gpu" {
		// The peak drifts with the machine's other guests, so each product gets the one beside it.
		var peaks []float64
		format := mem.F32
		if flag.Arg(7) == "own" {
			format = tensors.TypeOf(dt)
		}
		seconds, err := medianTime(step, *seconds, func() { peaks = append(peaks, limits.PeakFlops(format)) })
		fmt.Println(seconds, median(peaks))
		return err
	}
	seconds, err := medianTime(step, *seconds, func() {})
	fmt.Println(seconds, activations)
	return err
}

func buildWorkload(name string, batches int) *workloads.Model {
	if name, found := strings.CutPrefix(name, inFloat64); found {
		return workloads.BuildFloat64(name)
	}
	return workloads.BuildScaled(name, batches)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// medianTime takes at least three steps, after one to warm up, unless they take many seconds each. It
// calls pause up to ten times.
func medianTime(step func() error, least float64, pause func()) (float64, error) {
	const enough = 5 // seconds
	var times []float64
	for total, nextPause := 0.0, 0.0; len(times) < 4 && total < enough || total < least; {
		if total >= nextPause {
			pause()
			nextPause = total + least/10
		}
		start := time.Now()
		if err := step(); err != nil {
			return 0, err
		}
		if times = append(times, time.Since(start).Seconds()); len(times) > 1 {
			total += times[len(times)-1]
		}
	}
	return median(times[1:]), nil
}

func workloadStep(who string, dt tensor.Dtype, m *workloads.Model, solverName string) (step func() error, activations int, err error) {
	newSolver, ok := solvers[solverName]
	if !ok {
		return nil, 0, fmt.Errorf("there is no solver %q", solverName)
	}
	solver := newSolver()
	if who == "stock" {
		log.SetOutput(io.Discard) // stock's group norm prints its gradients
		vm := G.NewTapeMachine(m.Graph)
		return func() error { return m.Step(vm, solver) }, 0, nil
	}
	opts := inPrecision(dt)
	if who == "gpu" {
		opts = append(opts, ampgorgonia.WithDevice(cuda.GPU(0)), ampgorgonia.WithResidentWeights())
	}
	if who == "quiet" {
		opts = append(opts, ampgorgonia.WithPublished())
	}
	vm, activations, err := wrapAndExplain(m, solver, opts...)
	return func() error { return m.Step(vm, vm) }, activations, err
}

func inPrecision(dt tensor.Dtype) []ampgorgonia.Option {
	if dt.Type == nil {
		return nil
	}
	return []ampgorgonia.Option{ampgorgonia.WithPrecision(dt)}
}

func wrapAndExplain(m *workloads.Model, solver G.Solver, opts ...ampgorgonia.Option) (vm *ampgorgonia.Machine, activations int, err error) {
	if vm, err = wrap(m, solver, opts...); err != nil {
		return nil, 0, err
	}
	plan, err := vm.Explain()
	if err != nil {
		return nil, 0, err
	}
	return vm, plan.Memory.Activations, nil
}

func wrap(m *workloads.Model, solver G.Solver, opts ...ampgorgonia.Option) (*ampgorgonia.Machine, error) {
	vm, err := ampgorgonia.Wrap(m.Graph, solver, opts...)
	if err == nil && m.Frozen() != nil {
		err = vm.Freeze(m.Frozen()...)
	}
	return vm, err
}

func random(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(rand.NormFloat64())
	}
	return values
}

// matmulStep multiplies an m×k by a k×n matrix. flips has a T for each that is stored transposed.
func matmulStep(who string, dt tensor.Dtype, m, k, n int, flips string) (func() error, error) {
	shapes, transposes := [2][]int{{m, k}, {k, n}}, [2]blas.Transpose{blas.NoTrans, blas.NoTrans}
	for i := range shapes {
		if flips[i] == 'T' {
			slices.Reverse(shapes[i])
			transposes[i] = blas.Trans
		}
	}
	data := [2][]float32{random(m * k), random(k * n)}
	if who == "gonum" {
		c := make([]float32, m*n)
		return func() error {
			gonum.Implementation{}.Sgemm(transposes[0], transposes[1], m, n, k, 1, data[0], shapes[0][1], data[1], shapes[1][1], 0, c, n)
			return nil
		}, nil
	}
	g, operands := G.NewGraph(), [2]*G.Node{}
	for i := range operands {
		value, err := dtypes.Convert(tensor.New(tensor.WithShape(shapes[i]...), tensor.WithBacking(data[i])), dt)
		if err != nil {
			return nil, err
		}
		if operands[i] = G.NodeFromAny(g, value, G.WithName(strconv.Itoa(i))); flips[i] == 'T' {
			operands[i] = G.Must(G.Transpose(operands[i]))
		}
	}
	G.Must(G.Mul(operands[0], operands[1]))
	vm, err := ampgorgonia.Wrap(g, nil, ampgorgonia.WithPrecision(dt))
	return func() error { vm.Reset(); return vm.RunAll() }, err
}
