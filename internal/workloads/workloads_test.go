package workloads

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/cores"
	"github.com/ampgorgonia/amp/internal/seeded"
)

// slow lists the models that take seconds to build or to run.
var slow = []string{"decode", "decode8", "encoder", "llama", "resnet", "token", "lora", DeepGPT}

func skipIfSlow(t *testing.T, name string) {
	if slices.Contains(slow, name) {
		seeded.SkipUnlessFull(t, "the model is large")
	}
}

func TestWorkloadsRunOnOurKernelsAndLearn(t *testing.T) {
	if testing.Short() {
		t.Skip("the models are large")
	}
	for _, name := range Names[:5] {
		t.Run(name, func(t *testing.T) {
			skipIfSlow(t, name)
			var want []float32
			for _, dt := range []tensor.Dtype{tensor.Float32, dtypes.BFloat16, dtypes.Float16} {
				m := Build(name)
				vm, err := ampgorgonia.Wrap(m.Graph, G.NewAdamSolver(G.WithLearnRate(1e-3)), ampgorgonia.WithPrecision(dt))
				require.NoError(t, err)
				plan, err := vm.Explain()
				require.NoError(t, err)
				for _, n := range plan.Nodes {
					require.NotEqual(t, "foreign", n.Kind, n.Node.Name())
				}
				if dt != tensor.Float32 && (name == "convnet" || name == "gpt") {
					require.LessOrEqual(t, float64(plan.Memory.Activations), 0.6*float64(plan.FP32Memory.Activations))
				}
				got := results(t, m, vm)
				if want == nil {
					want = got
				}
				require.InDeltaSlice(t, want, got, 0.05)
				require.True(t, !m.Trains || got[len(got)-1] < got[0]-0.02, "the loss went from %v to %v", got[0], got[len(got)-1])
			}
		})
	}
}

// These models are too slow to train here, so one run must give the gradients that fp32 gives unfused.
func TestModernWorkloadsAgreeWithUnfusedFP32(t *testing.T) {
	if testing.Short() {
		t.Skip("the models are large")
	}
	for _, name := range slices.Concat(Names[5:], RandomLayers(22)) {
		t.Run(name, func(t *testing.T) {
			skipIfSlow(t, name)
			m := Build(name)
			t.Setenv("AMP_DEBUG", "nofusion")
			want := firstRun(t, m, tensor.Float32)
			t.Setenv("AMP_DEBUG", "verify")
			wide, half := 1e-4, 0.04
			if name == "resnet" || name == "mobilenet" {
				// A rounding flips rectifiers in all later layers. PyTorch's autocast is off by 0.26 to 0.31.
				wide, half = 0.01, 0.28
			}
			require.Less(t, distance(want, firstRun(t, m, tensor.Float32)), wide)
			require.Less(t, distance(want, firstRun(t, m, dtypes.BFloat16)), half)
		})
	}
}

// firstRun returns all gradients, or the output of a model that does not train.
func firstRun(t *testing.T, m *Model, dt tensor.Dtype, opts ...ampgorgonia.Option) (all []float32) {
	vm, err := ampgorgonia.Wrap(m.Graph, G.NewVanillaSolver(), append(opts, ampgorgonia.WithPrecision(dt), ampgorgonia.WithPublished())...)
	require.NoError(t, err)
	plan, err := vm.Explain()
	require.NoError(t, err)
	require.NotContains(t, plan.String(), "foreign")
	if !m.Trains {
		return slices.Clone(results(t, m, vm))
	}
	require.NoError(t, vm.RunAll())
	for _, n := range m.Params {
		grad, err := n.Grad()
		require.NoError(t, err)
		all = append(all, grad.(*tensor.Dense).Float32s()...)
		G.ZeroValue(grad)
	}
	return all
}

// distance is the length of the difference, as a share of want's.
func distance(want, got []float32) float64 {
	var off, length float64
	for i, x := range want {
		off, length = off+math.Pow(float64(x-got[i]), 2), length+float64(x)*float64(x)
	}
	return math.Sqrt(off / length)
}

// E4M3 has 4 digits and E5M2 3, where bf16 has 8. So errors should be at most about 2⁴ to 2⁵ times as large, and far from the size of the results.
func TestFP8LosesNoMoreThanItsDigits(t *testing.T) {
	for _, name := range []string{"mlp", "convnet", "gpt", "unet", "siren", "diffusion", "lora", "classify"} {
		m := BuildSmall(name)
		want := firstRun(t, m, tensor.Float32)
		inBF16, inFP8 := distance(want, firstRun(t, m, dtypes.BFloat16)), distance(want, firstRun(t, m, dtypes.Float8E4M3))
		require.Greater(t, inFP8, inBF16, name)
		require.Less(t, inFP8, min(32*inBF16, 0.25), name)
	}
}

func TestFP8KeepsThreeQuartersOfTheActivations(t *testing.T) {
	activations := func(dt tensor.Dtype) float64 {
		vm, err := ampgorgonia.Wrap(Build("gpt").Graph, G.NewAdamSolver(), ampgorgonia.WithPublished(), ampgorgonia.WithPrecision(dt))
		require.NoError(t, err)
		plan, err := vm.Explain()
		require.NoError(t, err)
		return float64(plan.Memory.Activations)
	}
	require.LessOrEqual(t, activations(dtypes.Float8E4M3), 0.75*activations(dtypes.BFloat16))
}

func TestLlamaKeepsNeitherScoresNorLogits(t *testing.T) {
	activations := func(batches int) float64 {
		vm, err := ampgorgonia.Wrap(BuildScaled("llama", batches).Graph, G.NewAdamSolver(), ampgorgonia.WithPublished())
		require.NoError(t, err)
		plan, err := vm.Explain()
		require.NoError(t, err)
		return float64(plan.Memory.Activations)
	}
	short := activations(1)
	require.Less(t, short, 250e6)
	require.Less(t, activations(4), 4.5*short)
}

// results returns the losses of a few steps, or the output of a model that does not train.
func results(t *testing.T, m *Model, vm *ampgorgonia.Machine) (losses []float32) {
	if !m.Trains {
		require.NoError(t, vm.Freeze(m.Params...))
		require.NoError(t, vm.RunAll())
		return m.Result.Data().([]float32)
	}
	for range 8 {
		require.NoError(t, m.Step(vm, vm))
		losses = append(losses, m.Result.Data().(float32))
	}
	return losses
}

func TestSteadyStepsKeepTheHeapFlat(t *testing.T) {
	m := newModel(1)
	m.minimise(m.crossEntropy(m.linear(must(G.Dropout(must(G.Rectify(m.linear(m.normal(1, 64, 64), 128))), 0.1)), 64)))
	vm, err := ampgorgonia.Wrap(m.Graph, G.NewAdamSolver())
	require.NoError(t, err)
	after := func(steps int) (stats runtime.MemStats) {
		for range steps {
			require.NoError(t, m.Step(vm, vm))
		}
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats
	}
	steps := seeded.Size(2000, 10000)
	if testing.Short() {
		steps = 100
	}
	warm, end := after(steps/5), after(steps)
	require.Less(t, int64(end.HeapAlloc)-int64(warm.HeapAlloc), int64(64<<10))
	require.Less(t, (end.TotalAlloc-warm.TotalAlloc)/uint64(steps), uint64(8<<10), "the smallest activation has 16 KiB")
	runtime.KeepAlive(vm)
}

// BenchmarkTapeMachine compares the ways to use NewTapeMachine with Wrap.
func BenchmarkTapeMachine(b *testing.B) {
	tape := func(m *Model) G.VM { return ampgorgonia.NewTapeMachine(m.Graph, G.BindDualValues(m.Params...)) }
	wrap := func(m *Model) G.VM {
		vm, err := ampgorgonia.Wrap(m.Graph, nil)
		require.NoError(b, err)
		return vm
	}
	for _, name := range []string{"mlp", "lstm", "gpt"} {
		for _, way := range []struct {
			name     string
			machine  func(*Model) G.VM
			step     func(G.Solver, []G.ValueGrad) error
			eachStep bool
		}{
			{"Wrap", wrap, ampgorgonia.Step, false},
			{"two lines", tape, ampgorgonia.Step, false},
			{"one line", tape, G.Solver.Step, false},
			{"a machine for each step", tape, ampgorgonia.Step, true},
		} {
			b.Run(name+"/"+way.name, func(b *testing.B) {
				const warmUp = 2
				m, solver := Build(name), G.NewAdamSolver()
				vm := way.machine(m)
				for i := range warmUp + b.N {
					if i == warmUp {
						b.ResetTimer()
					}
					if way.eachStep {
						vm = way.machine(m)
					}
					require.NoError(b, vm.RunAll())
					require.NoError(b, way.step(solver, G.NodesToValueGrads(m.Params)))
					vm.Reset()
				}
			})
		}
	}
}

func BenchmarkWrap(b *testing.B) {
	for _, steps := range []int{32, 320} {
		m := BuildLSTM(steps)
		b.Run(fmt.Sprint(len(m.Graph.AllNodes()), " nodes"), func(b *testing.B) {
			b.ResetTimer()
			for range b.N {
				_, err := ampgorgonia.Wrap(m.Graph, G.NewAdamSolver())
				require.NoError(b, err)
			}
		})
	}
}

func TestWorkloadsKeepTheirBitsInLessMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("the models are large")
	}
	for name, share := range map[string]float64{DeepGPT: 1.0 / 3, "resnet": 0.45, "unet": 0.7, "llama": 0.7} {
		t.Run(name, func(t *testing.T) {
			skipIfSlow(t, name)
			m := Build(name)
			vm, err := ampgorgonia.Wrap(m.Graph, G.NewVanillaSolver(), ampgorgonia.WithPublished())
			require.NoError(t, err)
			plan, err := vm.Explain()
			require.NoError(t, err)
			budget := ampgorgonia.WithMemoryBudget(int(share * float64(plan.Memory.Activations)))
			require.True(t, slices.Equal(firstRun(t, m, dtypes.BFloat16), firstRun(t, m, dtypes.BFloat16, budget)))
		})
	}
}

func TestWorkloadsHaveTheSameBitsOnAnyNumberOfThreads(t *testing.T) {
	if testing.Short() {
		t.Skip("the models are large")
	}
	for _, name := range Names {
		t.Run(name, func(t *testing.T) {
			skipIfSlow(t, name)
			m := Build(name)
			on := func(threads int) []float32 {
				defer cores.Pretend(threads)()
				return firstRun(t, m, dtypes.BFloat16)
			}
			want := on(1)
			for _, threads := range []int{2, 7, 16, 64} {
				require.True(t, slices.Equal(want, on(threads)), "%d threads", threads)
			}
		})
	}
}
