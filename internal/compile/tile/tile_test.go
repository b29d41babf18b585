package tile

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/compile/autodiff"
	"github.com/ampgorgonia/amp/internal/compile/lower"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// All sizes differ, so that no axis can stand in for another.
const batch, rows, cols, depth = 2, 5, 7, 3

// training returns the graph that gives a cost, and adds its gradients to their ports.
func training(b *irtest.Builder, result *ir.Value, params ...*ir.Value) *ir.Graph {
	cost := b.Weighted(result, b.Port(result.Shape...))
	values := []*ir.Value{cost}
	for _, p := range params {
		values = append(values, b.Gradient(cost, p))
	}
	g := b.Giving(values...)
	for i := range params {
		g.Outputs[1+i].Accumulate = true
	}
	return g
}

func settled(t *testing.T, g *ir.Graph) *ir.Graph {
	g, err := autodiff.Differentiate(g, nil)
	require.NoError(t, err)
	return lower.Unwrap(g)
}

func attention(b *irtest.Builder, bias *ir.Value) (result *ir.Value, params []*ir.Value) {
	q, k, v := b.Port(batch, rows, depth), b.Port(batch, cols, depth), b.Port(batch, cols, depth)
	scores := b.Onto(pw.Add, b.MatMul(q, b.SwapLast(k), mem.F32), bias)
	return b.MatMul(b.Softmax(scores, 2), v, mem.F32), []*ir.Value{q, k, v}
}

func logits(b *irtest.Builder) (result *ir.Value, params []*ir.Value) {
	x, w, bias := b.Port(rows, depth), b.Port(depth, cols), b.Port(1, cols)
	return b.Onto(pw.Add, b.MatMul(x, w, mem.F32), bias), []*ir.Value{x, w, bias}
}

func picked(b *irtest.Builder, x *ir.Value, count int) *ir.Value {
	return b.Gather(b.Reshape(x, 1, x.Count(), 1), b.Typed(mem.Int, count))
}

func inputsOf(g *ir.Graph) irtest.Ports {
	inputs := irtest.Ports{}
	for _, v := range g.Values {
		switch {
		case v.Op == ir.Input && v.Type == mem.Int:
			inputs[v.Port] = []float64{30, 2, 17, 2, 34} // out of order, and one twice
		case v.Op == ir.Input:
			inputs[v.Port] = irtest.Numbers(v.Count(), v.Port)
		}
	}
	return inputs
}

func stepsOf(g *ir.Graph) (steps []*kernel.Tiled) {
	for _, v := range g.Values {
		if v.Op == ir.Tiled {
			steps = append(steps, v.Tiling)
		}
	}
	return steps
}

func TestTilesComputeWhatTheGraphDid(t *testing.T) {
	for name, c := range map[string]struct {
		steps int
		build func(b *irtest.Builder) *ir.Graph
	}{
		"attention": {1, func(b *irtest.Builder) *ir.Graph {
			result, _ := attention(b, b.Port(1, rows, cols))
			return b.Giving(result)
		}},
		"attention makes its scores again for the backward pass": {2, func(b *irtest.Builder) *ir.Graph {
			result, params := attention(b, b.Port(1, rows, cols))
			return training(b, b.Map(pw.Square, result), params...)
		}},
		"two attentions": {2, func(b *irtest.Builder) *ir.Graph {
			mask := b.Port(1, rows, cols)
			first, _ := attention(b, mask)
			second, _ := attention(b, mask)
			return b.Giving(b.Map(pw.Sub, first, second))
		}},
		"a loss by labels has one step for both passes": {1, func(b *irtest.Builder) *ir.Graph {
			x, params := logits(b)
			return training(b, picked(b, b.LogSoftmax(x, 1), rows), params...)
		}},
		"a loss by sums": {1, func(b *irtest.Builder) *ir.Graph {
			x, params := logits(b)
			return training(b, b.Reduce(pw.Add, b.Map(pw.Mul, b.LogSoftmax(x, 1), b.Port(rows, cols)), 1), params...)
		}},
		"members that are published": {1, func(b *irtest.Builder) *ir.Graph {
			x, _ := logits(b)
			return b.Giving(x, b.Softmax(x, 1))
		}},
		"a row's maximum that is needed elsewhere too": {2, func(b *irtest.Builder) *ir.Graph {
			x, _ := logits(b)
			return b.Giving(b.Softmax(x, 1), b.Map(pw.Neg, b.Reduce(pw.Max, x, 1)))
		}},
		"a member as the right operand": {1, func(b *irtest.Builder) *ir.Graph {
			x, _ := logits(b)
			return b.Giving(b.MatMul(b.Port(4, rows), b.Softmax(x, 1), mem.F32))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g := settled(t, c.build(irtest.New()))
			tiled := Apply(g, HasRows)
			require.NoError(t, tiled.Verify())
			require.Len(t, stepsOf(tiled), c.steps)
			require.NotContains(t, tiled.String(), "exp", "a member is left outside the steps")

			want, got := irtest.Evaluate(g, inputsOf(g)), irtest.Evaluate(tiled, inputsOf(g))
			require.Len(t, got, len(g.Outputs))
			for i, out := range g.Outputs {
				require.Equal(t, want[out.Port], got[out.Port], "output %d", i)
				require.Equal(t, out.Accumulate, tiled.Outputs[i].Accumulate)
			}
		})
	}
}

// A tile can only overwrite a port. The gradient of a bias for every score is a member, so it would
// lose what earlier runs have added, and its check for Inf and NaN.
func TestAMemberThatIsAccumulatedOrCheckedIsStored(t *testing.T) {
	for _, c := range []struct {
		accumulate, checked, tiled bool
	}{{false, false, true}, {true, false, false}, {false, true, false}} {
		b := irtest.New()
		bias := b.Port(batch, rows, cols)
		result, _ := attention(b, bias)
		g := settled(t, training(b, result, bias))
		g.Outputs[1].Accumulate, g.Outputs[1].Checked = c.accumulate, c.checked
		require.Equal(t, c.tiled, len(stepsOf(Apply(g, HasRows))) > 0, "%+v", c)
	}
}

func TestFamiliesThatAreLeftAlone(t *testing.T) {
	for name, build := range map[string]func(b *irtest.Builder, x *ir.Value) *ir.Value{
		"no exp":           func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Reduce(pw.Add, b.Map(pw.Tanh, x), 1) },
		"no row reduction": func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Map(pw.Exp, x) },
		"a slice reads a member": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Slice(b.Softmax(x, 1), ir.NewBox(2), rows, 1)
		},
		"the maximum of each column": func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Reduce(pw.Max, b.Softmax(x, 1), 0) },
		"a product of two members": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.MatMul(b.SwapLast(b.Softmax(x, 1)), x, mem.F32)
		},
		"a turned member is published": func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.SwapLast(b.Softmax(x, 1)) },
		"a turned member is the right operand": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.MatMul(b.Port(4, cols), b.SwapLast(b.Softmax(x, 1)), mem.F32)
		},
		"too many lookups": func(b *irtest.Builder, x *ir.Value) *ir.Value { return picked(b, b.Softmax(x, 1), maxLookups*rows+1) },
		"a lookup of whole rows": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Gather(b.Reshape(b.Softmax(x, 1), 1, rows, cols), b.Typed(mem.Int, 2))
		},
		"a member is no float": func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Cast(b.Softmax(x, 1), mem.Int) },
		"a node is in float64": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			b.Origin = &ir.Origin{Class: ir.Full, Wide: true}
			return b.Softmax(x, 1)
		},
	} {
		b := irtest.New()
		x, _ := logits(b)
		g := settled(t, b.Giving(build(b, x)))
		require.Equal(t, g.String(), Apply(g, HasRows).String(), name)
	}
}

// Evaluate ignores types, so this reads the step.
func TestATileRoundsWhatWouldHaveBeenStoredInHalfPrecision(t *testing.T) {
	b := irtest.New()
	scores := b.MatMul(b.Port(rows, depth), b.Port(depth, cols), mem.F16)
	scores.Type = mem.F16
	powers := b.Map(pw.Exp, scores)
	g := b.Giving(b.Reduce(pw.Add, powers, 1), b.MatMul(powers, b.Port(cols, 4), mem.BF16))
	steps := stepsOf(Apply(g, HasRows))
	require.Len(t, steps, 1)
	step := steps[0]

	require.Equal(t, mem.F16, step.Sources[0].Round)
	require.Equal(t, []kernel.Instr{
		{Op: kernel.Multiplied},
		{Op: kernel.Round, X: 0, At: kernel.Operand{Type: mem.F16}},
		{Op: kernel.Map, Fn: pw.Exp, X: 1, Y: 1},
	}, step.Code[:3])
	require.Equal(t, []mem.Type{mem.BF16}, step.Kept)
}

func TestOnlyLargeProductsAreTiled(t *testing.T) {
	for _, c := range []struct {
		batch, rows, depth, cols int
		large                    bool
	}{
		{1, 1024, 64, 1024, true}, {1, 1023, 64, 1024, false},
		{64, 32, 8, 1024, true}, {64, 31, 8, 1024, false},
		{64, 128, 8, 256, true}, {64, 128, 8, 255, false},
		{64, 64, 64, 1024, true}, {64, 64, 65, 1024, false},
		{1, 4096, 256, 512, true}, {1, 4096, 257, 512, false},
	} {
		b := irtest.New()
		product := b.MatMul(b.Port(c.batch, c.rows, c.depth), b.Port(c.batch, c.depth, c.cols), mem.F32)
		tiled := Apply(settled(t, b.Giving(b.Softmax(product, 2))), IsLarge)
		hasProduct := slices.ContainsFunc(tiled.Values, func(v *ir.Value) bool { return v.Op == ir.MatMul })
		require.Equal(t, c.large, !hasProduct, "%+v", c)
	}
}
