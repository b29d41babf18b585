//go:build linux

package cuda_test

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

var inFP32 = ampgorgonia.WithPrecision(tensor.Float32)

// trained returns a net after three steps, and the tensors that it was made with.
func trained(t *testing.T, opts ...ampgorgonia.Option) (*net, *ampgorgonia.Machine, []G.Value) {
	n := newNet(tensor.Float32, G.Tanh)
	tensors := []G.Value{n.params[0].Value(), n.params[1].Value()}
	vm := n.wrap(t, adam(), append(opts, inFP32)...)
	n.train(t, vm, 3)
	return n, vm, tensors
}

// readers are the ways in which a program gets at trained weights, other than by Value.
var readers = map[string]func(t *testing.T, n *net, tensors []G.Value) []float32{
	"ConvertModel": func(t *testing.T, n *net, _ []G.Value) []float32 {
		model, _, err := casting.ConvertModel(G.Nodes{n.x}, G.Nodes{n.hidden}, casting.WithPrecision(tensor.Float32))
		require.NoError(t, err)
		outputs, err := model.Run(n.x.Value())
		require.NoError(t, err)
		return outputs[0].Data().([]float32)
	},
	"a second graph": func(t *testing.T, _ *net, tensors []G.Value) []float32 {
		other := newNet(tensor.Float32, G.Tanh)
		require.NoError(t, G.Let(other.params[0], tensors[0]))
		require.NoError(t, ampgorgonia.NewTapeMachine(other.x.Graph().SubgraphRoots(other.hidden), ampgorgonia.VMOpt(inFP32)).RunAll())
		return other.hidden.Value().Data().([]float32)
	},
	"a shared graph": func(t *testing.T, n *net, _ []G.Value) []float32 {
		other := newNet(tensor.Float32, G.Tanh)
		first := (&net{x: n.x}).wrap(t, nil, inFP32)
		shared, err := first.Share(other.x.Graph().SubgraphRoots(other.hidden), other.params[:1])
		require.NoError(t, err)
		require.NoError(t, shared.RunAll())
		return other.hidden.Value().Data().([]float32)
	},
}

func TestTrainedWeightsReachEveryReader(t *testing.T) {
	needGPU(t)
	for name, read := range readers {
		onCPU, _, tensors := trained(t)
		want := read(t, onCPU, tensors)
		for _, opts := range [][]ampgorgonia.Option{{onGPU}, {onGPU, resident}} {
			n, vm, tensors := trained(t, opts...)
			require.InDeltaSlice(t, want, read(t, n, tensors), 2e-5, name)
			n.train(t, vm, 1)
		}
	}
}

func TestTheProgramsTensorsAreTheTruth(t *testing.T) {
	needGPU(t)
	var weights [2][]float64
	for i, opts := range [][]ampgorgonia.Option{nil, {onGPU}} {
		n, vm, tensors := trained(t, opts...)
		clear(tensors[0].Data().([]float32)[:100])
		n.train(t, vm, 2)
		weights[i] = n.weights()
	}
	require.InDeltaSlice(t, weights[0], weights[1], 2e-5)
}

func TestResidentWeightsShowNothingStale(t *testing.T) {
	needGPU(t)
	want, _, _ := trained(t)
	n, vm, tensors := trained(t, onGPU, resident)
	for i, p := range n.params {
		grad, err := p.Grad()
		require.NoError(t, err)
		require.Nil(t, grad)
		require.Nil(t, p.Value())
		require.True(t, math.IsNaN(float64(tensors[i].Data().([]float32)[0])))
	}
	require.NoError(t, vm.Download())
	require.Same(t, tensors[0], n.params[0].Value())
	require.InDeltaSlice(t, want.weights(), n.weights(), 2e-5)
}

func TestResidentWeightsStayOnTheDevice(t *testing.T) {
	s := needStandIn(t)
	n, vm, _ := trained(t, onGPU, resident)
	step := s.during(func() { n.train(t, vm, 1) })
	for kind, want := range map[string]int{"replay": 3, "upload": 2, "download": 2, "wait": 1} { // for the run, the norm and the update
		require.Equal(t, want, step[kind], kind)
	}
	require.InDelta(t, 4*(6*40+6*3+2*13), step["uploaded byte"], mem.Alignment, "only the batch and the numbers of the update go up")
}

func TestResidentWeightsAreSavedLoadedAndEdited(t *testing.T) {
	needGPU(t)
	path := filepath.Join(t.TempDir(), "file")
	n, vm, _ := trained(t, onGPU, resident)
	twin, twinVM, _ := trained(t, onGPU, resident)
	n.train(t, vm, 1)
	require.NoError(t, vm.SaveCheckpoint(path))
	require.NoError(t, twinVM.LoadCheckpoint(path))
	n.train(t, vm, 3)
	twin.train(t, twinVM, 3)
	require.NoError(t, ampgorgonia.SaveWeights(path, n.params, tensor.Float32))
	require.NoError(t, twinVM.Download())
	require.Equal(t, n.weights(), twin.weights())

	twin.train(t, twinVM, 1)
	n.train(t, vm, 1)
	require.NoError(t, vm.Download())
	clear(n.params[1].Value().Data().([]float32))
	require.NoError(t, G.Let(twin.params[1], tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(50, 3))))
	n.train(t, vm, 1)
	twin.train(t, twinVM, 1)
	require.InDelta(t, 0.045, n.cost.Value().Data(), 0.02, "the cost of guessing 0")
	require.Equal(t, n.cost.Value(), twin.cost.Value())
}

func TestTwoLinesWithResidentWeights(t *testing.T) {
	needGPU(t)
	for _, duals := range []bool{false, true} {
		var weights [2][]float64
		for i, opts := range [][]ampgorgonia.Option{{inFP32}, {inFP32, onGPU, resident}} {
			n, solver := newNet(tensor.Float32, G.Tanh), adam()
			vmOpts := []G.VMOpt{ampgorgonia.VMOpt(opts...)}
			if duals {
				vmOpts = append(vmOpts, G.BindDualValues(n.params...))
			}
			vm := ampgorgonia.NewTapeMachine(n.x.Graph(), vmOpts...)
			for run := range 12 {
				vm.Reset()
				require.NoError(t, vm.RunAll())
				if run%3 != 0 {
					require.NoError(t, ampgorgonia.Step(solver, G.NodesToValueGrads(n.params)))
				}
			}
			require.NoError(t, vm.Close())
			weights[i] = n.weights()
		}
		require.InDeltaSlice(t, weights[0], weights[1], 2e-5)
	}
}

func TestResidentHalfGradientsAddUpInFP32(t *testing.T) {
	needGPU(t)
	for _, dt := range []tensor.Dtype{dtypes.BFloat16, dtypes.Float16} {
		narrow, err := dtypes.Convert(tensor.Ones(tensor.Float32, 2), dt)
		require.NoError(t, err)
		n := &net{x: G.NodeFromAny(G.NewGraph(), narrow, G.WithName("w"))}
		n.params = G.Nodes{n.x}
		_, err = G.Grad(must(G.Mean(must(casting.Cast(n.x, tensor.Float32)))), n.x)
		require.NoError(t, err)
		vm := n.wrap(t, G.NewVanillaSolver(G.WithLearnRate(0x1p-9)), onGPU, resident, ampgorgonia.WithPrecision(dt))
		for range 511 {
			vm.Reset()
			require.NoError(t, vm.RunAll())
		}
		n.train(t, vm, 1)
		require.NoError(t, vm.Download())
		require.Equal(t, []float64{0.5, 0.5}, n.weights())
	}
}

func TestAStepThatTheDeviceDoesNotKnowIsRefused(t *testing.T) {
	needGPU(t)
	device, err := cuda.GPU(0).Open()
	require.NoError(t, err)
	_, err = device.Load([]kernel.Step{struct{ kernel.Step }{}}, 1, nil)
	require.ErrorContains(t, err, "cannot run")
	require.NoError(t, device.Close())
}
