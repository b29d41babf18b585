//go:build linux

package cuda_test

import (
	"flag"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/kernel/conformance"
	"github.com/ampgorgonia/amp/internal/workloads"
	"github.com/ampgorgonia/amp/kernels/cuda"
	"github.com/ampgorgonia/amp/optim"
)

var (
	withGPU = flag.Bool("gpu", false, "test on GPU 0, or on the stand-in driver")
	models  = flag.String("workloads", strings.Join(workloads.Names[:5], ","), "the workloads to compare with the CPU")

	onGPU, must = ampgorgonia.WithDevice(cuda.GPU(0)), G.Must
)

// standIn holds the controls of testdata/standin.cpp.
type standIn struct {
	set                  func(gpus, capability int32, bytes uintptr)
	leaks, graphLaunches func() int32
	uploaded             func() int64
}

// needGPU returns nil on real hardware. On the stand-in, it makes a leak fail the test.
func needGPU(t *testing.T) *standIn {
	if !*withGPU {
		t.Skip("needs -gpu; see .ci/cuda and .ci/gpu")
	}
	driver, err := purego.Dlopen("libcuda.so.1", purego.RTLD_LAZY)
	require.NoError(t, err)
	if _, err := purego.Dlsym(driver, "standinSet"); err != nil {
		return nil
	}
	s := new(standIn)
	for name, f := range map[string]any{"Set": &s.set, "Leaks": &s.leaks, "GraphLaunches": &s.graphLaunches, "Uploaded": &s.uploaded} {
		purego.RegisterLibFunc(f, driver, "standin"+name)
	}
	t.Cleanup(func() {
		s.set(1, 9, 0)
		require.Zero(t, s.leaks())
	})
	return s
}

func TestConformance(t *testing.T) {
	needGPU(t)
	device, err := cuda.GPU(0).Open()
	require.NoError(t, err)
	conformance.Test(t, conformance.Subject{Device: device})
	require.NoError(t, device.Close())
}

func TestFP8IsRefusedByName(t *testing.T) {
	needGPU(t)
	narrow, err := dtypes.Convert(tensor.Ones(tensor.Float32, 4), dtypes.Float8E4M3)
	require.NoError(t, err)
	wide := must(casting.Cast(G.NodeFromAny(G.NewGraph(), narrow, G.WithName("x")), tensor.Float32))
	vm, err := ampgorgonia.Wrap(wide.Graph(), nil, onGPU)
	require.NoError(t, err)
	require.ErrorContains(t, vm.RunAll(), "no kernels for FP8")
	require.NoError(t, vm.Close())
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
	vm, err := ampgorgonia.Wrap(n.x.Graph(), solver, opts...)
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

func TestTrainsAsTheCPUDoes(t *testing.T) {
	needGPU(t)
	fp32 := ampgorgonia.WithPrecision(tensor.Float32)
	for name, solver := range map[string]func() G.Solver{
		"stock Adam": adam, "Momentum": func() G.Solver { return G.NewMomentum(G.WithLearnRate(0.1)) },
		"RMSProp":          func() G.Solver { return G.NewRMSPropSolver(G.WithEps(1e-4), G.WithClip(0.01)) },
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
				vm := got.wrap(t, solver(), fp32, onGPU)
				got.train(t, vm, 5)
				require.NoError(t, vm.Close())
				require.InDeltaSlice(t, want.weights(), got.weights(), 2e-5, name)
			}
		}
	}
}

func TestTheDeviceHoldsTheWeights(t *testing.T) {
	s := needGPU(t)
	n, twin := newNet(tensor.Float32, G.Tanh), newNet(tensor.Float32, G.Tanh)
	initial, vm := n.weights(), n.wrap(t, adam(), onGPU)
	n.train(t, vm, 2)
	if s != nil {
		launches, uploaded := s.graphLaunches(), s.uploaded()
		n.train(t, vm, 1)
		require.Equal(t, launches+3, s.graphLaunches(), "the run, the norm and the update")
		require.EqualValues(t, 4*(6*40+6*3+2*13), s.uploaded()-uploaded, "only the batch and the numbers of the update go up")
	}
	require.Equal(t, initial, n.weights())

	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, ampgorgonia.SaveWeights(path, n.params, tensor.Float32))
	require.NotEqual(t, initial, n.weights())
	n.train(t, vm, 1)
	require.NoError(t, vm.SaveCheckpoint(path))
	twinVM := twin.wrap(t, adam(), onGPU)
	twin.train(t, twinVM, 1)
	require.NoError(t, twinVM.LoadCheckpoint(path))
	n.train(t, vm, 3)
	twin.train(t, twinVM, 3)
	require.NoError(t, vm.Download())
	require.NoError(t, twinVM.Download())
	require.Equal(t, n.weights(), twin.weights())

	clear(n.params[1].Value().Data().([]float32))
	require.NoError(t, vm.Upload())
	require.NoError(t, G.Let(twin.params[1], tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(50, 3))))
	n.train(t, vm, 1)
	twin.train(t, twinVM, 1)
	require.InDelta(t, 0.045, n.cost.Value().Data(), 0.02, "the cost of guessing 0")
	require.Equal(t, n.cost.Value(), twin.cost.Value())
}

func TestHalfAndTiedParameters(t *testing.T) {
	needGPU(t)
	var results [2][]float64
	for i, opts := range [][]ampgorgonia.Option{nil, {onGPU}} {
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
	initial, vm := n.weights(), n.wrap(t, adam(), onGPU, ampgorgonia.WithPrecision(dtypes.Float16), ampgorgonia.WithMaxSkips(3))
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

func TestMissingHardwareGivesErrors(t *testing.T) {
	n := newNet(tensor.Float32, G.Tanh)
	if _, err := purego.Dlopen("libcuda.so.1", purego.RTLD_LAZY); err != nil {
		_, err := ampgorgonia.Wrap(n.x.Graph(), adam(), onGPU)
		require.ErrorContains(t, err, "no NVIDIA driver")
		return
	}
	s := needGPU(t)
	_, err := ampgorgonia.Wrap(n.x.Graph(), adam(), ampgorgonia.WithDevice(cuda.GPU(99)))
	require.ErrorContains(t, err, "no GPU 99")
	if s == nil {
		return
	}
	for want, machine := range map[string][3]int{"finds no GPU": {0, 9}, "bf16 needs 8.0": {1, 7}, "kernels need 7.0": {1, 6}, "out of memory": {1, 9, 1}} {
		s.set(int32(machine[0]), int32(machine[1]), uintptr(machine[2]))
		_, err := ampgorgonia.Wrap(n.x.Graph(), adam(), onGPU)
		require.ErrorContains(t, err, want)
	}
	// Memory runs out at each allocation in turn.
	initial := n.weights()
	for spare, failures := uintptr(0), 0; ; spare += 1000 {
		s.set(1, 9, 32<<20+spare)
		vm := n.wrap(t, adam(), onGPU)
		err := n.step(vm)
		require.NoError(t, vm.Close())
		if err == nil {
			require.Greater(t, failures, 10)
			break
		}
		failures++
		require.ErrorContains(t, err, "out of memory")
		require.Equal(t, initial, n.weights())
	}
}

func TestWorkloadsMatchTheCPU(t *testing.T) {
	needGPU(t)
	for name := range strings.SplitSeq(*models, ",") {
		t.Run(name, func(t *testing.T) {
			var results [2][]float32
			for i, opts := range [][]ampgorgonia.Option{nil, {onGPU}} {
				m := workloads.Build(name)
				vm, err := ampgorgonia.Wrap(m.Graph, G.NewAdamSolver(), opts...)
				require.NoError(t, err)
				if !m.Trains {
					require.NoError(t, vm.Freeze(m.Params...))
				}
				for range 2 {
					require.NoError(t, m.Step(vm, vm))
					if loss, ok := m.Result.Data().(float32); ok {
						results[i] = append(results[i], loss)
					} else {
						results[i] = slices.Clone(m.Result.Data().([]float32))
					}
				}
				require.NoError(t, vm.Close())
			}
			require.InDeltaSlice(t, results[0], results[1], 0.02)
		})
	}
}

func TestATapeMachineOnAFloat64GraphThatOverflows(t *testing.T) {
	needGPU(t)
	var weights [2][]float64
	for i, opts := range [][]ampgorgonia.Option{nil, {onGPU}} {
		n := newNet(tensor.Float64, func(h *G.Node) (*G.Node, error) {
			powers := must(G.Exp(must(G.Add(h, G.NewConstant(100.0)))))
			return G.HadamardDiv(powers, must(G.Mean(powers)))
		})
		vm := ampgorgonia.NewTapeMachine(n.x.Graph(), ampgorgonia.VMOpt(append(opts, ampgorgonia.WithPrecision(dtypes.Float16))...))
		var solver G.Solver = G.NewMomentum(G.WithLearnRate(0.01))
		for step := range 6 {
			if step == 3 {
				solver = vm.Solver(solver)
			}
			vm.Reset()
			require.NoError(t, vm.RunAll())
			require.NoError(t, solver.Step(G.NodesToValueGrads(n.params)))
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
	for i, opts := range [][]ampgorgonia.Option{nil, {onGPU}} {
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
