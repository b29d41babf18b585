package rows

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/compile/lower"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// builder tells data from weights, and remembers what each port holds.
type builder struct {
	*irtest.Builder
	program Program
	ports   irtest.Ports
}

func newBuilder() *builder {
	return &builder{irtest.New(), Program{Inputs: map[int][]int{}, Weights: map[int]func() mem.Buffer{}}, irtest.Ports{}}
}

// at names the node of the values that follow.
func (b *builder) at(name string) *builder {
	b.Origin = &ir.Origin{Name: name}
	return b
}

func (b *builder) input(t mem.Type, shape []int) *ir.Value {
	v := b.Typed(t, shape...)
	b.program.Inputs[v.Port] = shape
	b.program.Order = append(b.program.Order, v.Port)
	return v
}

func (b *builder) data(shape ...int) *ir.Value {
	v := b.input(mem.F32, shape)
	b.ports[v.Port] = irtest.Numbers(v.Count(), v.Port)
	return v
}

func (b *builder) indices(limit int, shape ...int) *ir.Value {
	v := b.input(mem.Int, shape)
	for i := range v.Count() {
		b.ports[v.Port] = append(b.ports[v.Port], float64(i*i%limit))
	}
	return v
}

func (b *builder) weight(shape ...int) *ir.Value {
	return b.weightOf(irtest.Numbers(mem.Count(shape), len(b.ports)), shape...)
}

func (b *builder) weightOf(numbers []float64, shape ...int) *ir.Value {
	v := b.Port(shape...)
	narrow := make([]float32, len(numbers))
	for i, x := range numbers {
		narrow[i] = float32(x)
	}
	b.program.Weights[v.Port] = func() mem.Buffer { return mem.Of(mem.F32, narrow) }
	b.ports[v.Port] = numbers
	return v
}

func (b *builder) times(x, y *ir.Value) *ir.Value { return b.MatMul(x, y, mem.F32) }

func (b *builder) find(outputs ...*ir.Value) (*Batch, error) {
	b.program.Graph = lower.Unwrap(b.Giving(outputs...))
	return Find(b.program)
}

// box returns one for a matrix that starts at a row, and takes every step-th.
func box(row, step int) ir.Box { return ir.Box{row, 0, step, 1} }

// models builds each model for n rows. axis is where they lie in its first input.
var models = map[string]struct {
	axis  int
	build func(b *builder, n int) *ir.Value
}{
	"a layer with a softmax": {0, func(b *builder, n int) *ir.Value {
		return b.Softmax(b.Onto(pw.Add, b.times(b.data(n, 3), b.weight(3, 4)), b.weight(1, 4)), 1)
	}},
	"a weight as large as the batch": {0, func(b *builder, n int) *ir.Value { return b.times(b.data(n, 3), b.weight(3, 3)) }},
	"the weight on the left": {0, func(b *builder, n int) *ir.Value {
		return b.SwapLast(b.times(b.weight(4, 3), b.SwapLast(b.data(n, 3))))
	}},
	"a row in each column": {1, func(b *builder, n int) *ir.Value { return b.times(b.weight(4, 5), b.data(5, n)) }},
	"two inputs, sliced and joined": {0, func(b *builder, n int) *ir.Value {
		odd := b.Slice(b.data(n, 4), ir.Box{0, 1, 1, 2}, n, 2)
		joined := b.Place([]*ir.Value{odd, b.data(n, 3)}, []ir.Box{{0, 0, 1, 1}, {0, 2, 1, 1}}, n, 5)
		return b.times(joined, b.weight(5, 2))
	}},
	"attention over tokens that share an axis with the rows": {0, func(b *builder, n int) *ir.Value {
		x := b.Reshape(b.times(b.Reshape(b.data(n, 4, 3), n*4, 3), b.weight(3, 2)), n, 4, 2)
		return b.Reshape(b.times(b.Softmax(b.times(x, b.SwapLast(x)), 2), x), n*4, 2)
	}},
	"a lookup": {0, func(b *builder, n int) *ir.Value {
		embedded := b.Gather(b.weight(1, 7, 4), b.Reshape(b.indices(7, n, 2), n*2))
		return b.times(b.Reshape(embedded, n, 8), b.weight(8, 2))
	}},
	"a padded convolution": {0, func(b *builder, n int) *ir.Value {
		sliding := ir.Sliding{Size: [2]int{3, 2}, Stride: [2]int{2, 1}, Dilation: [2]int{1, 2}, Before: [2]int{1, 0}, Out: [2]int{2, 3}}
		return b.Conv(b.data(n, 4, 5, 2), b.weight(3, 2, 2, 4), sliding)
	}},
	"time steps that are slices of whole batches": {0, func(b *builder, n int) *ir.Value {
		steps := b.Reshape(b.Transpose(b.data(n, 2, 4), 1, 0, 2), 2*n, 4)
		first, second := b.Slice(steps, box(0, 1), n, 4), b.Slice(steps, box(n, 1), n, 4)
		return b.Map(pw.Add, b.times(first, b.weight(4, 4)), second)
	}},
	"a first state that is the same for each row": {0, func(b *builder, n int) *ir.Value {
		x := b.times(b.data(n, 3), b.weight(3, 2))
		return b.Map(pw.Add, x, b.weightOf(slices.Repeat([]float64{1, 2}, n), n, 2))
	}},
}

func TestAResizedModelIsTheModelBuiltForThatSize(t *testing.T) {
	for name, model := range models {
		t.Run(name, func(t *testing.T) {
			for _, count := range []int{1, 3, 6} {
				if count == 1 && model.axis > 0 { // an axis of size 1 is taken for the batch only if it is the first
					continue
				}
				b := newBuilder()
				batch, err := b.find(model.build(b, count))
				require.NoError(t, err)
				require.Equal(t, count, batch.Count)
				require.Equal(t, model.axis, batch.InputAxes[b.program.Order[0]])
				require.Equal(t, []int{model.axis}, batch.OutputAxes)

				for _, n := range []int{1, 2, 7} {
					direct := newBuilder()
					want := direct.Giving(model.build(direct, n))
					// The weights stay those of the first size.
					ports := maps.Clone(b.ports)
					for port := range b.program.Inputs {
						ports[port] = direct.ports[port]
					}
					got := batch.Graph(n)
					require.NoError(t, got.Verify())
					require.Equal(t, want.Outputs[0].Value.Shape, got.Outputs[0].Value.Shape)
					require.Equal(t, irtest.Evaluate(want, direct.ports), irtest.Evaluate(got, ports), "from %d rows to %d", count, n)
				}
			}
		})
	}
}

func requireMixing(t *testing.T, b *builder, output *ir.Value, node string) {
	t.Helper()
	_, err := b.find(output)
	require.Equal(t, &Mixing{Node: node}, err)
}

func TestAWeightWhoseRowsDifferIsNoBatch(t *testing.T) {
	// The weight has two groups of three rows, and either may be the one that differs.
	for _, numbers := range [][]float64{{1, 1, 9, 2, 2, 2}, {1, 1, 1, 2, 9, 2}} {
		b := newBuilder()
		x := b.Reshape(b.SwapLast(b.data(3, 2)), 6)
		w := b.weightOf(numbers, 6)
		requireMixing(t, b, b.at("sum").Map(pw.Add, x, w), "sum")
	}
}

func TestEachGroupOfAWeightKeepsItsOwnRow(t *testing.T) {
	b := newBuilder()
	x := b.times(b.weightOf([]float64{1, 1, 1, -1}, 2, 2), b.data(2, 3))
	batch, err := b.find(b.Map(pw.Add, x, b.weightOf([]float64{10, 10, 10, 20, 20, 20}, 2, 3)))
	require.NoError(t, err)
	b.ports[b.program.Order[0]] = []float64{1, 2, 3, 5}
	g := batch.Graph(2)
	require.Equal(t, []float64{14, 17, 18, 17}, irtest.Evaluate(g, b.ports)[g.Outputs[0].Port])
}

func TestASliceThatCutsThroughTheRowsIsNoBatch(t *testing.T) {
	for name, c := range map[string]struct{ of, start, step int }{
		"every other row":     {6, 0, 2},
		"from within a batch": {6, 1, 1},
		"of no whole batches": {7, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBuilder()
			x := b.times(b.data(c.of, 5), b.weight(5, 2))
			requireMixing(t, b, b.at("slice").Slice(x, box(c.start, c.step), 3, 2), "slice")
		})
	}
}

func TestOpsThatMixTheRowsAreNamed(t *testing.T) {
	for name, mix := range map[string]func(b *builder, x *ir.Value) *ir.Value{
		"a mean of the rows": func(b *builder, x *ir.Value) *ir.Value { return b.Onto(pw.Sub, x, b.Mean(x, 0)) },
		"a sum of all":       func(b *builder, x *ir.Value) *ir.Value { return b.Reshape(b.Reduce(pw.Add, x, 0, 1)) },
		"each row with each": func(b *builder, x *ir.Value) *ir.Value { return b.times(x, b.SwapLast(x)) },
		"a sum over rows":    func(b *builder, x *ir.Value) *ir.Value { return b.times(b.SwapLast(x), x) },
		"rows spread apart":  func(b *builder, x *ir.Value) *ir.Value { return b.Place([]*ir.Value{x}, []ir.Box{box(0, 2)}, 6, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBuilder()
			x := b.times(b.data(3, 5), b.weight(5, 2))
			mixed := mix(b.at("mixer"), x)
			requireMixing(t, b, b.at("later").Map(pw.Tanh, mixed), "mixer")
		})
	}
}

func TestAForeignOpMayMixTheRows(t *testing.T) {
	for _, count := range []int{1, 3} {
		b := newBuilder()
		x := b.data(count, 2)
		_, err := b.find(b.at("f").Add(ir.Value{Op: ir.Foreign, Args: []*ir.Value{x}, Shape: x.Shape}))
		require.EqualError(t, err, "node f is a foreign op, which may mix the rows")
	}
}

func TestOneRowThatWouldMixWithOthers(t *testing.T) {
	b := newBuilder()
	x := b.data(1, 3)
	requireMixing(t, b, b.at("outer").times(b.SwapLast(x), x), "outer")

	b = newBuilder()
	b.program.FoldsFirstAxis = "mean"
	requireMixing(t, b, b.Map(pw.Tanh, b.data(1, 3)), "mean")
}

func TestInputsAndOutputsThatHaveNoRows(t *testing.T) {
	b := newBuilder()
	x, table := b.data(3, 5), b.data(5, 2)
	product := b.at("product").times(x, table)
	batch, err := b.find(b.Map(pw.Neg, b.weight(3)), product, b.SwapLast(product))
	require.NoError(t, err)
	require.Equal(t, map[int]int{x.Port: 0}, batch.InputAxes)
	require.Equal(t, map[int]string{table.Port: "product"}, batch.Mixers)
	require.Equal(t, []int{None, 0, 1}, batch.OutputAxes)

	b = newBuilder()
	b.data(3, 5)
	_, err = b.find(b.Map(pw.Neg, b.weight(3)))
	require.EqualError(t, err, "no output follows from an input that has an axis")
}
