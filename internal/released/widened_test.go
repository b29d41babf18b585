//go:build !oldgorgonia

package released

import (
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
)

// These files hold nodes that a check has widened. testdata/v2-checked has the first, still in format version 2.

var float64Models = map[string]conversion{
	"moved-by-a-check": {holds: []string{"w1 F64", "w2 F32", "program"}},
}

// offsets adds up two products whose weights cancel the offsets of their features. The first needs float64, and the
// second fp32. Their sum then gets an offset that only float64 can hold.
type offsets struct {
	*net
	inputs, products G.Nodes
}

func newOffsets(t *testing.T, rows int, phase float64) *offsets {
	n := &offsets{net: newNet(t)}
	features := func(i, batch int) *tensor.Dense {
		x := wave(t, tensor.Float64, float64(2*batch+i), 1, rows, 8)
		floats.AddConst([]float64{1.7e9, 2000}[i], x.Float64s())
		return x
	}
	for i, name := range []string{"1", "2"} {
		upper, lower := wave(t, tensor.Float64, phase+float64(i), 1, 4, 8), wave(t, tensor.Float64, phase+float64(i), -1, 4, 8)
		w := n.param("w"+name, dense(t, tensor.Float64, append(upper.Float64s(), lower.Float64s()...), 8, 8))
		n.inputs = append(n.inputs, n.input("x"+name, features(i, 0)))
		n.products = append(n.products, must(G.Mul(n.inputs[i], w)))
	}
	n.y = must(G.Add(n.products[0], n.products[1]))
	n.out = must(G.Add(n.y, G.NewConstant(1e9)))
	n.feed = func(batch int) {
		for i, x := range n.inputs {
			n.let(x, features(i, batch))
		}
	}
	return n
}

// onStock returns the output for a batch.
func (n *offsets) onStock(batch int) []float64 {
	var out G.Value
	G.Read(n.out, &out)
	n.feed(batch)
	require.NoError(n.t, G.NewTapeMachine(n.g).RunAll())
	return numbers(n.t, out)
}

// largeRows makes products that are narrowed by default.
const largeRows = 1 << 14

// trainOffsets takes steps so small that the offsets go on cancelling.
func trainOffsets(n *offsets) *training {
	n.differentiate(must(G.Mean(must(G.Square(n.y)))))
	return wrap(n.net, G.NewAdamSolver(G.WithLearnRate(1e-13)), ampgorgonia.WithPublished(n.out, n.cost))
}

func movedByACheck(t *testing.T, _ ampgorgonia.Cluster) *training {
	return trainOffsets(newOffsets(t, largeRows, 1))
}

// No check is due in the next run, so only the file can tell which nodes need more digits.
func TestMovedNodesOpenMoved(t *testing.T) {
	n, stock := newOffsets(t, largeRows, 20), newOffsets(t, largeRows, 20)
	r := trainOffsets(n)
	require.NoError(t, r.vm.LoadCheckpoint("testdata/v2-checked/checkpoint-moved-by-a-check.safetensors"))
	plan, err := r.vm.Explain()
	require.NoError(t, err)
	require.ElementsMatch(t, n.products, plan.Moved)
	for i, p := range n.params {
		copy(stock.params[i].Value().Data().([]float64), numbers(t, p.Value()))
	}
	r.run()
	require.Less(t, floats.Distance(stock.onStock(0), numbers(t, n.out.Value()), math.Inf(1)), 0.01)
}

func TestWriteFloat64Models(t *testing.T) {
	if *write == "" {
		t.Skip("needs -write")
	}
	require.NoError(t, os.MkdirAll(*write, 0o755))
	writeAll(t, "float64-model", float64Models, func(t *testing.T, c conversion, path string) {
		require.NoFileExists(t, path, "a release's files are never written again")
		n := newOffsets(t, 16, 1)
		model, _, err := casting.ConvertModel(n.inputs, G.Nodes{n.out})
		require.NoError(t, err)
		require.NoError(t, model.Save(path))
		requireHolds(t, path, c.holds)
	})
}

func TestFloat64ModelsKeepTheirDigits(t *testing.T) {
	eachFile(t, "float64-model", float64Models, func(t *testing.T, _ conversion, path string) {
		opened, err := casting.Open(path)
		require.NoError(t, err)
		again := temporary(t)
		require.NoError(t, opened.Save(again))
		requireWhole(t, path, again)

		blank := newOffsets(t, 6, 20)
		loaded, err := casting.LoadModel(path, blank.inputs, G.Nodes{blank.out})
		require.NoError(t, err)

		n := newOffsets(t, 6, 1)
		want := n.onStock(100)
		for _, model := range []*casting.Model{opened, loaded} {
			outputs, err := model.Run(n.inputs[0].Value(), n.inputs[1].Value())
			require.NoError(t, err)
			require.InDeltaSlice(t, want, numbers(t, outputs[0]), 0.01)
		}
	})
}
