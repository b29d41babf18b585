package differential

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cuda"
	"github.com/ampgorgonia/amp/scaler"
)

var (
	graphsFlag = flag.Int("graphs", 0, "the number of random graphs, in place of the usual sample")
	withGPU    = flag.Bool("gpu", false, "run the wrapper on GPU 0")
	firstSeed  = flag.Uint64("first", 0, "the seed of the first graph")
)

const smallGraphs, fullGraphs = 60, 300

// graphs is the number of random graphs.
func graphs() int { return cmp.Or(*graphsFlag, seeded.Size(smallGraphs, fullGraphs)) }

// seeds returns those of n random graphs. Each seed of a run has a range of its own.
func seeds(n int) []uint64 {
	first := *firstSeed + (seeded.Seed()-seeded.DefaultSeed)<<32
	all := make([]uint64, n)
	for i := range all {
		all[i] = first + uint64(i)
	}
	return all
}

// A result may be off by slack times the most that the reference moves, in trials runs, when each
// argument and result of each op gets a random error of one rounding.
const slack, trials = 3, 8

// differenceError is that of a finite difference, and gradientFloor the size below which a
// gradient counts as rounded like one of that size.
const differenceError, gradientFloor = 2e-8, 1e-3

var precisions = []struct {
	dtype tensor.Dtype
	// rounding is the relative error of one op. That of fp32 allows for its sums and functions,
	// and that of float64 for the nodes that are declared float32.
	rounding float64
}{{tensor.Float32, 0x1p-22}, {dtypes.BFloat16, 0x1p-8}, {dtypes.Float16, 0x1p-11}, {tensor.Float64, 0x1p-24}}

func TestMain(m *testing.M) {
	// The reference makes garbage fast and keeps little, so by default collecting takes much of the time.
	debug.SetGCPercent(2000)
	debug.SetMemoryLimit(1 << 30)
	m.Run()
}

func numbers(t *testing.T, v G.Value) []float64 {
	switch v := v.(type) {
	case *G.F32:
		return []float64{float64(*v)}
	case *G.F64:
		return []float64{float64(*v)}
	}
	wide, err := dtypes.Convert(v.(tensor.Tensor), tensor.Float64)
	require.NoError(t, err)
	return wide.Float64s()
}

// model is a graph with its cost, and the gradients that gorgonia could build.
type model struct {
	*graph
	cost   *term
	params []*term
}

func build(seed uint64, names func(g *graph) []string) *model {
	for differentiate := true; ; differentiate = false {
		m := &model{graph: newGraph(seed)}
		for _, name := range names(m.graph) {
			ops[name](m.graph)
		}
		if m.cost, m.params = m.finish(); !differentiate || m.cost == nil {
			m.params = nil
			return m
		}
		var nodes G.Nodes
		for _, p := range m.params {
			nodes = append(nodes, p.node)
		}
		if attempt(func() (*G.Node, error) { _, err := G.Grad(m.cost.node, nodes...); return m.cost.node, err }) != nil {
			return m
		}
	}
}

// direction is a way to move one parameter.
type direction struct {
	array
	param int
}

// directions returns two for each parameter. A random one sees an error in any element, but the slope
// along it may be smaller than its bound. Along the gradient the slope is steepest, so no gradient
// that is too short passes there. That only has to be roughly the gradient, so it is the one under test.
func (m *model) directions(t *testing.T, grads []G.Value) (all []direction) {
	for i, p := range m.params {
		steepest := array{p.value.shape, numbers(t, grads[i])}
		largest := max(steepest.largest(), 1e-30)
		all = append(all,
			direction{generate(p.value.shape, func([]int) float64 { return m.NormFloat64() }), i},
			direction{steepest.apply(func(x float64) float64 { return x / largest }), i})
	}
	return all
}

// measure returns the reference's values, then its slope along each direction, and the margins.
func (m *model) measure(noise float64, trial uint64, directions []direction) (results []array, margins []float64) {
	run := func(nudges map[*term]array) []array {
		e := &evaluation{noise: noise, rng: rand.New(rand.NewPCG(trial, 1))}
		values := m.evaluate(e, nudges)
		if nudges == nil {
			margins = e.margins
		}
		return values
	}
	results = run(nil)
	for _, d := range directions {
		const h = 1e-6
		cost := func(step float64) float64 {
			return run(map[*term]array{m.params[d.param]: d.apply(func(x float64) float64 { return x * step })})[m.cost.id].data[0]
		}
		results = append(results, array{nil, []float64{(cost(h) - cost(-h)) / (2 * h)}})
	}
	return results, margins
}

// runner computes a model's terms, and the gradients of its parameters, or returns nil if it cannot.
type runner func(t *testing.T, m *model, dt tensor.Dtype, shown []*term) (values, grads []G.Value)

func wrapped(t *testing.T, m *model, dt tensor.Dtype, shown []*term) (values, grads []G.Value) {
	var nodes G.Nodes
	for _, s := range shown {
		nodes = append(nodes, s.node)
	}
	opts := []ampgorgonia.Option{ampgorgonia.WithPrecision(dt), ampgorgonia.WithPublished(nodes...)}
	if dt == dtypes.Float16 {
		opts = append(opts, ampgorgonia.WithScaler(must(scaler.Fixed(16))))
	}
	if *withGPU {
		opts = append(opts, ampgorgonia.WithDevice(cuda.GPU(0)))
	}
	vm, err := ampgorgonia.Wrap(m.g, G.NewVanillaSolver(G.WithLearnRate(0)), opts...)
	require.NoError(t, err, m.text)
	require.NoError(t, vm.RunAll(), m.text)
	require.NoError(t, vm.Close())
	for _, n := range nodes {
		require.Equal(t, m.dtype, n.Value().Dtype())
		values = append(values, n.Value())
	}
	for _, p := range m.params {
		grad := must(p.node.Grad())
		grads = append(grads, must(G.CloneValue(grad)))
		G.ZeroValue(grad)
	}
	return values, grads
}

// tally counts the comparisons that were made, by precision.
type tally struct {
	values, gradients [4]int
	// widths holds, for each gradient that is not 0, the least ratio of a bound to its slope.
	widths [4][]float64
	// used is the largest share of a bound that any result was off by.
	used [4]float64
}

// bounds returns how far each result may be off, or nil if rounding may rightly take the other side of a kink.
func (m *model) bounds(rounding float64, directions []direction, want []array, margins []float64) []float64 {
	bounds := make([]float64, len(want))
	for trial := range uint64(trials) {
		blurred, moved := m.measure(rounding, trial, directions)
		for i := range want {
			bounds[i] = max(bounds[i], slack*combine(want[i], blurred[i], difference).largest())
		}
		for i, margin := range margins {
			if !(math.Abs(margin) > 3*math.Abs(margin-moved[i])) {
				return nil
			}
		}
	}
	return bounds
}

func (c *tally) check(t *testing.T, seed uint64, m *model, runners ...runner) {
	if m.cost == nil {
		return
	}
	shown := slices.DeleteFunc(slices.Clone(m.terms), func(s *term) bool { return s.twin == nil || s.hidden || s != m.cost && m.IntN(3) > 0 })
	values, grads := runners[0](t, m, precisions[0].dtype, shown)
	if values == nil {
		return
	}
	directions := m.directions(t, grads)
	want, margins := m.measure(0, 0, directions)
	for index, precision := range precisions {
		bounds := m.bounds(precision.rounding, directions, want, margins)
		if bounds == nil {
			continue
		}
		for _, run := range runners {
			values, grads := run(t, m, precision.dtype, shown)
			if values == nil {
				continue
			}
			compare := func(what string, i int, got []float64, bound float64) {
				off := combine(want[i], array{nil, got}, difference).largest()
				if len(got) != len(want[i].data) || !(off <= bound) {
					t.Errorf("seed %d in %v: %s is off by %g, past %g\n got %v\nwant %v\n%s", seed, precision.dtype, what, off, bound, got, want[i].data, m.text)
				}
				c.used[index] = max(c.used[index], off/bound)
			}
			for i, s := range shown {
				compare(fmt.Sprint("term ", s.id), s.id, numbers(t, values[i]), bounds[s.id]+precision.rounding*(want[s.id].largest()+1e-3))
			}
			widths := slices.Repeat([]float64{math.Inf(1)}, len(m.params))
			for i, d := range directions {
				terms, at := combine(d.array, array{nil, numbers(t, grads[d.param])}, func(x, y float64) float64 { return x * y }), len(m.terms)+i
				// The floor allows for the rounding of the gradient itself, and for the finite difference.
				bound := bounds[at] + precision.rounding*(2*terms.largest()+gradientFloor) + differenceError
				compare(fmt.Sprint("the gradient of ", m.params[d.param].id), at, []float64{sum(terms.data)}, bound)
				if slope := math.Abs(want[at].data[0]); slope > differenceError {
					widths[d.param] = min(widths[d.param], bound/slope)
				}
			}
			for _, in := range m.inputs {
				require.Equal(t, in.value.data, numbers(t, in.node.Value()), "an input has changed")
			}
			c.values[index]++
			c.gradients[index] += min(1, len(m.params))
			c.widths[index] = append(c.widths[index], slices.DeleteFunc(widths, func(w float64) bool { return math.IsInf(w, 1) })...)
		}
	}
}

// report logs the tally, and returns the share of the bf16 checks that a gradient of 0 would pass.
func (c *tally) report(t *testing.T) float64 {
	var blind [4]float64
	for i, precision := range precisions {
		widths := slices.Sorted(slices.Values(c.widths[i]))
		if len(widths) == 0 {
			continue
		}
		narrow, _ := slices.BinarySearch(widths, 1)
		blind[i] = 1 - float64(narrow)/float64(len(widths))
		t.Logf("%v: values of %d graphs, gradients of %d; of %d gradients the median bound is %.2g%%, and 0 would pass %.2f%%; results use up to %.0f%% of a bound",
			precision.dtype, c.values[i], c.gradients[i], len(widths), 100*widths[len(widths)/2], 100*blind[i], 100*c.used[i])
	}
	return blind[1]
}

func eachMode(t *testing.T, test func(t *testing.T)) {
	for _, mode := range []string{"verify,generate", "verify,nofusion"} {
		t.Run(mode, func(t *testing.T) {
			t.Setenv("AMP_DEBUG", mode)
			test(t)
		})
	}
}

// G.Grad refuses these ops, before the wrapper sees the graph.
var noGradient = []string{"Sign", "Ceil", "Floor", "Lt", "Lte", "Gt", "Gte", "Eq", "Ne", "GlobalAveragePool2D"}

func TestEveryOp(t *testing.T) {
	t.Setenv("AMP_DEBUG", "verify,generate")
	// An op is left once so many graphs are checked in every precision.
	enough := seeded.Size(8, math.MaxInt)
	if *withGPU { // which compiles each graph's kernels
		enough = 1 + graphs()/100
	} else if *graphsFlag > 0 {
		enough = math.MaxInt
	}
	for _, name := range slices.Sorted(maps.Keys(ops)) {
		t.Run(name, func(t *testing.T) {
			var c tally
			for _, seed := range seeds(max(40, graphs()/20)) {
				hasGradient := c.gradients[0] > 0 || slices.Contains(noGradient, name)
				if hasGradient && slices.Min(c.values[:]) >= enough {
					break
				}
				c.check(t, seed, build(seed, func(*graph) []string { return []string{name} }), wrapped)
			}
			require.Positive(t, slices.Min(c.values[:]))
			require.True(t, c.gradients[0] > 0 || slices.Contains(noGradient, name), "no gradient was checked")
		})
	}
}

func randomOps(g *graph) (names []string) {
	all := slices.Sorted(maps.Keys(ops))
	for range 2 + g.IntN(10) {
		// Products and views are where precision and layout matter, so they come more often.
		name := pick(g, pick(g, all...), pick(g, all...), pick(g, "Mul", "Mul", "Conv2d", "BatchedMatMul", "Add", "Tanh", "Transpose", "Reshape", "Slice"))
		if !slices.Contains(noGradient, name) || g.IntN(4) == 0 {
			names = append(names, name)
		}
	}
	return names
}

// enoughGraphs can tell whether under 1% of the checks are blind. Those come several to a graph, so in
// 300 graphs their share varies between 0.4 and 1.2%.
const enoughGraphs = 900

func checkRandomGraphs(t *testing.T, n int, run runner) {
	var c tally
	for _, seed := range seeds(n) {
		c.check(t, seed, build(seed, randomOps), run)
	}
	require.Greater(t, slices.Min(c.gradients[:len(precisions)]), n/4)
	blind := c.report(t)
	if n >= enoughGraphs {
		require.Less(t, blind, 0.01)
	}
}

func TestRandomGraphs(t *testing.T) {
	n := graphs()
	if testing.Short() {
		n /= 6
	}
	eachMode(t, func(t *testing.T) { checkRandomGraphs(t, n, wrapped) })
}

func TestAGradientOfZeroWouldFail(t *testing.T) {
	if testing.Short() || *withGPU {
		t.Skip("the bounds are the same on every release and device")
	}
	seeded.SkipUnlessFull(t, "a small sample cannot tell")
	all := precisions
	defer func() { precisions = all }()
	precisions = all[:2] // bf16 has the widest bounds
	checkRandomGraphs(t, enoughGraphs, wrapped)
}
