package differential

import (
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/scaler"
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
	var params G.Nodes
	for _, p := range m.params {
		params = append(params, nodes[p.node])
	}
	var scaled *casting.Scaled
	if len(params) > 0 && *withGPU {
		scaled = must(casting.ScaledGrad(must(casting.Cast(nodes[m.cost.node], m.dtype)), params, scaler.None()))
	} else if len(params) > 0 {
		for i, grad := range must(G.Grad(nodes[m.cost.node], params...)) {
			G.Read(grad, &grads[i])
		}
	}
	if *withGPU { // gorgonia's CUDA machine takes no views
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
	if scaled != nil {
		require.True(t, must(scaled.Step(collector(grads))), m.text)
	}
	return values, grads
}

// collector is a solver that only takes the gradients.
type collector []G.Value

func (c collector) Step(params []G.ValueGrad) error {
	for i, p := range params {
		c[i] = must(p.Grad())
	}
	return nil
}

func TestRewrittenGraphs(t *testing.T) {
	n := graphs() / 3
	if testing.Short() {
		n /= 3
	}
	var c tally
	for _, seed := range seeds(n) {
		c.check(t, seed, build(seed, func(g *graph) []string {
			// A batch norm stays gorgonia's own.
			return slices.DeleteFunc(randomOps(g), func(name string) bool { return name == "BatchNorm" })
		}), rewritten)
	}
	require.Positive(t, slices.Min(c.gradients[:3]))
	c.report(t)
}
