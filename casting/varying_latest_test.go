//go:build !oldgorgonia

package casting_test

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/exchange"
)

var inFP32 = casting.WithPrecision(G.Float32)

func tabulated(g *G.ExprGraph, name string, rows, cols int, f func(i, j int) float64) *G.Node {
	data := make([]float32, rows*cols)
	for i := range data {
		data[i] = float32(f(i/cols, i%cols))
	}
	return G.NodeFromAny(g, tensor.New(tensor.WithShape(rows, cols), tensor.WithBacking(data)), G.WithName(name))
}

func causal(past int) func(i, j int) float64 {
	return func(i, j int) float64 {
		if j > i+past {
			return math.Inf(-1)
		}
		return 0
	}
}

func counting(g *G.ExprGraph, name string, first, count int) *G.Node {
	return G.NodeFromAny(g, tensor.New(tensor.WithShape(count), tensor.WithBacking(tensor.Range(tensor.Int, first, first+count))), G.WithName(name))
}

func slice(x *G.Node, slices ...tensor.Slice) *G.Node { return must(G.Slice(x, slices...)) }

// addToRows adds a matrix to each in a batch.
func addToRows(x, y *G.Node) *G.Node {
	return must(G.BroadcastAdd(x, reshape(y, 1, x.Shape()[1], x.Shape()[2]), nil, []byte{0}))
}

func attend(q, keys, values, mask *G.Node) *G.Node {
	scores := must(G.BatchedMatMul(q, must(G.Transpose(keys, 0, 2, 1))))
	if mask != nil {
		scores = addToRows(scores, mask)
	}
	return must(G.BatchedMatMul(must(G.SoftMax(scores)), values))
}

func dense(x *G.Node, name string) *G.Node {
	n, t := x.Shape()[0], x.Shape()[1]
	return reshape(must(G.Mul(reshape(x, n*t, width), fixed(x.Graph(), name, width, width))), n, t, width)
}

func mixTokens(by, x *G.Node) *G.Node {
	n, t := x.Shape()[0], x.Shape()[1]
	return must(G.Transpose(reshape(must(G.Mul(by, reshape(must(G.Transpose(x, 1, 0, 2)), t, n*width))), t, n, width), 1, 0, 2))
}

const width, tableRows = 4, 40

// A layer takes and gives n sequences of t tokens, or n images.
type layer func(x *G.Node, n, t int, name string) *G.Node

func spread(x, perSequence *G.Node) *G.Node {
	return must(G.BroadcastAdd(x, reshape(perSequence, x.Shape()[0], 1, width), nil, []byte{1}))
}

var overTokens = map[string]layer{
	"dense":     func(x *G.Node, _, _ int, name string) *G.Node { return must(G.Tanh(dense(x, name))) },
	"attention": func(x *G.Node, _, _ int, name string) *G.Node { return attend(dense(x, name), x, x, nil) },
	"heads": func(x *G.Node, n, t int, _ string) *G.Node {
		heads := reshape(must(G.Transpose(reshape(x, n, t, 2, 2), 0, 2, 1, 3)), 2*n, t, 2)
		return reshape(must(G.Transpose(reshape(attend(heads, heads, heads, nil), n, 2, t, 2), 0, 2, 1, 3)), n, t, width)
	},
	"a causal mask": func(x *G.Node, _, t int, name string) *G.Node {
		return attend(x, x, x, tabulated(x.Graph(), name, t, t, causal(0)))
	},
	"a slice of a mask": func(x *G.Node, _, t int, name string) *G.Node {
		return attend(x, x, x, slice(fixed(x.Graph(), name, tableRows, tableRows), G.S(0, t), G.S(0, t)))
	},
	"a running sum": func(x *G.Node, _, t int, name string) *G.Node {
		lower := tabulated(x.Graph(), name, t, t, func(i, j int) float64 { return math.Exp(causal(0)(i, j)) / 4 })
		return must(G.Add(x, mixTokens(lower, x)))
	},
	"a running sum alone": func(x *G.Node, _, t int, name string) *G.Node {
		return mixTokens(tabulated(x.Graph(), name, t, t, func(i, j int) float64 { return math.Exp(causal(0)(i, j)) / 4 }), x)
	},
	"a table": func(x *G.Node, _, t int, name string) *G.Node {
		return addToRows(x, slice(fixed(x.Graph(), name, tableRows, width), G.S(0, t)))
	},
	"a table from its third row": func(x *G.Node, _, t int, name string) *G.Node {
		return addToRows(x, must(G.Sin(slice(fixed(x.Graph(), name, tableRows, width), G.S(2, t+2)))))
	},
	"the end of a table": func(x *G.Node, _, t int, name string) *G.Node {
		return addToRows(x, slice(fixed(x.Graph(), name, tableRows, width), G.S(tableRows-t, tableRows)))
	},
	"positions": func(x *G.Node, _, t int, name string) *G.Node {
		return addToRows(x, must(G.ByIndices(fixed(x.Graph(), name, tableRows, width), counting(x.Graph(), name+".positions", 0, t), 0)))
	},
	"waves": func(x *G.Node, _, t int, name string) *G.Node {
		positions := tabulated(x.Graph(), name+".positions", t, 1, func(i, _ int) float64 { return float64(i) })
		return addToRows(x, must(G.Cos(must(G.Mul(positions, fixed(x.Graph(), name, 1, width))))))
	},
	"a weight that repeats": func(x *G.Node, _, t int, name string) *G.Node {
		return addToRows(x, tabulated(x.Graph(), name, t, width, func(_, j int) float64 { return float64(j) }))
	},
	"a mean":    func(x *G.Node, _, _ int, _ string) *G.Node { return spread(x, must(G.Mean(x, 1))) },
	"a maximum": func(x *G.Node, _, _ int, _ string) *G.Node { return spread(x, must(G.Max(x, 1))) },
	"a mean of all": func(x *G.Node, n, _ int, _ string) *G.Node {
		return must(G.BroadcastSub(x, reshape(must(G.Mean(x, 1, 2)), n, 1, 1), nil, []byte{1, 2}))
	},
	"a softmax along them": func(x *G.Node, _, _ int, _ string) *G.Node { return must(G.SoftMax(x, 1)) },
	"over their number":    func(x *G.Node, _, _ int, _ string) *G.Node { return must(G.Div(x, must(G.SizeOf(1, x)))) },
	"the first":            func(x *G.Node, _, _ int, _ string) *G.Node { return spread(x, slice(x, nil, G.S(0))) },
	"the last":             func(x *G.Node, _, t int, _ string) *G.Node { return spread(x, slice(x, nil, G.S(t-1))) },
	"differences": func(x *G.Node, _, t int, _ string) *G.Node {
		return must(G.Sub(slice(x, nil, G.S(1, t)), slice(x, nil, G.S(0, t-1))))
	},
	"a class token": func(x *G.Node, n, _ int, name string) *G.Node {
		token := tabulated(x.Graph(), name, n, width, func(_, j int) float64 { return float64(j) })
		return must(G.Concat(1, reshape(token, n, 1, width), x))
	},
	"twice": func(x *G.Node, _, t int, _ string) *G.Node {
		both := must(G.Concat(1, x, must(G.Tanh(x))))
		return slice(attend(both, both, both, nil), nil, G.S(t, 2*t))
	},
	"a bare broadcast": func(x *G.Node, n, _ int, _ string) *G.Node {
		_, repeated, err := G.Broadcast(x, reshape(must(G.Max(x, 1)), n, 1, width), G.NewBroadcastPattern(nil, []byte{1}))
		return spread(x, must(G.Sum(must(repeated, err), 1)))
	},
	"halves of the features": func(x *G.Node, _, _ int, _ string) *G.Node {
		return must(G.Concat(2, slice(x, nil, nil, G.S(2, 4)), must(G.Neg(slice(x, nil, nil, G.S(0, 2))))))
	},
}

// fixedOverTokens holds layers that cannot be followed.
var fixedOverTokens = map[string]layer{
	"a weight for each": func(x *G.Node, _, t int, name string) *G.Node { return addToRows(x, fixed(x.Graph(), name, t, width)) },
	"flattened": func(x *G.Node, n, t int, name string) *G.Node {
		return spread(x, must(G.Mul(reshape(x, n, t*width), fixed(x.Graph(), name, t*width, width))))
	},
	"a mean by hand": func(x *G.Node, _, t int, _ string) *G.Node {
		return spread(x, must(G.Div(must(G.Sum(x, 1)), G.NewConstant(float32(t)))))
	},
	"a mean by hand, scaled first": func(x *G.Node, _, t int, _ string) *G.Node {
		return spread(x, must(G.Sum(must(G.Mul(x, G.NewConstant(1/float32(t)))), 1)))
	},
	"a mean by a scalar node, later": func(x *G.Node, n, t int, name string) *G.Node {
		sums := must(G.Neg(must(G.Mul(reshape(must(G.Sum(x, 1)), n, width), fixed(x.Graph(), name, width, width)))))
		return spread(x, must(G.Div(sums, G.NewScalar(x.Graph(), G.Float32, G.WithName(name+".count"), G.WithValue(float32(t))))))
	},
	"a mean of all by a tensor": func(x *G.Node, n, t int, name string) *G.Node {
		counts := tabulated(x.Graph(), name, n, 1, func(_, _ int) float64 { return float64(t * width) })
		means := must(G.HadamardDiv(reshape(must(G.Sum(must(G.Sum(x, 1)), 1)), n, 1), counts))
		return must(G.BroadcastSub(x, reshape(means, n, 1, 1), nil, []byte{1, 2}))
	},
	"positions from the end": func(x *G.Node, _, t int, name string) *G.Node {
		positions := tabulated(x.Graph(), name, t, width, func(i, _ int) float64 { return float64(i) })
		return addToRows(x, must(G.Sub(G.NewConstant(float32(t-1)), positions)))
	},
	"a mean by a product": func(x *G.Node, n, t int, name string) *G.Node {
		shares := tabulated(x.Graph(), name, 1, t, func(_, _ int) float64 { return 1 / float64(t) })
		return spread(x, must(G.Mul(shares, reshape(must(G.Transpose(x, 1, 0, 2)), t, n*width))))
	},
	"a mean of a cut axis": func(x *G.Node, n, t int, _ string) *G.Node {
		return must(G.BroadcastSub(x, reshape(must(G.Mean(reshape(x, n, width, t), 1, 2)), n, 1, 1), nil, []byte{1, 2}))
	},
	"a mean by a sum of ones": func(x *G.Node, _, t int, name string) *G.Node {
		return spread(x, must(G.Div(must(G.Sum(x, 1)), must(G.Sum(tabulated(x.Graph(), name, t, 1, func(_, _ int) float64 { return 1 }))))))
	},
	"just past a long prefix": func(x *G.Node, n, t int, name string) *G.Node {
		prefix := reshape(tabulated(x.Graph(), name, n, 40*width, func(_, j int) float64 { return math.Sin(float64(j)) }), n, 40, width)
		return slice(must(G.Concat(1, prefix, x)), nil, G.S(41, 40+t))
	},
	"the middle": func(x *G.Node, _, t int, _ string) *G.Node { return spread(x, slice(x, nil, G.S(t/2))) },
	"every other": func(x *G.Node, _, t int, _ string) *G.Node {
		return spread(x, must(G.Sum(slice(x, nil, G.S(0, t, 2)), 1)))
	},
	"the last, by an index": func(x *G.Node, _, t int, name string) *G.Node {
		return spread(x, must(G.Sum(must(G.ByIndices(x, counting(x.Graph(), name, t-2, 2), 1)), 1)))
	},
	"the middle of a table": func(x *G.Node, _, t int, name string) *G.Node {
		return addToRows(x, slice(fixed(x.Graph(), name, tableRows, width), G.S(20-t/2, 20-t/2+t)))
	},
	"a table and its mean": func(x *G.Node, _, t int, name string) *G.Node {
		rows := slice(fixed(x.Graph(), name, tableRows, width), G.S(0, t))
		return must(G.Add(addToRows(x, rows), must(G.Mean(rows))))
	},
	"one row of a table": func(x *G.Node, _, t int, name string) *G.Node {
		return must(G.BroadcastAdd(x, reshape(slice(fixed(x.Graph(), name, tableRows, width), G.S(t-1)), 1, 1, width), nil, []byte{0, 1}))
	},
	"a corner of a table": func(x *G.Node, _, t int, name string) *G.Node {
		return mixTokens(slice(fixed(x.Graph(), name, tableRows, tableRows), G.S(0, t), G.S(0, t)), x)
	},
	"a window": func(x *G.Node, _, t int, name string) *G.Node {
		return attend(x, x, x, tabulated(x.Graph(), name, t, t, func(i, j int) float64 { return causal(0)(i, j) + causal(1)(j, i) }))
	},
	"one by one": func(x *G.Node, n, t int, _ string) *G.Node {
		sum := slice(x, nil, G.S(0))
		for i := 1; i < t; i++ {
			sum = must(G.Tanh(must(G.Add(sum, slice(x, nil, G.S(i))))))
		}
		return spread(x, reshape(sum, n, width))
	},
}

func convolved(x *G.Node, name string, size, pad, stride, dilation int) *G.Node {
	both := func(n int) []int { return []int{n, n} }
	return must(G.Conv2d(x, fixed(x.Graph(), name, width, width, size, size), both(size), both(pad), both(stride), both(dilation)))
}

var overPixels = map[string]layer{
	"same":    func(x *G.Node, _, _ int, name string) *G.Node { return must(G.Tanh(convolved(x, name, 3, 1, 1, 1))) },
	"valid":   func(x *G.Node, _, _ int, name string) *G.Node { return convolved(x, name, 2, 0, 1, 1) },
	"dilated": func(x *G.Node, _, _ int, name string) *G.Node { return convolved(x, name, 3, 2, 1, 2) },
	"strided, with a shortcut": func(x *G.Node, _, _ int, name string) *G.Node {
		return must(G.Rectify(must(G.Add(convolved(x, name, 3, 1, 2, 1), convolved(x, name+".shortcut", 1, 0, 2, 1)))))
	},
	"max pooling": func(x *G.Node, _, _ int, _ string) *G.Node {
		return must(G.MaxPool2D(x, tensor.Shape{3, 3}, []int{1, 1}, []int{2, 2}))
	},
	"average pooling": func(x *G.Node, _, _ int, _ string) *G.Node {
		return must(G.AveragePool2D(x, tensor.Shape{5, 5}, []int{2, 2}, []int{1, 1}))
	},
	"global pooling": func(x *G.Node, _, _ int, _ string) *G.Node {
		return must(G.BroadcastHadamardProd(x, must(G.GlobalAveragePool2D(x)), nil, []byte{2, 3}))
	},
	"down, up and cropped": func(x *G.Node, _, _ int, name string) *G.Node {
		return slice(must(G.Upsample2D(convolved(x, name, 3, 1, 2, 1), 2)), nil, nil, G.S(0, x.Shape()[2]), G.S(0, x.Shape()[3]))
	},
	"upsampling": func(x *G.Node, _, _ int, _ string) *G.Node { return must(G.Upsample2D(x, 2)) },
	"a group norm": func(x *G.Node, _, _ int, name string) *G.Node {
		return must(G.GroupNorm(x, fixed(x.Graph(), name, 1, width, 1, 1), fixed(x.Graph(), name+".bias", 1, width, 1, 1), 2, width, 1e-2))
	},
	"attention between pixels": func(x *G.Node, n, _ int, _ string) *G.Node {
		tokens := must(G.Transpose(reshape(x, n, width, x.Shape()[2]*x.Shape()[3]), 0, 2, 1))
		return reshape(must(G.Transpose(attend(tokens, tokens, tokens, nil), 0, 2, 1)), x.Shape()...)
	},
	"depthwise": func(x *G.Node, n, _ int, name string) *G.Node {
		windows := must(G.Im2Col(x, tensor.Shape{3, 3}, tensor.Shape{1, 1}, tensor.Shape{1, 1}, tensor.Shape{1, 1}))
		rows, cols := windows.Shape()[1], windows.Shape()[2]
		terms := must(G.BroadcastHadamardProd(reshape(windows, n*rows*cols, width, 9), fixed(x.Graph(), name, 1, width, 9), nil, []byte{0}))
		return must(G.Transpose(reshape(must(G.Sum(terms, 2)), n, rows, cols, width), 0, 3, 1, 2))
	},
}

// layered builds sequences from one length, and images from two.
func layered(names []string, rows int, lengths ...int) (x, out *G.Node) {
	shape, tables := []int{rows, lengths[0], width}, []map[string]layer{overTokens, fixedOverTokens}
	if len(lengths) == 2 {
		shape, tables = []int{rows, width, lengths[0], lengths[1]}, []map[string]layer{overPixels}
	}
	x = wave(G.NewGraph(), "x", 1, shape...)
	out = x
	for i, name := range names {
		for _, table := range tables {
			if table[name] != nil {
				out = table[name](out, rows, out.Shape()[1], fmt.Sprint("w", i))
			}
		}
	}
	return x, must(G.Neg(out))
}

func convertVarying(x, out *G.Node, opts ...casting.Option) (*casting.Model, error) {
	axes := []casting.Option{casting.WithVarying(x, 1)}
	if x.Dims() == 4 {
		axes = []casting.Option{casting.WithVarying(x, 2), casting.WithVarying(x, 3)}
	}
	model, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{out}, append(axes, opts...)...)
	return model, err
}

func requireClose(t require.TestingT, want, got G.Value, tolerance float64, context ...any) {
	require.Equal(t, want.Shape(), got.Shape(), context...)
	largest := max(1, slices.Max(want.Data().([]float32)), -slices.Min(want.Data().([]float32)))
	require.InDeltaSlice(t, want.Data(), got.Data(), tolerance*float64(largest), context...)
}

// requireLikeItsGraph compares a model with a graph that was built at the size.
func requireLikeItsGraph(t require.TestingT, model *casting.Model, x, out *G.Node, tolerance float64, opts ...casting.Option) {
	got, err := model.Run(x.Value())
	require.NoError(t, err, x.Shape())
	want := must(converted(t, G.Nodes{x}, G.Nodes{out}, opts...).Run(x.Value()))
	requireClose(t, want[0], got[0], tolerance, x.Shape())
}

func eachVaryingLayer(t *testing.T, test func(t *testing.T, names []string, own []int, others [][]int)) {
	for _, name := range slices.Sorted(maps.Keys(overTokens)) {
		t.Run(name, func(t *testing.T) { test(t, []string{"dense", name, "dense"}, []int{6}, [][]int{{13}, {6}, {3}, {4}}) })
	}
	for _, name := range slices.Sorted(maps.Keys(overPixels)) {
		t.Run(name, func(t *testing.T) {
			test(t, []string{"same", name, "same"}, []int{8, 8}, [][]int{{7, 12}, {8, 8}, {10, 5}, {3, 4}})
		})
	}
}

func TestEachLayerRunsAtOtherSizes(t *testing.T) {
	eachVaryingLayer(t, func(t *testing.T, names []string, own []int, others [][]int) {
		for _, rows := range []int{1, 2} {
			for dt, tolerance := range map[tensor.Dtype]float64{G.Float32: 2e-5, dtypes.Float16: 4e-3} {
				x, out := layered(names, rows, own...)
				model := reopened(t, must(convertVarying(x, out, casting.WithPrecision(dt))))
				for i, lengths := range others {
					other := rows
					if i%2 == 0 && model.Inputs()[0].BatchAxis == 0 {
						other = 3
					}
					x, out := layered(names, other, lengths...)
					requireLikeItsGraph(t, model, x, out, tolerance, casting.WithPrecision(dt))
				}
				require.True(t, rows == 1 || model.Inputs()[0].BatchAxis == 0)
			}
		}
	})
}

func TestWhatCannotVaryIsRefusedByName(t *testing.T) {
	for name := range fixedOverTokens {
		x, out := layered([]string{"dense", name}, 2, 6)
		_, err := convertVarying(x, out)
		require.ErrorContains(t, err, "cannot vary: node ", name)
	}
	x := wave(G.NewGraph(), "x", 1, 2, 8, width)
	pairs := reshape(x, 2, 4, 2*width)
	G.WithName("pairs")(pairs)
	_, err := convertVarying(x, pairs)
	require.ErrorContains(t, err, `node "pairs" reshapes`)
	_, err = convertVarying(x, must(G.DiagFlat(reshape(x, 8, 8))))
	require.Error(t, err)
	x, out := layered([]string{"max pooling", "max pooling"}, 2, 4, 4)
	_, err = convertVarying(x, out)
	require.ErrorContains(t, err, "convert at a larger size")
	x, _ = layered(nil, 2, 8, 8)
	_, err = convertVarying(x, must(G.MaxPool2D(x, tensor.Shape{3, 3}, []int{0, 1, 0, 1}, []int{2, 2})))
	require.ErrorContains(t, err, "pads the two ends")
}

// scrambling holds layers that reshape where a transposition would keep the tokens whole.
var scrambling = map[string]layer{
	"the features first": func(x *G.Node, n, t int, _ string) *G.Node { return reshape(x, n, x.Shape()[2], t) },
	"a mean of them":     func(x *G.Node, n, t int, _ string) *G.Node { return must(G.Mean(reshape(x, n, x.Shape()[2], t), 2)) },
	"the tokens first": func(x *G.Node, n, t int, name string) *G.Node {
		return reshape(must(G.Mul(reshape(x, n*t, x.Shape()[2]), fixed(x.Graph(), name, x.Shape()[2], 3))), t, n, 3)
	},
	"heads": func(x *G.Node, n, t int, name string) *G.Node {
		features := x.Shape()[2]
		heads := reshape(x, n*4, t, features/4)
		mixed := attend(heads, heads, heads, tabulated(x.Graph(), name+".mask", t, t, causal(0)))
		return must(G.Mul(reshape(mixed, n*t, features), fixed(x.Graph(), name, features, 3)))
	},
}

func TestAReshapeWithTwoReadingsIsRefused(t *testing.T) {
	for name, shapes := range map[string][][]int{
		"the features first": {{2, 8, 8}, {2, 4, 8}, {1, 3, 12}}, "a mean of them": {{2, 8, 8}, {2, 4, 8}},
		"the tokens first": {{5, 5, 8}, {6, 3, 8}}, "heads": {{3, 4, 12}, {1, 4, 20}, {3, 2, 12}},
	} {
		for _, shape := range shapes {
			x := wave(G.NewGraph(), "x", 1, shape...)
			_, err := convertVarying(x, must(G.Neg(scrambling[name](must(G.Tanh(x)), shape[0], shape[1], "w"))))
			require.ErrorContains(t, err, "cannot vary: node ", "%s at %v", name, shape)
		}
	}
}

func TestAnOperandThatIsRepeatedDoesNotSettleAReshape(t *testing.T) {
	const n, side = 2, 8
	x := wave(G.NewGraph(), "x", 1, n, side, side)
	scrambled, largest := reshape(must(G.Tanh(x)), n, side, side), must(G.Max(must(G.Max(x, 2)), 1))
	_, err := convertVarying(x, must(G.BroadcastSub(scrambled, reshape(largest, n, 1, 1), nil, []byte{1, 2})))
	require.ErrorContains(t, err, "another side is as long as one that varies")
}

func TestALengthMayEqualASideThatTheGraphShowsToBeFixed(t *testing.T) {
	build := func(n, tokens, heads, size int) (x, out *G.Node) {
		x = wave(G.NewGraph(), "x", 1, n, tokens, heads*size)
		project := func(x *G.Node, name string) *G.Node {
			return must(G.Mul(reshape(x, n*tokens, heads*size), fixed(x.Graph(), name, heads*size, heads*size)))
		}
		apart := func(name string) *G.Node {
			return reshape(must(G.Transpose(reshape(project(x, name), n, tokens, heads, size), 0, 2, 1, 3)), n*heads, tokens, size)
		}
		mixed := attend(apart("q"), apart("k"), apart("v"), tabulated(x.Graph(), "mask", tokens, tokens, causal(0)))
		joined := must(G.Transpose(reshape(mixed, n, heads, tokens, size), 0, 2, 1, 3))
		return x, must(G.Add(x, reshape(project(joined, "o"), n, tokens, heads*size)))
	}
	const n, heads, size = 5, 3, 4
	for _, tokens := range []int{n, heads, size, heads * size} {
		x, out := build(n, tokens, heads, size)
		model, err := convertVarying(x, out, inFP32)
		require.NoError(t, err, tokens)
		x, out = build(n, 7, heads, size)
		requireLikeItsGraph(t, model, x, out, 2e-5, inFP32)
	}
}

func TestRandomGraphsAgreeWithThoseBuiltAtTheSizeOrAreRefused(t *testing.T) {
	agreed := 0
	rapid.Check(t, func(t *rapid.T) {
		choices, axes := slices.Sorted(maps.Keys(overPixels)), 2
		if rapid.IntRange(0, 2).Draw(t, "kind") > 0 {
			choices, axes = slices.Concat(slices.Repeat(slices.Sorted(maps.Keys(overTokens)), 3), slices.Sorted(maps.Keys(fixedOverTokens))), 1
		}
		names := rapid.SliceOfN(rapid.SampledFrom(choices), 1, 5-axes).Draw(t, "layers")
		build := func(label string) (x, out *G.Node) {
			return layered(names, rapid.IntRange(1, 4).Draw(t, label+" rows"), rapid.SliceOfN(rapid.IntRange(6, 13), axes, axes).Draw(t, label)...)
		}
		x, out := build("own")
		model, err := convertVarying(x, out, inFP32)
		if err != nil {
			require.ErrorContains(t, err, "cannot vary: node ")
			return
		}
		x, out = build("other")
		if _, err := model.Run(x.Value()); err != nil {
			require.Less(t, model.Inputs()[0].BatchAxis, 0, "%v", err)
			return
		}
		requireLikeItsGraph(t, model, x, out, 1e-4, inFP32)
		agreed++
	})
	require.Positive(t, agreed)
}

func TestACausalMaskMayBeInFP8(t *testing.T) {
	names, fp8 := []string{"a running sum"}, casting.WithWeights(dtypes.Float8E4M3)
	x, out := layered(names, 2, 6)
	model := must(convertVarying(x, out, fp8))
	x, out = layered(names, 3, 9)
	requireLikeItsGraph(t, model, x, out, 1e-2, inFP32)
}

func TestColumnsStayTheRowsAtAnyLength(t *testing.T) {
	x := wave(G.NewGraph(), "x", 1, 13, 3)
	model := converted(t, G.Nodes{x}, G.Nodes{must(G.Neg(reshape(x, 39)))}, casting.WithVarying(x, 0))
	require.Len(t, runModel(t, model, zeros(6, 2)), 12)
}

func TestOneTokenIsTheFirstOfMany(t *testing.T) {
	x, out := layered([]string{"a table", "dense", "a causal mask", "positions", "a running sum"}, 2, 6)
	model := must(convertVarying(x, out, inFP32))
	all, tokens := runModel(t, model, x.Value()), x.Value().Data().([]float32)
	for rows := 1; rows <= 2; rows++ {
		first := slices.Concat(tokens[:width], tokens[6*width:][:width])[:rows*width]
		got := runModel(t, model, tensor.New(tensor.WithShape(rows, 1, width), tensor.WithBacking(first)))
		require.InDeltaSlice(t, slices.Concat(all[:width], all[6*width:][:width])[:rows*width], got, 1e-5)
	}
}

func zeros(shape ...int) G.Value { return tensor.New(tensor.Of(G.Float32), tensor.WithShape(shape...)) }

func TestPortsShowTheirLimitsAndRunsKeepThem(t *testing.T) {
	for _, own := range []int{6, tableRows - 1} { // at which the slice takes the whole table
		x, out := layered([]string{"a class token", "a table"}, 2, own)
		model := reopened(t, must(convertVarying(x, out)))
		in := casting.Port{Name: "x", Dtype: G.Float32, Shape: x.Shape(), RowSize: 1, VaryingAxes: []int{1}, MaxSides: []int{tableRows - 1}}
		require.Equal(t, []casting.Port{in}, model.Inputs())
		require.Equal(t, []int{tableRows}, model.Outputs()[0].MaxSides)
		must(model.Run(zeros(1, tableRows-1, width)))
		_, err := model.Run(zeros(1, tableRows, width))
		require.ErrorContains(t, err, "has room for 40 positions, but x_1+1 would be 41")
		_, err = model.Run(zeros(2, 5, width+1))
		require.ErrorContains(t, err, "(2, 5, 4) at these lengths")
	}
	x, out := layered([]string{"differences"}, 2, 6)
	model := reopened(t, must(convertVarying(x, out, casting.WithMaxLength(9))))
	require.Equal(t, []int{9}, model.Inputs()[0].MaxSides)
	for length, cause := range map[int]string{10: "must have 1 to 9 positions", 1: "to be at least 1"} {
		_, err := model.Run(zeros(2, length, width))
		require.ErrorContains(t, err, cause)
	}
}

func uNet(height, cols int) (x, out *G.Node) {
	x, pooled := layered([]string{"max pooling", "same", "upsampling"}, 2, height, cols)
	return x, must(G.Concat(1, pooled, x))
}

func TestAUNetTakesTheSizesThatItsGraphWould(t *testing.T) {
	x, out := uNet(8, 8)
	model := must(convertVarying(x, out, inFP32))
	x, out = uNet(12, 6)
	requireLikeItsGraph(t, model, x, out, 2e-5, inFP32)
	_, err := model.Run(zeros(2, width, 12, 7))
	require.ErrorContains(t, err, "but they would be 8 and 7")
}

// translator has a source, its mask, and a target.
func translator(source, target int) (inputs, outputs G.Nodes) {
	g := G.NewGraph()
	inputs = G.Nodes{wave(g, "source", 1, 2, source, width), wave(g, "mask", 1, 2, 1, source), wave(g, "target", 1, 2, target, width)}
	scores := must(G.BatchedMatMul(inputs[2], must(G.Transpose(inputs[0], 0, 2, 1))))
	weights := must(G.SoftMax(must(G.BroadcastAdd(scores, inputs[1], nil, []byte{1}))))
	return inputs, G.Nodes{must(G.BatchedMatMul(weights, inputs[0])), weights}
}

func valuesOf(nodes G.Nodes) (values []G.Value) {
	for _, n := range nodes {
		values = append(values, n.Value())
	}
	return values
}

func TestLengthsAreOneOnlyWhereTheGraphJoinsThem(t *testing.T) {
	for _, declaresMask := range []bool{false, true} {
		inputs, outputs := translator(5, 5)
		opts := []casting.Option{inFP32, casting.WithVarying(inputs[2], 1), casting.WithVarying(inputs[0], 1)}
		if declaresMask {
			opts = slices.Insert(opts, 0, casting.WithVarying(inputs[1], 2))
		}
		model := converted(t, inputs, outputs, opts...)
		require.Equal(t, []int{2}, model.Inputs()[1].VaryingAxes)
		require.Equal(t, []int{1, 2}, model.Outputs()[1].VaryingAxes)
		inputs, outputs = translator(9, 3)
		for i, want := range must(converted(t, inputs, outputs, inFP32).Run(valuesOf(inputs)...)) {
			requireClose(t, want, must(model.Run(valuesOf(inputs)...))[i], 1e-5)
		}
		_, err := model.Run(inputs[0].Value(), zeros(2, 1, 8), inputs[2].Value())
		require.ErrorContains(t, err, "at these lengths")
	}
}

func TestAVaryingModelTakesSamplesOfAnyLengthAndLoadsWithItsGraph(t *testing.T) {
	names := []string{"a table", "dense", "a causal mask", "dense"}
	x, out := layered(names, 2, 6)
	long, longOut := layered(names, 1, 11)
	samples := casting.WithSamples(0.2, []G.Value{long.Value()}, []G.Value{x.Value()})
	model, path := must(convertVarying(x, out, samples, casting.WithWeights(dtypes.Float8E4M3))), filepath.Join(t.TempDir(), "model")
	requireLikeItsGraph(t, model, long, longOut, 0.2, inFP32)
	require.NoError(t, model.Save(path))
	loaded := must(casting.LoadModel(path, G.Nodes{x}, G.Nodes{out}))
	require.Equal(t, runModel(t, model, long.Value()), runModel(t, loaded, long.Value()))
}

func TestBadSizesAreErrors(t *testing.T) {
	x, out := layered([]string{"dense"}, 1, 6)
	for cause, opt := range map[string]casting.Option{
		"needs an input": casting.WithVarying(nil, 0), "no axis 3": casting.WithVarying(x, 3), "no axis -1": casting.WithVarying(x, -1),
		"must have 2 to": casting.WithVarying(x, 0), "not among the inputs": casting.WithVarying(out, 1), "WithMaxLength": casting.WithMaxLength(0),
		"among the inputs too": casting.WithState(x, out), "its next value": casting.WithState(x, nil),
	} {
		_, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{out}, opt)
		require.ErrorContains(t, err, cause)
	}
	_, _, err := casting.Rewrite(x.Graph(), casting.WithVarying(x, 1))
	require.ErrorContains(t, err, "are for ConvertModel")
}

func TestVaryingSizesAreExported(t *testing.T) {
	export := func(t *testing.T, name string, x, out, other *G.Node) {
		var exact []G.Value
		for _, precision := range []string{"fp32", "fp16"} {
			model := must(convertVarying(x, out, exchange.Precisions[precision]...))
			got := must(model.Run(other.Value()))
			if exact == nil {
				exact = got
			}
			require.NoError(t, model.ExportONNX(exchange.Path(t, name+"."+precision+".onnx")))
			exchange.SaveValues(t, exchange.Path(t, name+"."+precision+".values"), map[string][]G.Value{"input": {other.Value()}, "output": got, "fp32": exact})
		}
	}
	eachVaryingLayer(t, func(t *testing.T, names []string, own []int, others [][]int) {
		for rows, otherRows := range map[int]int{1: 1, 2: 3} {
			x, out := layered(names, rows, own...)
			other, _ := layered(names, otherRows, others[0]...)
			export(t, fmt.Sprint("varying ", names[1], "-at-", rows), x, out, other)
		}
	})
	x, out := layered(nil, 2, 13)
	other, _ := layered(nil, 3, 9)
	export(t, "varying slices", x, slice(slice(out, nil, G.S(10, 13)), nil, G.S(1, 3)), other)
	x, out = uNet(8, 8)
	other, _ = uNet(12, 6)
	export(t, "varying unet", x, out, other)
}
