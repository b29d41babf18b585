//go:build linux

package cuda_test

import (
	"errors"
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/kernel/conformance"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cuda"
	"github.com/ampgorgonia/amp/optim"
)

var onGPU, resident, must = ampgorgonia.WithDevice(cuda.GPU(0)), ampgorgonia.WithResidentWeights(), G.Must

func TestConformance(t *testing.T) {
	needGPU(t)
	device, err := cuda.GPU(0).Open()
	require.NoError(t, err)
	conformance.Test(t, conformance.Subject{Device: device})
	require.NoError(t, device.Close())
}

type net struct {
	x, hidden, cost *G.Node
	params          G.Nodes
}

func newNet(dt tensor.Dtype, middle func(*G.Node) (*G.Node, error)) *net {
	g := G.NewGraph()
	matrix := func(name string, rows, cols int) *G.Node {
		data := make([]float64, rows*cols)
		for i := range data {
			data[i] = 0.3 * math.Sin(float64(i*i+rows))
		}
		value, _ := dtypes.Convert(tensor.New(tensor.WithShape(rows, cols), tensor.WithBacking(data)), dt)
		return G.NodeFromAny(g, value, G.WithName(name))
	}
	n := &net{x: matrix("x", 6, 40), params: G.Nodes{matrix("w1", 40, 50), matrix("w2", 50, 3)}}
	n.hidden = must(middle(must(G.Mul(n.x, n.params[0]))))
	n.cost = must(G.Mean(must(G.Square(must(G.Sub(must(G.Mul(n.hidden, n.params[1])), matrix("y", 6, 3)))))))
	if _, err := G.Grad(n.cost, n.params...); err != nil {
		panic(err)
	}
	return n
}

func (n *net) wrap(t *testing.T, solver G.Solver, opts ...ampgorgonia.Option) *ampgorgonia.Machine {
	// By default so small a net would have no half value.
	vm, err := ampgorgonia.Wrap(n.x.Graph(), solver, append([]ampgorgonia.Option{ampgorgonia.WithPrecision(dtypes.BFloat16)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, vm.Close()) })
	return vm
}

func (n *net) step(vm *ampgorgonia.Machine) error {
	vm.Reset()
	if err := vm.RunAll(); err != nil {
		return err
	}
	return vm.Step(G.NodesToValueGrads(n.params))
}

func (n *net) train(t *testing.T, vm *ampgorgonia.Machine, steps int) {
	for range steps {
		require.NoError(t, n.step(vm))
	}
}

func (n *net) weights() (all []float64) {
	for _, p := range n.params {
		wide, _ := dtypes.Convert(p.Value().(tensor.Tensor), tensor.Float64)
		all = append(all, wide.Float64s()...)
	}
	return all
}

func adam() G.Solver {
	return G.NewAdamSolver(G.WithLearnRate(0.01), G.WithEps(1e-4), G.WithL2Reg(0.01))
}

func TestTheCheckMovesNodesOnAGPU(t *testing.T) {
	needGPU(t)
	for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Float64} {
		for _, opts := range [][]ampgorgonia.Option{{onGPU}, {onGPU, resident}} {
			want, n := newNet(dt, G.Tanh), newNet(dt, G.Tanh)
			want.train(t, want.wrap(t, adam(), ampgorgonia.WithPrecision(dt)), 18)
			vm := n.wrap(t, adam(), append(opts, ampgorgonia.WithTolerance(map[tensor.Dtype]float64{tensor.Float32: 1e-5, tensor.Float64: 1e-12}[dt]))...)
			n.train(t, vm, 18)
			plan, err := vm.Explain()
			require.NoError(t, err)
			require.NotEmpty(t, plan.Moved)
			require.NoError(t, vm.Close())
			require.InDeltaSlice(t, want.weights(), n.weights(), 1e-4)
		}
	}
}

func TestTrainsAsTheCPUDoes(t *testing.T) {
	needGPU(t)
	fp32 := ampgorgonia.WithPrecision(tensor.Float32)
	for name, solver := range map[string]func() G.Solver{
		"stock Adam": adam, "Momentum": func() G.Solver { return G.NewMomentum(G.WithLearnRate(0.1)) },
		"RMSProp":          func() G.Solver { return G.NewRMSPropSolver(G.WithEps(1e-4), G.WithClip(0.01)) },
		"AdaGrad":          func() G.Solver { return G.NewAdaGradSolver(G.WithEps(1e-4)) },
		"plain":            func() G.Solver { return G.NewVanillaSolver(G.WithL1Reg(0.01)) },
		"a foreign solver": func() G.Solver { return struct{ G.Solver }{G.NewMomentum(G.WithLearnRate(0.1))} },
		"clipping by norm": func() G.Solver {
			s, _ := optim.NewAdamW(optim.WithClipNorm(0.01), optim.WithEpsilon(1e-4))
			return s
		},
	} {
		for _, middle := range []func(*G.Node) (*G.Node, error){
			func(x *G.Node) (*G.Node, error) { return G.Dropout(x, 0.3) },
			func(x *G.Node) (*G.Node, error) { // a foreign op
				return G.Reshape(must(G.Sparsemax(must(G.Ravel(x)))), tensor.Shape{6, 50})
			},
		} {
			for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Float64} {
				want, got := newNet(dt, middle), newNet(dt, middle)
				want.train(t, want.wrap(t, solver(), fp32), 5)
				opts := []ampgorgonia.Option{fp32, onGPU}
				if dt == tensor.Float32 || name != "plain" {
					opts = append(opts, resident)
				}
				vm := got.wrap(t, solver(), opts...)
				got.train(t, vm, 5)
				require.NoError(t, vm.Close())
				require.InDeltaSlice(t, want.weights(), got.weights(), 2e-5, name)
			}
		}
	}
}

func TestHalfAndTiedParameters(t *testing.T) {
	needGPU(t)
	var results [2][]float64
	for i, opts := range [][]ampgorgonia.Option{nil, {onGPU, resident}} {
		g := G.NewGraph()
		narrow, err := dtypes.Convert(tensor.New(tensor.WithBacking([]float32{1, -2})), dtypes.BFloat16)
		require.NoError(t, err)
		tied := tensor.New(tensor.WithBacking([]float32{3, 4}))
		n := &net{x: G.NodeFromAny(g, narrow, G.WithName("half"))}
		n.params = G.Nodes{n.x, G.NodeFromAny(g, tied, G.WithName("in")), G.NodeFromAny(g, tied, G.WithName("out"))}
		n.cost = must(G.Sum(must(G.Add(must(G.HadamardProd(must(casting.Cast(n.x, tensor.Float32)), n.params[1])), must(G.Square(n.params[2]))))))
		_, err = G.Grad(n.cost, n.params...)
		require.NoError(t, err)
		vm := n.wrap(t, G.NewMomentum(G.WithLearnRate(1e-4)), opts...)
		n.train(t, vm, 20)
		require.NoError(t, vm.Download())
		results[i] = n.weights()
	}
	require.InDeltaSlice(t, results[0], results[1], 1e-6)
}

func TestFaultsAreSkippedAndTraced(t *testing.T) {
	needGPU(t)
	n := newNet(tensor.Float32, G.Tanh)
	initial, vm := n.weights(), n.wrap(t, adam(), onGPU, resident, ampgorgonia.WithPrecision(dtypes.Float16), ampgorgonia.WithMaxSkips(3))
	audit, err := vm.Audit()
	require.NoError(t, err)
	require.InDelta(t, 0x1p-11, audit.Layers[0].Error, 0x1p-12)
	n.x.Value().Data().([]float32)[3] = float32(math.NaN())
	n.train(t, vm, 2)
	require.ErrorContains(t, n.step(vm), `NaN first appeared at node "x", in an input`)
	require.NoError(t, vm.Download())
	require.Equal(t, initial, n.weights())
}

func TestIndexOutOfRange(t *testing.T) {
	needGPU(t)
	g := G.NewGraph()
	must(G.ByIndices(G.NodeFromAny(g, tensor.Ones(G.Float32, 3, 2), G.WithName("table")), G.NodeFromAny(g, tensor.New(tensor.WithBacking([]int{0, 3})), G.WithName("indices")), 0))
	vm, err := ampgorgonia.Wrap(g, nil, onGPU)
	require.NoError(t, err)
	require.ErrorContains(t, vm.RunAll(), "position 1 is outside an axis of size 3")
	require.NoError(t, vm.Close())
}

func TestATapeMachineOnAFloat64GraphThatOverflows(t *testing.T) {
	needGPU(t)
	var weights [2][]float64
	for i, opts := range [][]ampgorgonia.Option{nil, {onGPU, resident}} {
		n := newNet(tensor.Float64, func(h *G.Node) (*G.Node, error) {
			powers := must(G.Exp(must(G.Add(h, G.NewConstant(100.0)))))
			return G.HadamardDiv(powers, must(G.Mean(powers)))
		})
		vm := ampgorgonia.NewTapeMachine(n.x.Graph(), ampgorgonia.VMOpt(append(opts, ampgorgonia.WithPrecision(dtypes.Float16))...))
		solver := G.NewMomentum(G.WithLearnRate(0.01))
		for step := range 6 {
			vm.Reset()
			require.NoError(t, vm.RunAll())
			if model := G.NodesToValueGrads(n.params); step < 3 {
				require.NoError(t, solver.Step(model))
			} else {
				require.NoError(t, ampgorgonia.Step(solver, model))
			}
		}
		require.Zero(t, vm.Stats().Skipped)
		require.NoError(t, vm.Close())
		weights[i] = n.params[0].Value().Data().([]float64)
	}
	require.InDeltaSlice(t, weights[0], weights[1], 1e-4)
}

func TestNodesMoveToFloat64WhileTheDeviceHoldsTheWeights(t *testing.T) {
	needGPU(t)
	var weights [2][]float64
	for i, opts := range [][]ampgorgonia.Option{nil, {onGPU, resident}} {
		var shift *G.Node
		n := newNet(tensor.Float64, func(h *G.Node) (*G.Node, error) {
			shift = G.NewScalar(h.Graph(), tensor.Float64, G.WithName("shift"), G.WithValue(0.0))
			powers := must(G.Exp(must(G.Add(h, shift))))
			return G.HadamardDiv(powers, must(G.Mean(powers)))
		})
		vm := n.wrap(t, G.NewMomentum(G.WithLearnRate(0.01)), append(opts, ampgorgonia.WithPrecision(tensor.Float32))...)
		n.train(t, vm, 2)
		vm.Reset()
		require.NoError(t, vm.RunAll())
		require.NoError(t, G.Let(shift, 100.0))
		n.train(t, vm, 2)
		require.Zero(t, vm.Stats().Skipped)
		require.NoError(t, vm.Download())
		weights[i] = n.params[0].Value().Data().([]float64)
	}
	require.InDeltaSlice(t, weights[0], weights[1], 1e-6)
}

// A norm that fp32 cannot square takes the slow way, which must find the state as it was.
func TestGradientsOfAnySize(t *testing.T) {
	needGPU(t)
	for _, factor := range []float32{0, 1e-30, 1e30, float32(math.Inf(1))} {
		var weights [2][]float64
		var norms [2]float64
		for i, opts := range [][]ampgorgonia.Option{nil, {onGPU, resident}} {
			solver, err := optim.NewAdam(optim.WithClipNorm(0.01), optim.WithEpsilon(1e-4))
			require.NoError(t, err)
			n := newNet(tensor.Float32, G.Tanh)
			vm := n.wrap(t, solver, append(opts, ampgorgonia.WithPrecision(tensor.Float32))...)
			n.train(t, vm, 2)
			vm.Reset()
			require.NoError(t, errors.Join(vm.RunAll(), vm.Download()))
			for _, p := range n.params {
				grad, _ := p.Grad()
				numbers := grad.Data().([]float32)
				for i := range numbers {
					numbers[i] *= factor
				}
			}
			require.NoError(t, errors.Join(vm.Upload(), vm.Step(G.NodesToValueGrads(n.params))))
			require.Equal(t, factor > math.MaxFloat32, vm.Stats().LastSkipped)
			if !vm.Stats().LastSkipped && factor > 0 {
				norms[i] = vm.GradientNorm() / float64(factor)
			}
			n.train(t, vm, 2)
			require.NoError(t, vm.Download())
			weights[i] = n.weights()
		}
		require.InDelta(t, norms[0], norms[1], 1e-6)
		require.InDeltaSlice(t, weights[0], weights[1], 1e-6, factor)
	}
}

// The gradient is the same on both devices, and so is every random number.
func TestLeanStateHasTheBitsOfTheCPU(t *testing.T) {
	needGPU(t)
	var weights [2][]float64
	for i, opts := range [][]ampgorgonia.Option{nil, {onGPU, resident}} {
		narrow, err := dtypes.Convert(tensor.New(tensor.WithBacking(tensor.Range(tensor.Float32, 1, 301))), dtypes.BFloat16)
		require.NoError(t, err)
		n := &net{x: G.NodeFromAny(G.NewGraph(), narrow, G.WithName("w"))}
		n.params = G.Nodes{n.x}
		_, err = G.Grad(must(G.Sum(must(G.Square(must(casting.Cast(n.x, tensor.Float32)))))), n.x)
		require.NoError(t, err)
		solver, err := optim.NewAdam(optim.WithLearnRate(0.1), optim.WithMoments(dtypes.BFloat16), optim.WithMasterCopies(false))
		require.NoError(t, err)
		initial, vm := n.weights(), n.wrap(t, solver, opts...)
		n.train(t, vm, 10)
		require.NoError(t, vm.Download())
		weights[i] = n.weights()
		require.NotEqual(t, initial, weights[i])
	}
	require.Equal(t, weights[0], weights[1])
}

// The factors are whole numbers, which every order of a sum gives alike.
func TestAScatterOfManyEqualIndices(t *testing.T) {
	needGPU(t)
	for _, count := range []int{2, 32, 33, 65, 2048, 4500, 33000} {
		rng, want := seeded.Rand(uint64(count)), make([]float32, 40*3)
		g, indices, factors := G.NewGraph(), make([]int, count), make([]float32, 3*count)
		for i := range indices {
			indices[i] = rng.IntN(2) * rng.IntN(40) // half are padding
		}
		for i := range factors {
			factors[i] = float32(rng.IntN(200) - 100)
			want[3*indices[i/3]+i%3] += factors[i]
		}
		table := G.NodeFromAny(g, tensor.Ones(tensor.Float32, 40, 3), G.WithName("table"))
		picked := must(G.ByIndices(table, G.NodeFromAny(g, tensor.New(tensor.WithBacking(indices)), G.WithName("indices")), 0))
		weights := G.NodeFromAny(g, tensor.New(tensor.WithShape(count, 3), tensor.WithBacking(factors)), G.WithName("factors"))
		_, err := G.Grad(must(G.Sum(must(G.HadamardProd(picked, weights)))), table)
		require.NoError(t, err)
		require.NoError(t, (&net{x: table}).wrap(t, nil, onGPU).RunAll())
		grad, err := table.Grad()
		require.NoError(t, err)
		require.Equal(t, want, grad.Data(), count)
	}
}

// One machine's end must not break another's capture.
func TestMachinesInManyGoroutines(t *testing.T) {
	needGPU(t)
	nets := make([]*net, 12)
	for i := range nets {
		nets[i] = newNet(tensor.Float32, G.Tanh)
	}
	var all sync.WaitGroup
	for _, n := range nets {
		all.Add(1)
		go func() {
			defer all.Done()
			for range 5 {
				vm, err := ampgorgonia.Wrap(n.x.Graph(), adam(), onGPU)
				if err == nil {
					err = errors.Join(n.step(vm), n.step(vm), n.step(vm), vm.Close())
				}
				assert.NoError(t, err)
			}
		}()
	}
	all.Wait()
	for _, n := range nets {
		require.Equal(t, nets[0].weights(), n.weights())
	}
}
