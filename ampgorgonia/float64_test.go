package ampgorgonia_test

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

var inFloat64 = ampgorgonia.WithPrecision(tensor.Float64)

// fragile puts a formula behind a product of float64 nodes.
func fragile(t *testing.T, data []float64, formula func(h *G.Node) *G.Node) *net {
	n := &net{g: G.NewGraph()}
	n.x = named(n.g, "x", dense(tensor.Float64, data, 2, 2))
	n.params = G.Nodes{named(n.g, "w", dense(tensor.Float64, []float64{1, 0, 0, 1}, 2, 2))}
	n.hidden = must(G.Mul(n.x, n.params[0]))
	n.logits = formula(n.hidden)
	n.cost = weighed(n.logits)
	differentiate(t, n.cost, n.params...)
	return n
}

func plainSoftmax(h *G.Node) *G.Node {
	powers := must(G.Exp(h))
	return must(G.HadamardDiv(powers, must(G.Sum(powers))))
}

func TestFloat64ProgramsStayFinite(t *testing.T) {
	for name, c := range map[string]struct {
		data    []float64
		formula func(h *G.Node) *G.Node
	}{
		"an overflow":  {[]float64{100, 99, 98, 97}, plainSoftmax},
		"an underflow": {[]float64{-200, -201, -202, -203}, plainSoftmax},
		"a rounding to 1": {[]float64{17.5, 18, 1, 2}, func(h *G.Node) *G.Node {
			return must(G.Log(must(G.Sub(G.NewConstant(1.0), must(G.Sigmoid(h))))))
		}},
		"a rounding in the product": {[]float64{1 + 1e-10, 2.5, 3, 4}, func(h *G.Node) *G.Node {
			return must(G.Log(must(G.Sub(h, G.NewConstant(1.0)))))
		}},
		"an input past the range": {[]float64{1e60, 2e60, 3e60, 4e60}, func(h *G.Node) *G.Node { return must(G.Log(h)) }},
	} {
		t.Run(name, func(t *testing.T) {
			want := fragile(t, c.data, c.formula)
			var wantValues G.Value
			G.Read(want.logits, &wantValues)
			run(t, G.NewTapeMachine(want.g, G.BindDualValues(want.params...), G.TraceExec()))
			eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
				log, n := warnings(t), fragile(t, c.data, c.formula)
				vm := wrap(t, n.g, adam(), precision, unscaled)
				run(t, vm)
				require.InEpsilonSlice(t, numbers(wantValues), values(n.logits), 1e-4)
				require.InEpsilonSlice(t, gradient(t, want.params[0]), gradient(t, n.params[0]), 0.1)
				require.Contains(t, log.String(), "moved nodes to float64")
				log.Reset()
				n.train(t, vm, vm, 1)
				require.Empty(t, log.String())
				require.Zero(t, vm.Stats().Skipped)
			})
		})
	}
}

func TestOnlyTheNodesAtFaultMove(t *testing.T) {
	warnings(t)
	n, path := fragile(t, []float64{1, 2, 3, 4}, plainSoftmax), temporary(t)
	vm := wrap(t, n.g, adam(), fp32)
	run(t, vm)
	first := gradient(t, n.params[0])
	require.NoError(t, G.Let(n.x, dense(tensor.Float64, []float64{100, 99, -100, -100}, 2, 2)))
	run(t, vm)
	require.InDeltaSlice(t, []float64{0.7310586, 0.2689414, 0, 0}, values(n.logits), 1e-7)
	require.NoError(t, vm.SaveCheckpoint(path))

	alone := fragile(t, numbers(n.x.Value()), plainSoftmax)
	run(t, wrap(t, alone.g, nil, inFloat64))
	for i, second := range gradient(t, alone.params[0]) {
		require.InDelta(t, first[i]+second, gradient(t, n.params[0])[i], 1e-4, "each run counts once")
	}

	resumed := fragile(t, []float64{1, 2, 3, 4}, plainSoftmax)
	vm = wrap(t, resumed.g, adam(), fp32)
	require.NoError(t, vm.LoadCheckpoint(path))
	plan, err := vm.Explain()
	require.NoError(t, err)
	stored := map[*G.Node]tensor.Dtype{}
	for _, p := range plan.Nodes {
		stored[p.Node] = p.Stored
	}
	require.Equal(t, []tensor.Dtype{tensor.Float32, tensor.Float64}, []tensor.Dtype{stored[resumed.hidden], stored[resumed.logits]})
}

func TestWhatFloat64CannotCureMovesNothing(t *testing.T) {
	for name, data := range map[string][]float64{"the logarithm of 0": {0, 1, 2, 3}, "a NaN in the data": {math.NaN(), 1, 2, 3}} {
		log, n := warnings(t), fragile(t, data, func(h *G.Node) *G.Node { return must(G.Log(h)) })
		vm := wrap(t, n.g, adam())
		n.train(t, vm, vm, 3)
		require.Equal(t, 3, vm.Stats().Skipped, name)
		require.False(t, strings.Contains(log.String(), "float64"), name)
	}
}

func TestAFaultThatIsCurableAfterOneThatWasNot(t *testing.T) {
	warnings(t)
	for _, bad := range []float64{math.NaN(), math.Inf(1)} {
		n := fragile(t, []float64{bad, 1, 2, 3}, plainSoftmax)
		vm := wrap(t, n.g, adam())
		n.train(t, vm, vm, 1)
		require.NoError(t, G.Let(n.x, dense(tensor.Float64, []float64{100, 100, 100, 100}, 2, 2)))
		n.train(t, vm, vm, 1)
		require.Equal(t, []float64{0.25, 0.25, 0.25, 0.25}, values(n.logits))
		require.Equal(t, 1, vm.Stats().Skipped)
	}
}

func TestAPublishedMaskIsNoFault(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		log := warnings(t)
		var masked *G.Node
		n := fragile(t, []float64{1, 2, 3, 4}, func(h *G.Node) *G.Node {
			masked = must(G.Add(h, named(h.Graph(), "mask", dense(tensor.Float64, []float64{0, math.Inf(-1), 0, 0}, 2, 2))))
			return plainSoftmax(masked)
		})
		vm := wrap(t, n.g, adam(), precision)
		n.train(t, vm, vm, 20)
		require.True(t, math.IsInf(values(masked)[1], -1))
		require.False(t, vm.Stats().LastSkipped)
		require.Empty(t, log.String())
	})
}
