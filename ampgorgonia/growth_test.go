//go:build !race

package ampgorgonia_test

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

const megabyte = 1e6

// alone runs a test's body in a process of its own, after a shell command, so that the heap is all its own.
func alone(t *testing.T, before string, body func()) {
	const marker = "AMP_TEST_ALONE"
	if os.Getenv(marker) != "" {
		body()
		return
	}
	command := exec.Command("sh", "-c", before+` && exec "$0" -test.v -test.run "^$1\$"`, os.Args[0], t.Name())
	command.Env = append(os.Environ(), marker+"=1")
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Logf("%s", output)
}

// requireHeap bounds the memory that is in use.
func requireHeap(t *testing.T, most float64) {
	t.Helper()
	heap := float64(liveHeap())
	t.Logf("%.0f MB are in use", heap/megabyte)
	require.Less(t, heap, most)
}

// requirePeak bounds the memory that the process has taken from the system for its heap.
func requirePeak(t *testing.T, most float64) {
	t.Helper()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	t.Logf("the heap has reached %.0f MB", float64(stats.HeapSys)/megabyte)
	require.Less(t, float64(stats.HeapSys), most)
}

func zeros(g *G.ExprGraph, name string, shape ...int) *G.Node {
	return named(g, name, tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(shape...)))
}

// newLayers applies one square weight so many times to a batch that has no value yet.
func newLayers(t *testing.T, rows, width, layers int) *net {
	n := &net{g: G.NewGraph()}
	n.params = G.Nodes{zeros(n.g, "w", width, width)}
	n.x = G.NewMatrix(n.g, tensor.Float32, G.WithShape(rows, width), G.WithName("x"))
	n.logits = n.x
	for range layers {
		n.logits = must(G.Tanh(must(G.Mul(n.logits, n.params[0]))))
	}
	n.cost = must(G.Mean(must(G.Square(must(G.Mul(n.logits, zeros(n.g, "head", width, 2)))))))
	differentiate(t, n.cost, n.params...)
	return n
}

func (n *net) feed(t *testing.T, batch []float32) {
	shape := n.x.Shape()
	require.NoError(t, G.Let(n.x, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(batch[:shape.TotalSize()]))))
}

func TestGraphsThatShareAModelTakeTheMemoryOfTheLargest(t *testing.T) {
	alone(t, "true", func() {
		const graphs, width = 108, 362
		batch := make([]float32, 8*graphs*width)
		first := newLayers(t, 8, width, 4)
		vms := []*ampgorgonia.Machine{wrap(t, first.g, adam())}
		for length := 1; length <= graphs; length++ {
			n := newLayers(t, 8*length, width, 4)
			vm, err := vms[0].Share(n.g, n.params)
			require.NoError(t, err)
			n.feed(t, batch)
			n.train(t, vm, vm, 1)
			vms = append(vms, vm)
		}
		const eachGraph = 0.35 * megabyte // its nodes, its compiled steps and its share of the model
		requireHeap(t, float64(activations(t, vms[graphs]))+graphs*eachGraph)
		runtime.KeepAlive(vms)
	})
}

func TestGraphsThatShareAFrozenWeightShareItsPackedCopy(t *testing.T) {
	alone(t, "true", func() {
		const in, out = 2048, 4096 // 32 MB, and half that when packed
		weight := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(in, out))
		var vms []*ampgorgonia.Machine
		for i := range 5 {
			g := G.NewGraph()
			w := named(g, "w", weight)
			must(G.Mul(zeros(g, "x", 16*(i+1), in), w))
			vm := wrap(t, g, nil)
			require.NoError(t, vm.Freeze(w))
			run(t, vm)
			vms = append(vms, vm)
		}
		requireHeap(t, 4*in*out+2*in*out+15*megabyte)
		runtime.KeepAlive(vms)
	})
}

func TestSharesThatAreDroppedAreCollected(t *testing.T) {
	alone(t, "true", func() {
		const width = 512
		batch := make([]float32, 4*width)
		vm := wrap(t, newLayers(t, 4, width, 1).g, adam())
		for range 100 {
			n := newLayers(t, 4, width, 1)
			shared, err := vm.Share(n.g, n.params)
			require.NoError(t, err)
			n.feed(t, batch)
			n.train(t, shared, shared, 1)
		}
		requireHeap(t, 15*megabyte)
		runtime.KeepAlive(vm)
	})
}

func TestANewGraphInEachStepLeavesNothingBehind(t *testing.T) {
	alone(t, "true", func() {
		const width = 512
		batch, weight, solver := make([]float32, 4*width), tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(width, width)), adam()
		for range 200 {
			n := newLayers(t, 4, width, 1)
			require.NoError(t, G.Let(n.params[0], weight))
			n.feed(t, batch)
			n.train(t, tape(n, true), fused(solver), 1)
		}
		requireHeap(t, 15*megabyte)
		runtime.KeepAlive(solver)
	})
}

func TestANaNInAttentionTakesNoMoreMemoryThanARun(t *testing.T) {
	alone(t, "true", func() {
		const tokens, width = 4096, 32
		log, g := warnings(t), G.NewGraph()
		q, k, v := zeros(g, "q", 1, tokens, width), zeros(g, "k", 1, tokens, width), zeros(g, "v", 1, tokens, width)
		weights := must(G.SoftMax(must(G.BatchedMatMul(q, k, false, true))))
		differentiate(t, must(G.Sum(must(G.BatchedMatMul(weights, v)))), q, k, v)
		elements(k)[5] = float32(math.NaN())
		run(t, ampgorgonia.NewTapeMachine(g))
		require.Contains(t, log.String(), "gradients were not finite")
		requirePeak(t, 4*tokens*tokens) // the scores, were they ever whole
	})
}

func TestAServedModelDoesNotGrowWithItsRequests(t *testing.T) {
	alone(t, "true", func() {
		const width, hidden = 32, 4096
		g := G.NewGraph()
		x := zeros(g, "x", 4, width)
		y := must(G.Mul(must(G.Rectify(must(G.Mul(x, zeros(g, "up", width, hidden))))), zeros(g, "down", hidden, width)))
		model, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{y}, casting.WithPrecision(dtypes.BFloat16))
		require.NoError(t, err)
		batch := make([]float32, 1000*width)
		for request := range 400 {
			rows := 1 + request*337%1000
			_, err := model.Run(tensor.New(tensor.WithShape(rows, width), tensor.WithBacking(batch[:rows*width])))
			require.NoError(t, err)
		}
		requirePeak(t, 100*megabyte)
	})
}

func TestRebuiltModelsKeepTheirMomentsAndNoMore(t *testing.T) {
	alone(t, "true", func() { rebuildTwoModels(t) })
}

func rebuildTwoModels(t *testing.T) {
	const side = 362 // 0.5 MB
	build := func(name string, w tensor.Tensor) *net {
		g := G.NewGraph()
		n := &net{g: g, params: G.Nodes{named(g, name, w)}}
		n.cost = must(G.Sum(must(G.Square(n.params[0]))))
		differentiate(t, n.cost, n.params...)
		return n
	}
	start := func(model int) tensor.Tensor {
		return dense(tensor.Float32, wave(side*side, float64(model), 1), side, side)
	}
	for _, naming := range []func(turn int) string{
		func(turn int) string { return fmt.Sprint("model", turn%2) }, func(int) string { return "w" }, func(turn int) string { return fmt.Sprint("w", turn) },
	} {
		solver, weights := adam(), []tensor.Tensor{start(0), start(1)}
		for turn := range 100 {
			weights[turn%2] = weights[turn%2].Clone().(tensor.Tensor)
			n := build(naming(turn), weights[turn%2])
			vm := wrap(t, n.g, solver)
			n.train(t, vm, vm, 1)
		}
		requireHeap(t, 20*megabyte)
		runtime.KeepAlive(solver)

		steady := build("w", start(1))
		vm := wrap(t, steady.g, adam())
		steady.train(t, vm, vm, 50)
		require.True(t, slices.Equal(values(steady.params...), numbers(weights[1])))
	}
}
