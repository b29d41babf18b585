//go:build !oldgorgonia

package casting_test

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/exchange"
	"github.com/ampgorgonia/amp/internal/seeded"
)

const mostTokens = 200

// decoder is two causal blocks. With a past it has caches.
type decoder struct {
	x, out             *G.Node
	rows, past, tokens int
	states             []casting.Option
}

func (d *decoder) cached(x *G.Node, name string) *G.Node {
	if d.past == 0 {
		return x
	}
	cache := G.NewTensor(x.Graph(), G.Float32, 3, G.WithShape(d.rows, d.past, width), G.WithName(name))
	all := must(G.Concat(1, cache, x))
	d.states = append(d.states, casting.WithState(cache, all))
	return all
}

func (d *decoder) mask(name string) *G.Node {
	return tabulated(d.x.Graph(), name+".mask", d.tokens, d.past+d.tokens, causal(d.past))
}

func (d *decoder) positions() tensor.Slice { return G.S(d.past, d.past+d.tokens) }

// decoderBlocks holds ways to attend, given the queries and all keys and values.
var decoderBlocks = map[string]func(d *decoder, q, k, v *G.Node, name string) *G.Node{
	"plain": func(d *decoder, q, k, v *G.Node, name string) *G.Node { return attend(q, k, v, d.mask(name)) },
	"a slice of a mask": func(d *decoder, q, k, v *G.Node, name string) *G.Node {
		table := tabulated(q.Graph(), name, mostTokens, mostTokens, func(i, j int) float64 { return causal(0)(i, j) + float64(j-i)/8 })
		return attend(q, k, v, slice(table, d.positions(), G.S(0, d.past+d.tokens)))
	},
	"positions for all keys": func(d *decoder, q, k, v *G.Node, name string) *G.Node {
		turns := must(G.ByIndices(fixed(q.Graph(), name, mostTokens, width), counting(q.Graph(), name+".positions", 0, d.past+d.tokens), 0))
		return attend(q, addToRows(k, turns), v, d.mask(name))
	},
	"positions for the queries": func(d *decoder, q, k, v *G.Node, name string) *G.Node {
		turns := must(G.ByIndices(fixed(q.Graph(), name, mostTokens, width), counting(q.Graph(), name+".positions", d.past, d.tokens), 0))
		return attend(addToRows(q, turns), k, v, d.mask(name))
	},
	"keys and values that are NaN at zero": func(d *decoder, q, k, v *G.Node, name string) *G.Node {
		unit := func(x *G.Node) *G.Node {
			norms := must(G.Sqrt(must(G.Sum(must(G.Square(x)), 2))))
			return must(G.BroadcastHadamardDiv(x, reshape(norms, d.rows, x.Shape()[1], 1), nil, []byte{2}))
		}
		return attend(q, unit(k), unit(v), d.mask(name))
	},
	"a softmax by hand": func(d *decoder, q, k, v *G.Node, name string) *G.Node {
		perQuery := func(x *G.Node) *G.Node { return reshape(x, d.rows, d.tokens, 1) }
		scores := must(G.Sub(addToRows(must(G.BatchedMatMul(q, must(G.Transpose(k, 0, 2, 1)))), d.mask(name)), G.NewConstant(float32(200))))
		powers := must(G.Exp(must(G.BroadcastSub(scores, perQuery(must(G.Max(scores, 2))), nil, []byte{2}))))
		return must(G.BroadcastHadamardDiv(must(G.BatchedMatMul(powers, v)), perQuery(must(G.Sum(powers, 2))), nil, []byte{2}))
	},
	"heads": func(d *decoder, q, k, v *G.Node, name string) *G.Node {
		split := func(x *G.Node) *G.Node {
			return reshape(must(G.Transpose(reshape(x, d.rows, x.Shape()[1], 2, 2), 0, 2, 1, 3)), 2*d.rows, x.Shape()[1], 2)
		}
		mixed := reshape(attend(split(q), split(k), split(v), d.mask(name)), d.rows, 2, d.tokens, 2)
		return reshape(must(G.Transpose(mixed, 0, 2, 1, 3)), d.rows, d.tokens, width)
	},
	"the first key too": func(d *decoder, q, k, v *G.Node, name string) *G.Node {
		return spread(attend(q, k, v, d.mask(name)), slice(k, nil, G.S(0)))
	},
}

func newDecoder(block string, rows, past, tokens int) *decoder {
	d := &decoder{x: wave(G.NewGraph(), "x", 1, rows, tokens, width), rows: rows, past: past, tokens: tokens}
	d.out = addToRows(d.x, slice(fixed(d.x.Graph(), "positions", mostTokens, width), d.positions()))
	for _, name := range []string{"a", "b"} {
		keys, values := d.cached(dense(d.out, name+".k"), name+".keys"), d.cached(dense(d.out, name+".v"), name+".values")
		d.out = must(G.Add(d.out, decoderBlocks[block](d, dense(d.out, name+".q"), keys, values, name)))
	}
	return d
}

func (d *decoder) convert(t require.TestingT, opts ...casting.Option) *casting.Model {
	if d.past > 0 {
		opts = append(slices.Concat(opts, d.states), casting.WithVarying(d.x, 1))
	}
	return converted(t, G.Nodes{d.x}, G.Nodes{d.out}, opts...)
}

// part returns some tokens of each sequence.
func part(value G.Value, first, count int) G.Value {
	var data []float32
	for row := range slices.Chunk(value.Data().([]float32), value.Shape()[1]*width) {
		data = append(data, row[first*width:][:count*width]...)
	}
	return tensor.New(tensor.WithShape(value.Shape()[0], count, width), tensor.WithBacking(data))
}

func TestACacheGivesWhatTheWholeSequenceDoes(t *testing.T) {
	for _, block := range slices.Sorted(maps.Keys(decoderBlocks)) {
		for _, rows := range [][2]int{{1, 1}, {1, 2}, {2, 3}} {
			t.Run(fmt.Sprint(block, rows), func(t *testing.T) {
				whole := newDecoder(block, rows[1], 0, mostTokens)
				want := must(whole.convert(t, inFP32).Run(whole.x.Value()))[0]
				for dt, tolerance := range map[tensor.Dtype]float64{G.Float32: 1e-4, dtypes.Float16: 1e-2} {
					state, first := reopened(t, newDecoder(block, rows[0], 5, 7).convert(t, casting.WithPrecision(dt))).NewState(), 0
					for _, count := range []int{1, 1, 7, 54, 1, 1, 1, 70, 63, 1} {
						got, err := state.Run(part(whole.x.Value(), first, count))
						require.NoError(t, err)
						requireClose(t, part(want, first, count), got[0], tolerance, "%v from token %d", dt, first)
						first += count
					}
				}
			})
		}
	}
}

// The file is newDecoder("heads", 2, 5, 7), converted in fp32.
func TestAStoredModelWithCachesKeepsOpening(t *testing.T) {
	whole := newDecoder("heads", 3, 0, 12)
	want, state := must(whole.convert(t, inFP32).Run(whole.x.Value()))[0], must(casting.Open("testdata/decoder-v3.safetensors")).NewState()
	for first := 0; first < 12; first += 4 {
		requireClose(t, part(want, first, 4), must(state.Run(part(whole.x.Value(), first, 4)))[0], 1e-5)
	}
}

func TestTokensShareTheirProgramsAndAHalfCache(t *testing.T) {
	model := newDecoder("heads", 1, 5, 7).convert(t)
	state := model.NewState()
	for range mostTokens {
		must(state.Run(zeros(1, 1, width)))
	}
	require.Equal(t, 5, casting.CompiledSizes(model))
	require.Equal(t, slices.Repeat([]tensor.Dtype{dtypes.BFloat16}, 4), casting.StateDtypes(model))
	require.Equal(t, []tensor.Dtype{G.Float32, dtypes.BFloat16}, casting.StateDtypes(newDecoder("positions for all keys", 1, 5, 7).convert(t))[:2])
	require.Len(t, model.Inputs(), 1)
	require.Len(t, model.Outputs(), 1)
}

func TestARunThatFailsLeavesTheState(t *testing.T) {
	model, whole := newDecoder("plain", 2, 5, 7).convert(t, inFP32, casting.WithMaxLength(20)), newDecoder("plain", 2, 0, 20)
	state := model.NewState()
	must(state.Run(part(whole.x.Value(), 0, 15)))
	for cause, value := range map[string]G.Value{"past the limit of 20": zeros(2, 6, width), "the same rows": zeros(3, 1, width), "only axis 0": zeros(2, 1, 3)} {
		_, err := state.Run(value)
		require.ErrorContains(t, err, cause)
	}
	want := must(model.Run(whole.x.Value()))[0]
	requireClose(t, part(want, 15, 5), must(state.Run(part(whole.x.Value(), 15, 5)))[0], 1e-5)

	state = newDecoder("plain", 1, 5, 7).convert(t).NewState()
	must(state.Run(zeros(1, mostTokens-1, width)))
	_, err := state.Run(zeros(1, 2, width))
	require.ErrorContains(t, err, "has room for 200 positions")
	_, err = new(casting.State).Run()
	require.ErrorContains(t, err, "NewState")
}

func TestAMeanOfACacheCountsOnlyWhatItHolds(t *testing.T) {
	d := &decoder{x: wave(G.NewGraph(), "x", 1, 2, 3, width), rows: 2, past: 5, tokens: 3}
	d.out = must(G.Mean(must(G.Exp(d.cached(d.x, "all"))), 1))
	state := d.convert(t).NewState()
	for runs := 1.0; runs < 70; runs++ {
		x := zeros(2, 1, width)
		x.Data().([]float32)[0] = float32(math.Log(runs))
		require.InDeltaSlice(t, []float64{(runs + 1) / 2, 1}, must(state.Run(x))[0].Data().([]float32)[:2], 1e-4)
	}
}

// accumulator adds to its state what bf16 would soon lose there.
func accumulator(rows int) (x, sum, next, out *G.Node) {
	g := G.NewGraph()
	identity := func(name string) *G.Node {
		return tabulated(g, name, width, width, func(i, j int) float64 { return math.Exp(causal(0)(i, j) + causal(0)(j, i)) })
	}
	x, sum = wave(g, "x", 1, rows, width), wave(g, "sum", 1, rows, width)
	next = must(G.Add(sum, must(G.Mul(x, identity("in")))))
	return x, sum, next, must(G.Mul(next, identity("out")))
}

func TestARecurrentStateStartsAtZeroAndKeepsItsDigits(t *testing.T) {
	for _, rows := range []int{1, 2} {
		x, sum, next, out := accumulator(rows)
		model := reopened(t, converted(t, G.Nodes{x}, G.Nodes{out}, casting.WithState(sum, next)))
		state, ones := model.NewState(), tensor.Ones(G.Float32, 3, width)
		for range 1023 {
			must(state.Run(ones))
		}
		require.Equal(t, slices.Repeat([]float32{1024}, 3*width), must(state.Run(ones))[0].Data())
		require.Equal(t, ones.Data(), must(model.Run(ones))[0].Data())
		path := filepath.Join(t.TempDir(), "model")
		require.NoError(t, model.Save(path))
		_, err := casting.LoadModel(path, G.Nodes{x}, G.Nodes{out})
		require.ErrorContains(t, err, "needs Open")
	}
}

func TestAProductThatCarriesAStateOnIsNotRounded(t *testing.T) {
	for _, bounded := range []bool{false, true} {
		x := wave(G.NewGraph(), "x", 1, 2, width)
		h := wave(x.Graph(), "h", 1, 2, width)
		decay := tabulated(x.Graph(), "decay", width, width, func(i, j int) float64 { return 0.9985 * math.Exp(causal(0)(i, j)+causal(0)(j, i)) })
		next := must(G.Add(must(G.Mul(h, decay)), x))
		if bounded {
			next = must(G.Tanh(next))
		}
		model := converted(t, G.Nodes{x}, G.Nodes{next}, casting.WithState(h, next))
		if bounded {
			require.Equal(t, 2*width*width, model.WeightBytes())
			continue
		}
		state, got := model.NewState(), G.Value(nil)
		for range 300 {
			got = must(state.Run(tensor.Ones(G.Float32, 2, width)))[0]
		}
		require.InEpsilon(t, (1-math.Pow(0.9985, 300))/0.0015, got.Data().([]float32)[0], 1e-4)
	}
}

func TestSamplesAreTheStepsOfOneSequence(t *testing.T) {
	x, sum, next, out := accumulator(2)
	steps := slices.Repeat([][]G.Value{{tensor.New(tensor.WithShape(2, width), tensor.WithBacking(slices.Repeat([]float32{1000}, 2*width)))}}, 80)
	_, report, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{out}, casting.WithState(sum, next), casting.WithPrecision(dtypes.Float16), casting.WithSamples(0.01, steps...))
	require.NoError(t, err)
	require.Len(t, report.Kept, 1, "the sum leaves fp16's range at step 66")
	require.Same(t, out, report.Kept[0].Node)
}

func TestStatesThatCannotBeCarriedAreRefused(t *testing.T) {
	d := newDecoder("plain", 1, 5, 7)
	_, _, err := casting.ConvertModel(G.Nodes{d.x}, G.Nodes{d.out}, d.states...)
	require.ErrorContains(t, err, "must vary, by WithVarying")
	short := newDecoder("plain", 1, 2, 7)
	_, _, err = casting.ConvertModel(G.Nodes{short.x}, G.Nodes{short.out}, append(short.states, casting.WithVarying(short.x, 1))...)
	require.ErrorContains(t, err, "must have 3 to")
	x, cache := d.x, wave(d.x.Graph(), "cache", 1, 1, 5, width)
	all := must(G.Concat(1, cache, x))
	for cause, nodes := range map[string][2]*G.Node{
		"a Concat of it": {must(G.Concat(1, x, cache)), all}, "only its Concat may": {all, spread(all, must(G.Sum(cache, 1)))},
	} {
		_, _, err := casting.ConvertModel(G.Nodes{x}, nodes[1:], casting.WithVarying(x, 1), casting.WithState(cache, nodes[0]))
		require.ErrorContains(t, err, cause)
	}
}

func TestPositionsThatAddThePastInGoAreRefused(t *testing.T) {
	for _, first := range []any{5, 7} {
		d := newDecoder("plain", 1, 5, 9)
		positions := must(G.Add(counting(d.x.Graph(), "counting", 0, d.tokens), G.NewConstant(first)))
		out := addToRows(d.out, must(G.ByIndices(fixed(d.x.Graph(), "table", mostTokens, width), positions, 0)))
		_, _, err := casting.ConvertModel(G.Nodes{d.x}, G.Nodes{out}, append(d.states, casting.WithVarying(d.x, 1))...)
		require.ErrorContains(t, err, "a constant that may be a length")
	}
}

func TestGoroutinesWithTheirOwnStatesAreRightAndLeaveTheMemoryFlat(t *testing.T) {
	const goroutines = 16
	requests := seeded.Size(4_000, 10_000)
	model, whole := newDecoder("heads", 1, 5, 7).convert(t, inFP32), newDecoder("heads", 1, 0, mostTokens)
	want := must(whole.convert(t, inFP32).Run(whole.x.Value()))[0]
	heapAfter := func(seed uint64) uint64 {
		var all sync.WaitGroup
		for i := range goroutines {
			all.Add(1)
			go func() {
				defer all.Done()
				random, state, first := rand.New(rand.NewPCG(seed, uint64(i))), model.NewState(), 0
				for range (requests/2 + goroutines - 1) / goroutines {
					count := 1 + random.IntN(40)*random.IntN(2)
					if first+count > mostTokens {
						state, first = model.NewState(), 0
					}
					got, err := state.Run(part(whole.x.Value(), first, count))
					if !assert.NoError(t, err) || !assert.InDeltaSlice(t, part(want, first, count).Data(), got[0].Data(), 1e-3) {
						return
					}
					first += count
				}
			}()
		}
		all.Wait()
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	half := heapAfter(1)
	require.Less(t, heapAfter(2), half+4<<20)
}

func TestStatesAreExported(t *testing.T) {
	whole := newDecoder("heads", 3, 0, 9)
	x, sum, next, out := accumulator(2)
	for precision, opts := range exchange.Precisions {
		for name, model := range map[string]*casting.Model{
			"cache":            newDecoder("heads", 2, 5, 7).convert(t, opts...),
			"cache of one row": newDecoder("heads", 1, 5, 7).convert(t, opts...),
			"sum":              converted(t, G.Nodes{x}, G.Nodes{out}, append(opts, casting.WithState(sum, next))...),
		} {
			inputs := []G.Value{x.Value(), x.Value(), x.Value()}
			if name != "sum" {
				inputs = []G.Value{part(whole.x.Value(), 0, 4), part(whole.x.Value(), 4, 1), part(whole.x.Value(), 5, 4)}
			}
			state, outputs := model.NewState(), []G.Value{}
			for _, input := range inputs {
				outputs = append(outputs, must(state.Run(input))...)
			}
			require.NoError(t, model.ExportONNX(exchange.Path(t, name+"."+precision+".stateful")))
			exchange.SaveValues(t, exchange.Path(t, name+"."+precision+".values"), map[string][]G.Value{"input": inputs, "output": outputs})
		}
	}
}
