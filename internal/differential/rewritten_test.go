package differential

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/frontend"
)

// rewritten runs casting.Rewrite's graph on a stock tape machine, which under the tag cuda is on a GPU.
func rewritten(t *testing.T, m *model, dt tensor.Dtype, shown []*term) (values, grads []G.Value) {
	if dt == tensor.Float64 { // which only the wrapper has
		return nil, nil
	}
	g, nodes, err := casting.Rewrite(m.g, casting.WithPrecision(dt))
	require.NoError(t, err, m.text)
	values, grads = make([]G.Value, len(shown)), make([]G.Value, len(m.params))
	for i, s := range shown {
		G.Read(must(casting.Cast(nodes[s.node], m.dtype)), &values[i])
	}
	if len(m.params) > 0 {
		var params G.Nodes
		for _, p := range m.params {
			params = append(params, nodes[p.node])
		}
		for i, grad := range must(G.Grad(nodes[m.cost.node], params...)) {
			G.Read(grad, &grads[i])
		}
	}
	if *withGPU {
		// Gorgonia's CUDA machine takes no views, and ships no compiled kernel for its sums of gradients.
		if slices.ContainsFunc(g.AllNodes(), func(n *G.Node) bool {
			_, ours := n.Op().(frontend.Own)
			return !ours && strings.HasPrefix(n.Name(), "+")
		}) {
			return nil, nil
		}
		for _, in := range m.inputs {
			if x, ok := in.node.Value().(tensor.Tensor); ok {
				require.NoError(t, G.Let(nodes[in.node], must(dtypes.Convert(x, m.dtype))))
			}
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	vm := G.NewTapeMachine(g)
	runtime.SetFinalizer(vm, nil) // closing a CUDA machine can deadlock
	require.NoError(t, vm.RunAll(), m.text)
	return values, grads
}

func TestRewrittenGraphs(t *testing.T) {
	n := *graphs / 3
	if testing.Short() {
		n /= 3
	}
	var c tally
	for seed := *firstSeed; seed < *firstSeed+uint64(n); seed++ {
		c.check(t, seed, build(seed, func(g *graph) []string {
			// A batch norm stays gorgonia's own.
			return slices.DeleteFunc(randomOps(g), func(name string) bool { return name == "BatchNorm" })
		}), rewritten)
	}
	require.Positive(t, slices.Min(c.gradients[:3]))
	c.report(t)
}
