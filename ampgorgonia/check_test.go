package ampgorgonia_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// These tests are about graphs with large products, where only a check can tell that a result is wrong.

// layer is a linear fit whose columns of weights sum to zero, so that an offset of the features cancels.
type layer struct {
	*net
	rows, in, out int
}

func newLayer(t *testing.T, dt tensor.Dtype, offset float64, rows, in, out int, middle func(*G.Node) *G.Node) *layer {
	l := &layer{&net{g: G.NewGraph()}, rows, in, out}
	rng := rand.New(rand.NewPCG(7, 8))
	weights := normals(rng, in*out, 0, 0.1)
	for i := range len(weights) / 2 {
		weights[len(weights)/2+i] = -weights[i]
	}
	l.params = G.Nodes{named(l.g, "w", dense(dt, weights, in, out))}
	l.x = named(l.g, "x", l.batch(dt, offset))
	l.logits = must(G.Mul(l.x, l.params[0]))
	if middle != nil {
		l.logits = middle(l.logits)
	}
	l.cost = must(G.Mean(must(G.Square(must(G.Sub(l.logits, named(l.g, "y", dense(dt, normals(rng, rows*out, 0, 1), rows, out))))))))
	differentiate(t, l.cost, l.params...)
	return l
}

func smallestLargeLayer(t *testing.T, dt tensor.Dtype, offset float64) *layer {
	return newLayer(t, dt, offset, 256, 128, 32, nil)
}

func (l *layer) batch(dt tensor.Dtype, offset float64) *tensor.Dense {
	return dense(dt, normals(rand.New(rand.NewPCG(9, 10)), l.rows*l.in, offset, 1), l.rows, l.in)
}

// results is the output, the cost and the gradient.
func (l *layer) results(t *testing.T) [][]float64 {
	return [][]float64{values(l.logits), values(l.cost), gradient(t, l.params[0])}
}

func (l *layer) onStock(t *testing.T) [][]float64 {
	var output G.Value
	G.Read(l.logits, &output)
	run(t, G.NewTapeMachine(l.g, G.BindDualValues(l.params...)))
	return [][]float64{numbers(output), values(l.cost), gradient(t, l.params[0])}
}

func requireNear(t *testing.T, want, got [][]float64, share float64) {
	t.Helper()
	for i := range want {
		require.LessOrEqual(t, floats.Distance(want[i], got[i], 2), share*floats.Norm(want[i], 2), "result %d", i)
	}
}

func moved(t *testing.T, vm *ampgorgonia.Machine) G.Nodes {
	plan, err := vm.Explain()
	require.NoError(t, err)
	return plan.Moved
}

// comparisons returns an option, and a function that lists the runs that were compared.
func comparisons() (ampgorgonia.Option, func() []int) {
	var log bytes.Buffer
	return ampgorgonia.WithHealing(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))), func() (runs []int) {
		for _, after := range strings.Split(log.String(), " run=")[1:] {
			var number int
			_, _ = fmt.Sscan(after, &number)
			runs = append(runs, number)
		}
		return runs
	}
}

func TestALargeLayerOnFeaturesWithAnOffset(t *testing.T) {
	for dt, c := range map[tensor.Dtype]struct {
		offset float64
		to     string
	}{tensor.Float32: {2000, "fp32"}, tensor.Float64: {1.7e9, "float64"}} {
		log := warnings(t)
		want := newLayer(t, dt, c.offset, 2048, 256, 128, nil).onStock(t)
		l := newLayer(t, dt, c.offset, 2048, 256, 128, nil)
		vm := ampgorgonia.NewTapeMachine(l.g, G.BindDualValues(l.params...))
		run(t, vm)
		requireNear(t, want, l.results(t), 0.01)
		run(t, vm)
		require.Equal(t, 1, strings.Count(log.String(), "\n"), log.String())
		require.Contains(t, log.String(), "moved nodes to "+c.to)
		require.Contains(t, log.String(), `matmul with \"w\"`)
		require.Equal(t, G.Nodes{l.logits}, moved(t, vm))
	}
}

func TestAValueIsJudgedByHowItVaries(t *testing.T) {
	warnings(t)
	g, rng := G.NewGraph(), rand.New(rand.NewPCG(1, 1))
	features, weights := normals(rng, 512*64, 0, 1), normals(rng, 64*32, 0, 6)
	for row := range 512 {
		features[row*64] = 1
	}
	for col := range 32 {
		weights[col] = 450_000 + 1000*float64(col)
	}
	prices := must(G.Mul(input(g, features, 512, 64), input(g, weights, 64, 32)))
	want := evaluate(t, prices, fp32)
	require.Less(t, floats.Distance(want, evaluate(t, prices), 2), 0.01*floats.Norm(want, 2), "by its size the error is small")
	require.InDeltaSlice(t, want, oneLine(t, prices), 1)
}

func TestTheToleranceDecides(t *testing.T) {
	warnings(t)
	want := smallestLargeLayer(t, tensor.Float64, 0).onStock(t)
	for _, tolerance := range []float64{0.05, 1e-4, 1e-10, 0} {
		for _, policy := range [][]ampgorgonia.Option{nil, {bf16}, {fp16}, {fp32}} {
			l := smallestLargeLayer(t, tensor.Float64, 0)
			vm := byDefault(t, l.g, adam(), append(policy, ampgorgonia.WithTolerance(tolerance))...)
			run(t, vm)
			requireNear(t, want, l.results(t), max(tolerance, 1e-13))
			if tolerance == 0.05 {
				require.Empty(t, moved(t, vm))
			}
		}
	}
	for _, bad := range []float64{-1, math.NaN(), math.Inf(1)} {
		_, err := ampgorgonia.Wrap(smallestLargeLayer(t, tensor.Float32, 0).g, nil, ampgorgonia.WithTolerance(bad))
		require.ErrorContains(t, err, "the tolerance is")
	}
}

func TestTheFixedPolicyIsNotCompared(t *testing.T) {
	l := smallestLargeLayer(t, tensor.Float32, 2000)
	option, compared := comparisons()
	vm := wrap(t, l.g, adam(), option)
	run(t, vm)
	require.Empty(t, compared())
	require.Empty(t, moved(t, vm))
}

func TestChecksGetRarerWhateverMachineRuns(t *testing.T) {
	l, solver := smallestLargeLayer(t, tensor.Float32, 0), G.NewVanillaSolver(G.WithLearnRate(0))
	option, compared := comparisons()
	for range 23 {
		vm := byDefault(t, l.g, solver, option)
		l.train(t, vm, vm, 100)
		require.NoError(t, vm.Close())
	}
	require.Equal(t, []int{1, 17, 273, 1273, 2273}, compared())
}

func TestAnInputThatGrowsBringsACheck(t *testing.T) {
	warnings(t)
	l := smallestLargeLayer(t, tensor.Float32, 0)
	vm := byDefault(t, l.g, G.NewVanillaSolver(G.WithLearnRate(0)))
	l.train(t, vm, vm, 3)
	require.Empty(t, moved(t, vm))
	require.NoError(t, G.Let(l.x, l.batch(tensor.Float32, 2000)))
	run(t, vm)
	requireNear(t, smallestLargeLayer(t, tensor.Float32, 2000).onStock(t), l.results(t), 0.01)
}

func TestWeightsOfZeroDoNotPassForACheck(t *testing.T) {
	warnings(t)
	l := smallestLargeLayer(t, tensor.Float32, 2000)
	weights := l.params[0].Value().Data().([]float32)
	later := append([]float32{}, weights...)
	clear(weights)
	vm := byDefault(t, l.g, G.NewVanillaSolver(G.WithLearnRate(0)))
	l.train(t, vm, vm, 1)
	copy(weights, later)
	run(t, vm)
	requireNear(t, smallestLargeLayer(t, tensor.Float32, 2000).onStock(t), l.results(t), 0.01)
}

func TestAFitThatHasNearlyConverged(t *testing.T) {
	const rows, in, out, noise = 512, 64, 32, 1e-4
	warnings(t)
	n, rng := &net{g: G.NewGraph()}, rand.New(rand.NewPCG(11, 12))
	x, exact := dense(tensor.Float64, normals(rng, rows*in, 0, 1), rows, in), dense(tensor.Float64, normals(rng, in*out, 0, 1), in, out)
	y, err := x.MatMul(exact)
	require.NoError(t, err)
	floats.Add(y.Float64s(), normals(rng, rows*out, 0, noise))
	n.params = G.Nodes{wide(n.g, "w", normals(rng, in*out, 0, 0.1), in, out)}
	n.cost = must(G.Mean(must(G.Square(must(G.Sub(must(G.Mul(named(n.g, "x", x), n.params[0])), named(n.g, "y", y)))))))
	differentiate(t, n.cost, n.params...)
	vm := ampgorgonia.NewTapeMachine(n.g, G.BindDualValues(n.params...))
	n.train(t, vm, fused(G.NewVanillaSolver(G.WithLearnRate(4))), 10)
	require.Empty(t, moved(t, vm), "half precision serves until the fit is close")
	costs := n.train(t, vm, fused(G.NewVanillaSolver(G.WithLearnRate(4))), 190)
	require.InEpsilon(t, noise*math.Sqrt(1-float64(in)/rows), math.Sqrt(costs[189]), 0.05)
}

// overflowing is Exp(h) / Sum(Exp(h)) between two large products. Past 88 the sum is Inf in fp32, and the result 0.
func overflowing(t *testing.T) (n *net, heat func()) {
	n, rng := &net{g: G.NewGraph()}, rand.New(rand.NewPCG(13, 14))
	shift := wide(n.g, "shift", []float64{0}, 1, 1)
	n.params = G.Nodes{wide(n.g, "w1", normals(rng, 128*64, 0, 0.01), 128, 64), wide(n.g, "w2", normals(rng, 64*64, 0, 10), 64, 64)}
	h := must(G.Mul(wide(n.g, "x", normals(rng, 256*128, 0, 1), 256, 128), n.params[0]))
	powers := must(G.Exp(must(G.BroadcastAdd(h, must(G.Mul(shift, G.NewConstant(87.0))), nil, []byte{0, 1}))))
	n.hidden = must(G.BroadcastHadamardDiv(powers, must(G.Reshape(must(G.Sum(powers, 1)), tensor.Shape{256, 1})), nil, []byte{1}))
	n.logits = must(G.Mul(n.hidden, n.params[1]))
	n.cost = must(G.Mean(must(G.Square(n.logits))))
	differentiate(t, n.cost, n.params...)
	return n, func() { shift.Value().Data().([]float64)[0] = 1 }
}

func TestAnInfThatEndsFiniteBringsACheckAtOnce(t *testing.T) {
	warnings(t)
	n, heat := overflowing(t)
	vm := byDefault(t, n.g, G.NewVanillaSolver(), ampgorgonia.WithTolerance(0.5))
	run(t, vm)
	want := [][]float64{values(n.cost), gradient(t, n.params[1])}
	floats.Scale(2, want[1])
	require.Empty(t, moved(t, vm))
	heat()
	run(t, vm)
	requireNear(t, want, [][]float64{values(n.cost), gradient(t, n.params[1])}, 0.02)
	require.NotEmpty(t, moved(t, vm))
}

func TestAnInfThatIsMeantBringsOneCheck(t *testing.T) {
	l := newLayer(t, tensor.Float32, 0, 256, 128, 32, func(h *G.Node) *G.Node {
		mask := must(G.Log(input(h.Graph(), append(make([]float64, 1), normals(rand.New(rand.NewPCG(1, 1)), 256*32-1, 1, 0)...), 256, 32)))
		return must(G.Sigmoid(must(G.Add(h, mask))))
	})
	option, compared := comparisons()
	vm := byDefault(t, l.g, adam(), option, ampgorgonia.WithPublished(l.cost))
	l.train(t, vm, vm, 10)
	require.Equal(t, []int{1}, compared())
	require.Empty(t, moved(t, vm))
}

func TestACheckAddsEachGradientOnce(t *testing.T) {
	warnings(t)
	want := smallestLargeLayer(t, tensor.Float32, 2000).onStock(t)[2]
	l := smallestLargeLayer(t, tensor.Float32, 0)
	vm := byDefault(t, l.g, adam())
	run(t, vm)
	require.NoError(t, G.Let(l.x, l.batch(tensor.Float32, 2000)))
	earlier := gradient(t, l.params[0])
	floats.Scale(1e6, earlier) // so that it shows beside the next
	grad, err := l.params[0].Grad()
	require.NoError(t, err)
	copy(grad.Data().([]float32), dense(tensor.Float32, earlier, len(earlier)).Float32s())
	run(t, vm)
	floats.Add(want, earlier)
	requireNear(t, [][]float64{want}, [][]float64{gradient(t, l.params[0])}, 0.01)
}

func TestACheckChangesNoBit(t *testing.T) {
	train := func(opts ...ampgorgonia.Option) ([]float64, int) {
		calls := 0
		l := newLayer(t, tensor.Float32, 0, 256, 128, 32, func(h *G.Node) *G.Node {
			return must(G.ApplyOp(counted{doubling, &calls}, must(G.Dropout(h, 0.5))))
		})
		vm := byDefault(t, l.g, adam(), opts...)
		costs := l.train(t, vm, vm, 20)
		require.Empty(t, moved(t, vm))
		return append(costs, values(l.params...)...), calls
	}
	want, wantCalls := train(bf16)
	got, calls := train()
	require.Equal(t, want, got)
	require.Equal(t, wantCalls, calls, "a custom op may have state")
}

// counted counts the calls of an op.
type counted struct {
	G.SDOp
	calls *int
}

func (c counted) Do(args ...G.Value) (G.Value, error) {
	*c.calls++
	return c.SDOp.Do(args...)
}

func TestAnErrorBeforeACustomOpIsSeen(t *testing.T) {
	warnings(t)
	build := func() *layer {
		return newLayer(t, tensor.Float32, 2000, 256, 128, 32, func(h *G.Node) *G.Node { return must(G.ApplyOp(doubling, h)) })
	}
	l, exact := build(), build()
	run(t, byDefault(t, l.g, adam(), ampgorgonia.WithPublished(l.logits, l.cost)))
	run(t, wrap(t, exact.g, adam(), fp32))
	requireNear(t, exact.results(t), l.results(t), 1e-6)
}

func TestResumingKeepsMovesAndTheirTimes(t *testing.T) {
	warnings(t)
	for _, saveAfter := range []int{2, 5, 17} {
		// The features get their offset after step 3, too small a one for a check at once.
		train := func(l *layer, vm *ampgorgonia.Machine, from, to int) (costs []float64) {
			for step := from; step < to; step++ {
				batch := l.batch(tensor.Float32, 0)
				if step >= 3 {
					batch = dense(tensor.Float32, normals(rand.New(rand.NewPCG(1, 1)), l.rows*l.in, 4, 0.01), l.rows, l.in)
				}
				require.NoError(t, G.Let(l.x, batch))
				costs = append(costs, l.train(t, vm, vm, 1)...)
			}
			return append(costs, values(l.params...)...)
		}
		open := func() (*layer, *ampgorgonia.Machine) {
			l := smallestLargeLayer(t, tensor.Float32, 0)
			return l, byDefault(t, l.g, G.NewAdamSolver(G.WithLearnRate(1e-7)))
		}
		l, vm := open()
		path := temporary(t)
		train(l, vm, 0, saveAfter)
		require.NoError(t, vm.SaveCheckpoint(path))
		want := train(l, vm, saveAfter, 22)
		require.NotEmpty(t, moved(t, vm))

		l, vm = open()
		require.NoError(t, vm.LoadCheckpoint(path))
		require.Equal(t, saveAfter >= 17, len(moved(t, vm)) > 0)
		require.Equal(t, want, train(l, vm, saveAfter, 22))
	}
}

func TestAnAccuracyIsNoCauseToMove(t *testing.T) {
	l := newLayer(t, tensor.Float32, 0, 256, 128, 32, nil)
	above := must(G.Gt(l.logits, constant(0), true))
	share := must(G.Mean(above))
	vm := byDefault(t, l.g, adam(), ampgorgonia.WithPublished(above, share))
	run(t, vm)
	require.Empty(t, moved(t, vm))
	require.InDelta(t, stat.Mean(values(above), nil), values(share)[0], 1e-6)
}

// closeFit sets the targets to what the layer gives in float64, with a little noise.
func (l *layer) closeFit(t *testing.T, factor float64) {
	var product mat.Dense
	product.Mul(mat.NewDense(l.rows, l.in, values(l.x)), mat.NewDense(l.in, l.out, values(l.params[0])))
	targets := normals(rand.New(rand.NewPCG(3, 4)), l.rows*l.out, 0, 1e-4)
	floats.AddScaled(targets, factor, product.RawMatrix().Data)
	require.NoError(t, G.Let(l.g.ByName("y")[0], dense(l.x.Dtype(), targets, l.rows, l.out)))
}

func TestACloseFitIsSeenThroughACustomOp(t *testing.T) {
	warnings(t)
	for _, op := range []G.Op{doubling, counted{doubling, new(int)}} {
		l := newLayer(t, tensor.Float64, 0, 256, 128, 32, func(h *G.Node) *G.Node { return must(G.ApplyOp(op, h)) })
		l.closeFit(t, 2)
		run(t, ampgorgonia.NewTapeMachine(l.g, G.BindDualValues(l.params...)))
		require.InEpsilon(t, 1e-8, values(l.cost)[0], 0.1, "the square of the noise")
	}
}

func TestACustomOpThatMagnifiesAnErrorIsSeen(t *testing.T) {
	warnings(t)
	ripple := &custom{"ripple", func(x *tensor.Dense) (G.Value, error) {
		return x.Apply(func(x float64) float64 { return math.Sin(1000 * x) })
	}}
	build := func() *layer {
		return newLayer(t, tensor.Float64, 0, 256, 128, 32, func(h *G.Node) *G.Node { return must(G.ApplyOp(ripple, h)) })
	}
	l := build()
	run(t, ampgorgonia.NewTapeMachine(l.g, G.BindDualValues(l.params...)))
	require.InDeltaSlice(t, build().onStock(t)[0], values(l.logits), 0.01)
}

func TestARandomCustomOpIsNoCauseToMove(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	noisy := &custom{"noise", func(x *tensor.Dense) (G.Value, error) {
		return x.Add(dense(tensor.Float32, normals(rng, x.Size(), 0, 1), x.Shape()...))
	}}
	l := newLayer(t, tensor.Float32, 0, 256, 128, 32, func(h *G.Node) *G.Node { return must(G.ApplyOp(noisy, h)) })
	vm := ampgorgonia.NewTapeMachine(l.g, G.BindDualValues(l.params...))
	run(t, vm)
	require.Empty(t, moved(t, vm))
}

func TestEachOutputIsJudgedInItsOwnUnit(t *testing.T) {
	warnings(t)
	rng := rand.New(rand.NewPCG(5, 6))
	const rows, in, out = 512, 256, 8
	features, weights := normals(rng, rows*in, 0, 1), normals(rng, in*out, 0, 1)
	// Feature 0 is a latitude, which only output 0 takes, and takes alone.
	for row := range rows {
		features[row*in] = 47.6 + 0.05*features[row*in]
	}
	clear(weights[:out])
	for row := range in {
		weights[row*out] = 0
	}
	weights[0] = 1
	g := G.NewGraph()
	y := must(G.Mul(named(g, "x", dense(tensor.Float64, features, rows, in)), named(g, "w", dense(tensor.Float64, weights, in, out))))
	run(t, ampgorgonia.NewTapeMachine(g))
	for row, got := range slices.Collect(slices.Chunk(values(y), out)) {
		require.InDelta(t, features[row*in], got[0], 1e-4)
	}
}

func TestChannelsAreJudgedApart(t *testing.T) {
	warnings(t)
	for _, batch := range []int{1, 4} {
		build := func() *G.Node {
			rng, g := rand.New(rand.NewPCG(5, 6)), G.NewGraph()
			field := named(g, "x", dense(tensor.Float64, normals(rng, batch*8*40*40, 1000, 1), batch, 8, 40, 40))
			filters := named(g, "w", dense(tensor.Float64, normals(rng, 16*8*9, 0, 0.1), 16, 8, 3, 3))
			return must(G.Conv2d(field, filters, tensor.Shape{3, 3}, []int{0, 0}, []int{1, 1}, []int{1, 1}))
		}
		got, want := build(), build()
		run(t, byDefault(t, got.Graph(), nil, ampgorgonia.WithPublished(got)))
		run(t, wrap(t, want.Graph(), nil, ampgorgonia.WithPrecision(tensor.Float64)))
		require.InDeltaSlice(t, values(want), values(got), 0.01)
	}
}

func TestALargeFloat64WeightIsUpdatedInFloat64WhereFP32LacksTheRange(t *testing.T) {
	for _, c := range []struct{ scale, epsilon float64 }{{1e-20, 1e-30}, {1e25, 1e22}} {
		rng, g := rand.New(rand.NewPCG(5, 6)), G.NewGraph()
		w := named(g, "w", dense(tensor.Float64, make([]float64, 256*256), 256, 256))
		differentiate(t, must(G.Sum(must(G.Mul(named(g, "x", dense(tensor.Float64, normals(rng, 32*256, c.scale, c.scale/8), 32, 256)), w)))), w)
		run(t, ampgorgonia.NewTapeMachine(g, G.BindDualValues(w)))
		require.NoError(t, ampgorgonia.Step(G.NewAdamSolver(G.WithEps(c.epsilon)), G.NodesToValueGrads(G.Nodes{w})))
		for _, got := range values(w) {
			require.InEpsilon(t, -0.001, got, 0.001, "Adam's first step is its learning rate")
		}
	}
}

func TestWeightsThatComeAfterTheFirstRunAreChecked(t *testing.T) {
	warnings(t)
	const rows, in, out = 256, 128, 32
	for _, warmUps := range []int{1, 3} {
		for _, freezes := range []bool{false, true} {
			// The two halves of the features are nearly equal, and the later weights take their difference.
			rng := rand.New(rand.NewPCG(1, 2))
			features, fitted := normals(rng, rows*in, 0, 0.002), make([]float64, in*out)
			for row := range slices.Chunk(features, in) {
				common := normals(rng, in/2, 0, 1)
				floats.Add(row[:in/2], common)
				floats.Add(row[in/2:], common)
			}
			for col := range out {
				fitted[col*out+col], fitted[(in/2+col)*out+col] = 1, -1
			}
			g := G.NewGraph()
			w := named(g, "w", dense(tensor.Float32, normals(rng, in*out, 0, 0.3), in, out))
			y := must(G.Mul(named(g, "x", dense(tensor.Float32, features, rows, in)), w))
			vm := ampgorgonia.NewTapeMachine(g)
			for range warmUps {
				run(t, vm)
			}
			require.Empty(t, moved(t, vm))
			require.NoError(t, G.Let(w, dense(tensor.Float32, fitted, in, out)))
			if freezes {
				require.NoError(t, vm.Freeze(w))
			}
			run(t, vm)
			for i, got := range values(y) {
				at := i/out*in + i%out
				require.InDelta(t, features[at]-features[at+in/2], got, 1e-6)
			}
		}
	}
}

func TestAMaskIsNoStateAndNoCauseToMove(t *testing.T) {
	const tokens, width = 512, 16
	rng, mask := rand.New(rand.NewPCG(1, 2)), make([]float64, tokens*tokens)
	for i := range mask {
		if i%tokens > i/tokens {
			mask[i] = -1e9
		}
	}
	g := G.NewGraph()
	random := func(name string, rows, cols int) *G.Node {
		return named(g, name, dense(tensor.Float64, normals(rng, rows*cols, 0, 0.5), rows, cols))
	}
	scores := must(G.Add(must(G.Mul(random("q", tokens, width), random("k", width, tokens))), named(g, "mask", dense(tensor.Float64, mask, tokens, tokens))))
	must(G.Mul(must(G.SoftMax(scores)), random("v", tokens, width)))
	vm := ampgorgonia.NewTapeMachine(g)
	run(t, vm)
	require.Nil(t, scores.Value())
	require.Empty(t, moved(t, vm))
}

func TestAnOpWithStateIsCalledOnceInEachRun(t *testing.T) {
	warnings(t)
	for _, offset := range []float64{0, 2000} {
		calls := 0
		l := newLayer(t, tensor.Float32, offset, 256, 128, 32, func(h *G.Node) *G.Node {
			shift := named(h.Graph(), "shift", dense(tensor.Float32, make([]float64, 256*32), 256, 32))
			return must(G.Add(h, must(G.ApplyOp(counted{doubling, &calls}, shift))))
		})
		vm := ampgorgonia.NewTapeMachine(l.g, G.BindDualValues(l.params...))
		for range 20 { // in which the gradients add up
			run(t, vm)
		}
		require.Equal(t, 20, calls)
		require.Equal(t, offset > 0, len(moved(t, vm)) > 0)
	}
}

func TestRowsThatPadABatchHideNoError(t *testing.T) {
	warnings(t)
	const rows, width = 64, 128
	for _, filled := range []int{62, 32, 8} {
		rng, g := rand.New(rand.NewPCG(1, 2)), G.NewGraph()
		features, weights := normals(rng, rows*width, 2000, 1), normals(rng, width*width, 0, 0.1)
		clear(features[filled*width:])
		y := must(G.Mul(named(g, "x", dense(tensor.Float64, features, rows, width)), named(g, "w", dense(tensor.Float64, weights, width, width))))
		run(t, ampgorgonia.NewTapeMachine(g))
		var want mat.Dense
		want.Mul(mat.NewDense(rows, width, features), mat.NewDense(width, width, weights))
		require.InDeltaSlice(t, want.RawMatrix().Data, values(y), 0.02)
	}
}
