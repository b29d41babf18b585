package ampgorgonia_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
)

func TestFloat64ModelStaysFloat64(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		n := newNet(t, tensor.Float64)
		var logits G.Value
		G.Read(n.logits, &logits)
		vm := wrap(t, n.g, adam(), precision)
		require.Less(t, n.train(t, vm, vm, 60)[59], 0.05)
		grad, _ := n.params[0].Grad()
		for _, v := range []G.Value{logits, grad, n.cost.Value(), n.params[0].Value()} {
			require.Equal(t, tensor.Float64, v.Dtype())
		}
	})
}

func TestHalfTypedInputsAndWeights(t *testing.T) {
	g := G.NewGraph()
	x, w := named(g, "x", dense(dtypes.BFloat16, []float64{1, 0x1p-9, 2, 3}, 2, 2)), named(g, "w", dense(dtypes.BFloat16, []float64{1, 1, 1, 2}, 2, 2))
	y := must(G.Add(must(G.Mul(x, w)), x))
	require.Equal(t, []float64{2, 1, 7, 11}, evaluate(t, y, fp32))
	require.Equal(t, dtypes.BFloat16, y.Value().Dtype())
}

func TestValuesAreRightOrNil(t *testing.T) {
	n := newNet(t, tensor.Float32)
	stock := G.NewTapeMachine(n.g, G.TraceExec())
	require.NoError(t, stock.RunAll())
	logits, cost := values(n.logits), values(n.cost)
	require.NotNil(t, n.hidden.Value())

	run(t, wrap(t, n.g, adam(), fp32))
	require.Nil(t, n.hidden.Value())
	require.InDeltaSlice(t, logits, values(n.logits), 1e-5)
	require.InDeltaSlice(t, cost, values(n.cost), 1e-5)

	run(t, wrap(t, n.g, adam(), ampgorgonia.WithPublished(n.hidden)))
	require.NotNil(t, n.hidden.Value())
	require.Nil(t, n.logits.Value())
}

func TestConventions(t *testing.T) {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float32, G.WithShape(3, 1), G.WithName("x"))
	factor := G.NewScalar(g, G.Float32, G.WithName("factor"))
	y := must(G.Mul(must(G.Rectify(x)), factor))
	cost := must(G.Max(y))
	var read G.Value
	G.Read(y, &read)
	grads := differentiate(t, must(G.Add(cost, must(G.Sum(y)))), x, factor)
	vm := wrap(t, g, G.NewVanillaSolver(G.WithLearnRate(0)))
	late := must(G.Neg(y))
	require.NoError(t, G.Let(x, dense(tensor.Float32, []float64{2, 0, 2}, 3)))
	require.NoError(t, G.Let(factor, 0.5))

	run(t, vm)
	require.NoError(t, vm.RunAll())
	require.Equal(t, []float64{1, 0.5, 1}, gradient(t, x), "Rectify's slope at 0 is 1, every tie of Max gets the gradient, and a second RunAll does nothing")
	require.Equal(t, gradient(t, x), values(grads[0]))
	require.Nil(t, late.Value())
	firstRead, firstCost := read, cost.Value()

	require.NoError(t, G.Let(factor, float32(1)))
	run(t, vm)
	require.Equal(t, []float64{3, 1.5, 3}, gradient(t, x), "gradients add up")
	require.Same(t, firstRead, read)
	require.Equal(t, []float64{2, 0, 2}, numbers(read))
	require.Equal(t, []float64{1}, numbers(firstCost), "a cost that was kept stays")
	require.NoError(t, vm.Step([]G.ValueGrad{x}))
	require.Equal(t, []float64{0, 0, 0, 16}, append(gradient(t, x), gradient(t, factor)...))
}

func TestWeightsAreSharedEditedAndReplaced(t *testing.T) {
	trainer := newNet(t, tensor.Float32)
	judge := newNetOn(t, tensor.Float32, trainer.weights())
	trainVM, judgeVM := wrap(t, trainer.g, adam()), wrap(t, judge.g.SubgraphRoots(judge.cost), nil)
	run(t, judgeVM)
	trainer.train(t, trainVM, trainVM, 10)
	run(t, trainVM)
	run(t, judgeVM)
	require.Equal(t, values(trainer.cost), values(judge.cost))

	clear(trainer.params[2].Value().Data().([]float32))
	run(t, judgeVM)
	require.Equal(t, make([]float64, 160), values(judge.logits))

	require.NoError(t, G.Let(trainer.params[2], dense(tensor.Float32, wave(120, 3, 0.25), 24, 5)))
	require.Less(t, trainer.train(t, trainVM, trainVM, 60)[59], 0.1)
}

func TestWeightsMayBeViews(t *testing.T) {
	plain := newNet(t, tensor.Float32)
	vm := wrap(t, plain.g, adam())
	weights, wide := newNet(t, tensor.Float32).weights(), dense(tensor.Float32, make([]float64, 24*7), 24, 7)
	view, err := wide.Slice(nil, G.S(1, 6))
	require.NoError(t, err)
	require.NoError(t, tensor.Copy(view, weights[2]))
	viewed := newNetOn(t, tensor.Float32, append(weights[:2], view))
	viewVM := wrap(t, viewed.g, adam())
	require.Equal(t, plain.train(t, vm, vm, 5), viewed.train(t, viewVM, viewVM, 5))
	require.Zero(t, wide.Get(0))
}

func TestRowViewsAsBatches(t *testing.T) {
	g, data := G.NewGraph(), dense(tensor.Float32, []float64{0, 1, 2, 3, 4, 5, 6, 7}, 4, 2)
	x := G.NewMatrix(g, G.Float32, G.WithShape(2, 2), G.WithName("x"))
	y := must(G.Mul(x, input(g, []float64{1, 0, 0, 1}, 2, 2)))
	vm := wrap(t, g, nil)
	for first := range 3 {
		rows, err := data.Slice(G.S(first, first+2))
		require.NoError(t, err)
		require.NoError(t, vm.Let(x, rows))
		run(t, vm)
		require.Equal(t, numbers(data)[2*first:][:4], values(y))
	}
}

func TestFreeze(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		for _, rows := range []int{1, 9} {
			g := G.NewGraph()
			w := input(g, wave(70*33, 1, 1), 70, 33)
			y := must(G.Mul(input(g, wave(rows*70, 0, 1), rows, 70), w))
			vm := wrap(t, g, nil, precision)
			run(t, vm)
			want := values(y)
			require.NoError(t, vm.Freeze(w))
			run(t, vm)
			require.InDeltaSlice(t, want, values(y), 1e-5)

			require.NoError(t, G.Let(w, dense(tensor.Float32, make([]float64, 70*33), 70, 33)))
			run(t, vm)
			require.Equal(t, make([]float64, rows*33), values(y))
		}
	})
}

func TestUnsafeLetMovesASlice(t *testing.T) {
	g := G.NewGraph()
	table := input(g, []float64{1, 2, 3, 4, 5, 6}, 3, 2)
	row := must(G.Slice(table, G.S(0)))
	cost := must(G.Sum(must(G.Square(row))))
	differentiate(t, cost, table)
	vm := wrap(t, g, nil)
	for _, i := range []int{2, 2, 0} {
		require.NoError(t, G.UnsafeLet(row, G.S(i)))
		run(t, vm)
		require.Equal(t, []float64{float64(2*i + 1), float64(2*i + 2)}, values(row))
	}
	require.Equal(t, []float64{2, 4, 0, 0, 20, 24}, gradient(t, table))

	for _, bad := range []tensor.Slice{G.S(7), G.S(0, 2)} {
		require.NoError(t, G.UnsafeLet(row, bad))
		vm.Reset()
		require.ErrorContains(t, vm.RunAll(), "node")
		require.Error(t, vm.RunAll())
	}
}

func TestSubgraphsAndPrecompiledPrograms(t *testing.T) {
	n := newNet(t, tensor.Float32)
	unbound := G.NewScalar(n.g, G.Float32, G.WithName("unbound"))
	must(G.Mul(n.cost, unbound))
	run(t, wrap(t, n.g.SubgraphRoots(n.hidden, n.logits), nil))
	want := values(n.hidden, n.logits)
	require.Nil(t, n.cost.Value())

	program, locations, err := G.CompileFunction(n.g, G.Nodes{n.x}, G.Nodes{n.logits})
	require.NoError(t, err)
	run(t, wrap(t, n.g, nil, ampgorgonia.WithVMOptions(G.WithPrecompiled(program, locations))))
	require.Equal(t, want[32*24:], values(n.logits))

	program, locations, err = G.CompileFunction(n.g, G.Nodes{n.x}, G.Nodes{n.cost, n.params[0].Deriv(), n.params[1].Deriv(), n.params[2].Deriv()})
	require.NoError(t, err)
	vm := wrap(t, n.g, adam(), ampgorgonia.WithVMOptions(G.WithPrecompiled(program, locations)))
	require.Less(t, n.train(t, vm, vm, 60)[59], 0.05)
}

func TestUpdatesInsideTheGraph(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		twin := newNet(t, tensor.Float32)
		twinVM := wrap(t, twin.g, G.NewVanillaSolver(G.WithLearnRate(0.5)), precision)
		want := twin.train(t, twinVM, twinVM, 10)

		n := newNet(t, tensor.Float32)
		var updates G.Nodes
		for _, p := range n.params {
			updates = append(updates, must(G.Sub(p, must(G.Mul(p.Deriv(), constant(0.5))))))
		}
		G.Set(n.params[0], updates[0])
		vm := wrap(t, n.g, nil, precision)
		step := func() {
			run(t, vm)
			for i, p := range n.params {
				require.NoError(t, vm.Set(p, updates[i]))
			}
		}
		for _, cost := range want {
			step()
			require.InDelta(t, cost, values(n.cost)[0], 1e-5)
		}
		before := values(n.params...)
		require.NoError(t, n.x.Value().(tensor.Tensor).Memset(nan))
		step()
		require.Equal(t, before, values(n.params...))
		require.ErrorContains(t, vm.Set(n.x, n.hidden), "WithPublished")
	})
}

func TestStateFedBackIsNotOverwritten(t *testing.T) {
	g := G.NewGraph()
	state := input(g, []float64{1, 2, 3, 4}, 2, 2)
	next := must(G.Transpose(state))
	vm := wrap(t, g, nil)
	for range 3 {
		run(t, vm)
		require.NoError(t, G.Let(state, next.Value()))
	}
	require.Equal(t, []float64{1, 3, 2, 4}, values(next))
}

func TestTwoSolversOnOneGraph(t *testing.T) {
	whole, halves := newNet(t, tensor.Float32), newNet(t, tensor.Float32)
	vm := wrap(t, whole.g, adam(), fp16)
	whole.train(t, vm, vm, 5)

	vm = wrap(t, halves.g, adam(), fp16)
	second := vm.Solver(adam())
	for range 5 {
		run(t, vm)
		require.NoError(t, vm.Step(G.NodesToValueGrads(halves.params[:1])))
		require.NoError(t, second.Step(G.NodesToValueGrads(halves.params[1:])))
	}
	require.Equal(t, values(whole.params...), values(halves.params...))
}

func TestTwoCostsInOneGraph(t *testing.T) {
	for _, swapped := range []bool{false, true} {
		g := G.NewGraph()
		a, b := input(g, []float64{1, 2}, 2), input(g, []float64{3, 4}, 2)
		shared := must(G.Square(b))
		costs, params := G.Nodes{must(G.Sum(must(G.HadamardProd(a, shared)))), must(G.Mean(must(G.Cube(shared))))}, G.Nodes{a, b}
		if swapped {
			slices.Reverse(costs)
			slices.Reverse(params)
		}
		differentiate(t, costs[0], params[0])
		differentiate(t, costs[1], params[1])
		run(t, wrap(t, g, adam(), fp16))
		require.Equal(t, []float64{9, 16, 729, 3072}, append(gradient(t, a), gradient(t, b)...))
	}
}

func TestOwnSeedAndGradientOfAGradient(t *testing.T) {
	g := G.NewGraph()
	x := input(g, []float64{1, 2}, 2)
	_, err := G.Backpropagate(G.Nodes{must(G.Cube(x))}, G.Nodes{input(g, []float64{10, -1}, 2)}, G.Nodes{x})
	require.NoError(t, err)
	run(t, wrap(t, g, nil, fp16))
	require.Equal(t, []float64{30, -12}, gradient(t, x))

	g = G.NewGraph()
	x, w := input(g, []float64{1, 2}, 2), input(g, []float64{3, 5}, 2)
	slope := differentiate(t, must(G.Sum(must(G.HadamardProd(must(G.Square(x)), w)))), x)[0]
	differentiate(t, must(G.Sum(must(G.Square(slope)))), w)
	run(t, wrap(t, g, nil, fp16))
	require.Equal(t, []float64{6, 20, 24, 160}, append(gradient(t, x), gradient(t, w)...))
}

func TestANewMachineForEachStep(t *testing.T) {
	// The cost is steep enough for the first steps to overflow.
	build := func(weights []tensor.Tensor) *net {
		n := newNetOn(t, tensor.Float32, weights)
		require.NoError(t, G.Let(n.x, dense(tensor.Float32, wave(640, 0, 0.01), 32, 20)))
		return n
	}
	steep := func() []tensor.Tensor {
		return append(newNet(t, tensor.Float32).weights()[:2], dense(tensor.Float32, wave(120, 3, 100), 24, 5))
	}
	steady := build(steep())
	steadyVM := wrap(t, steady.g, adam(), fp16)
	want := steady.train(t, steadyVM, steadyVM, 12)
	require.Positive(t, steadyVM.Stats().Skipped)

	for _, cloned := range []bool{false, true} {
		solver, weights := adam(), steep()
		for _, cost := range want {
			for i := 0; cloned && i < len(weights); i++ {
				weights[i] = weights[i].Clone().(tensor.Tensor)
			}
			n := build(weights)
			vm := wrap(t, n.g, solver, fp16)
			require.Equal(t, cost, n.train(t, vm, vm, 1)[0])
			require.NoError(t, vm.Close())
		}
	}
}

func TestMachinesInSeparateGoroutines(t *testing.T) {
	first := newNet(t, tensor.Float32)
	vm := wrap(t, first.g, adam())
	want := first.train(t, vm, vm, 50)
	for i := range 4 {
		n := newNet(t, tensor.Float32)
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			vm := wrap(t, n.g, adam())
			require.Equal(t, want, n.train(t, vm, vm, 50))
		})
	}
}

// newRegression has only ops whose gradients are right in every release.
func newRegression(t *testing.T) *net {
	g := G.NewGraph()
	x, w := named(g, "x", dense(tensor.Float64, wave(20, 0, 1), 5, 4)), named(g, "w", dense(tensor.Float64, wave(12, 1, 1), 4, 3))
	n := &net{g: g, params: G.Nodes{w}, cost: must(G.Sum(must(G.Square(must(G.Tanh(must(G.Mul(x, w))))))))}
	differentiate(t, n.cost, w)
	return n
}

func TestStockSolversGiveWhatTheyGiveOnTheTape(t *testing.T) {
	rate := G.WithLearnRate(0.01)
	for name, solver := range map[string]func() G.Solver{
		"vanilla":          func() G.Solver { return G.NewVanillaSolver(rate, G.WithL2Reg(0.1), G.WithClip(0.05)) },
		"momentum":         func() G.Solver { return G.NewMomentum(rate) },
		"RMSProp":          func() G.Solver { return G.NewRMSPropSolver(rate) },
		"AdaGrad":          func() G.Solver { return G.NewAdaGradSolver(rate) },
		"Barzilai-Borwein": func() G.Solver { return G.NewBarzilaiBorweinSolver(rate) },
	} {
		stock, n := newRegression(t), newRegression(t)
		want := stock.train(t, G.NewTapeMachine(stock.g, G.BindDualValues(stock.params...), G.TraceExec()), solver(), 4)
		vm := wrap(t, n.g, solver(), fp32)
		require.InDeltaSlice(t, want, n.train(t, vm, vm, 4), 1e-4, name)
	}
}

func TestSchedulesAndScalarWeights(t *testing.T) {
	g := G.NewGraph()
	w := G.NewScalar(g, G.Float64, G.WithName("w"), G.WithValue(1.0))
	differentiate(t, must(G.Mul(w, G.NewConstant(3.0))), w)
	solver := adam()
	vm := wrap(t, g, solver)
	for _, rate := range []float64{0.5, 0.25, 0} {
		G.WithLearnRate(rate)(solver)
		run(t, vm)
		require.NoError(t, vm.Step([]G.ValueGrad{w}))
	}
	require.InDelta(t, 0.25, values(w)[0], 1e-6)
}

func TestIntAndBoolTensors(t *testing.T) {
	g := G.NewGraph()
	const large = 1<<40 + 1
	counts := named(g, "counts", tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]int{large, 2, 3, 4})))
	doubled := must(G.Transpose(must(G.Add(counts, counts))))
	small := named(g, "small", tensor.New(tensor.WithBacking([]int32{5, 6, 7})))
	cut := must(G.Slice(small, G.S(1, 3)))
	above := must(G.Gt(input(g, []float64{1, -1}, 2), constant(0), false))
	run(t, wrap(t, g, nil))
	require.Equal(t, []int{2 * large, 6, 4, 8}, doubled.Value().Data())
	require.Equal(t, []int32{6, 7}, cut.Value().Data())
	require.Equal(t, []bool{true, false}, above.Value().Data())
}

func TestRandomNodesAreSeeded(t *testing.T) {
	draw := func(seed uint64) (runs [2][]float64) {
		g := G.NewGraph()
		nodes := G.Nodes{
			G.UniformRandomNode(g, G.Float32, 2, 4, 20000), G.GaussianRandomNode(g, G.Float32, 3, 0.5, 200, 100),
			G.BinomialRandomNode(g, G.Float32, 10, 0.3, 100, 200),
			must(G.Dropout(input(g, slices.Repeat([]float64{3}, 20000), 50, 400), 0.2)),
		}
		vm := wrap(t, g, nil, ampgorgonia.WithSeed(seed))
		for i := range runs {
			run(t, vm)
			runs[i] = values(nodes...)
		}
		for i, variance := range []float64{1.0 / 3, 0.25, 2.1, 2.25} {
			var sum, squares float64
			for _, x := range values(nodes[i]) {
				sum, squares = sum+x, squares+(x-3)*(x-3)
			}
			require.InDelta(t, 3, sum/20000, 0.04)
			require.InEpsilon(t, variance, squares/20000, 0.05)
		}
		return runs
	}
	first := draw(1)
	require.Equal(t, first, draw(1))
	require.NotEqual(t, first[0], first[1])
	require.NotEqual(t, first, draw(2))
}

func TestUnbindingBetweenSteps(t *testing.T) {
	steady, n := newNet(t, tensor.Float32), newNet(t, tensor.Float32)
	steadyVM, vm := wrap(t, steady.g, adam()), wrap(t, n.g, adam())
	var others []*tensor.Dense
	for _, want := range steady.train(t, steadyVM, steadyVM, 6) {
		run(t, vm)
		require.Equal(t, []float64{want}, values(n.cost))
		n.g.UnbindAllNonInputs()
		// These take what went back to the pool.
		for _, shape := range [][]int{{32, 5}, {20, 24}, {24, 5}, {1, 24}, {32, 5}, {32, 5}, {32, 5}} {
			others = append(others, tensor.Ones(tensor.Float32, shape...))
		}
		n.step(t, vm)
	}
	for _, other := range others {
		require.Equal(t, slices.Repeat([]float64{1}, other.Size()), numbers(other))
	}
}

func TestAFrozenWeightIsTransposedOrLoaded(t *testing.T) {
	for _, rows := range []int{1, 9} {
		g, path := G.NewGraph(), temporary(t)
		w := input(g, []float64{1, 2, 3, 4}, 2, 2)
		y := must(G.Mul(input(g, slices.Repeat([]float64{1, 0}, rows), rows, 2), w))
		require.NoError(t, ampgorgonia.SaveWeights(path, G.Nodes{w}, tensor.Float32))
		vm := wrap(t, g, nil)
		require.NoError(t, vm.Freeze(w))
		run(t, vm)
		turned := w.Value().(*tensor.Dense).ShallowClone()
		require.NoError(t, turned.T())
		require.NoError(t, G.Let(w, turned))
		run(t, vm)
		require.Equal(t, []float64{1, 3}, values(y)[:2])
		require.NoError(t, ampgorgonia.LoadWeights(path, G.Nodes{w}))
		run(t, vm)
		require.Equal(t, []float64{1, 2}, values(y)[:2])
	}
}

func TestThreadsChangeNoBits(t *testing.T) {
	var results [2][]float64
	for i, opts := range [][]ampgorgonia.Option{nil, {ampgorgonia.WithThreads(1)}} {
		g := G.NewGraph()
		n := &net{params: G.Nodes{input(g, wave(300*200, 1, 0.1), 300, 200)}}
		n.cost = must(G.Mean(must(G.Square(must(G.Mul(input(g, wave(90*300, 0, 1), 90, 300), n.params[0]))))))
		differentiate(t, n.cost, n.params...)
		vm := wrap(t, g, adam(), opts...)
		results[i] = append(n.train(t, vm, vm, 3), vm.GradientNorm())
	}
	require.Equal(t, results[0], results[1])
}

func TestAPublishedTensorWithOtherMemoryIsGivenUp(t *testing.T) {
	g := G.NewGraph()
	y := must(G.Neg(input(g, []float64{1, 2}, 2)))
	vm, own := wrap(t, g, nil), []float32{7, 8}
	run(t, vm)
	tensor.WithBacking(own)(y.Value().(*tensor.Dense))
	run(t, vm)
	require.Equal(t, []float64{-1, -2}, values(y))
	require.Equal(t, []float32{7, 8}, own)
}

func TestASetValueOutlastsTheNodeThatItCameFrom(t *testing.T) {
	g := G.NewGraph()
	x := input(g, []float64{1, 2}, 2)
	y := must(G.Neg(x))
	vm := wrap(t, g, nil)
	run(t, vm)
	require.NoError(t, vm.Set(x, y))
	g.UnbindAllNonInputs()
	require.Equal(t, []float64{-1, -2}, values(x))
}
