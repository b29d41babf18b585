package state

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/update"
)

func optimizerOf(rule update.Rule) *Optimizer {
	return &Optimizer{Settings: update.Settings{Rule: rule}}
}

// step stands for an update: it adds 1 to the count and the moment of each parameter, and moves its weight.
// It returns the moments, which so tell how many steps each remembers.
func step(t *testing.T, o *Optimizer, g *graph) (moments []float32) {
	t.Helper()
	slots, err := o.Slots(hostOf(t), g.Params)
	require.NoError(t, err)
	for i, s := range slots {
		if !s.Moments[0].IsBound() {
			s.Moments[0].Bind(viewOf(0))
		}
		numbersOf(&s.Moments[0])[0]++
		s.SetCount(s.Count() + 1)
		numbersOf(g.Params[i].Weight)[0] += 1.0 / 64
		moment := numbersOf(&s.Moments[0])[0]
		require.EqualValues(t, moment, s.Count())
		moments = append(moments, moment)
	}
	return moments
}

func trained(t *testing.T, o *Optimizer, number float32, steps int) *graph {
	g := graphWith(number)
	for range steps {
		step(t, o, g)
	}
	return g
}

func cloneOf(g *graph) *graph { return graphWith(numbersOf(g.Params[0].Weight)[0]) }

func TestFiveOpenModelsHaveMomentsOfTheirOwn(t *testing.T) {
	o := optimizerOf(update.Adam)
	var models []*graph
	for i := range 5 {
		models = append(models, trained(t, o, float32(i), 1+i))
	}
	for i, g := range models {
		require.Equal(t, []float32{float32(2 + i)}, step(t, o, g))
	}
}

func TestGraphsThatShareATensorShareItsMoments(t *testing.T) {
	o := optimizerOf(update.Adam)
	first, second := trained(t, o, 1, 2), newGraph()
	second.add("renamed", first.Params[0].Weight.Home())
	require.Equal(t, []float32{3}, step(t, o, second))
	require.Equal(t, []float32{4}, step(t, o, first))

	first.Params[0].Weight.Bind(viewOf(9))
	require.Equal(t, []float32{5}, step(t, o, first))
}

func TestANodeThatLeavesASharedTensorTakesACopy(t *testing.T) {
	o := optimizerOf(update.Adam)
	first, second := trained(t, o, 1, 2), newGraph()
	second.add("w", first.Params[0].Weight.Home())
	step(t, o, second)

	first.Params[0].Weight.Bind(viewOf(9))
	require.Equal(t, []float32{4}, step(t, o, first))
	require.Equal(t, []float32{4}, step(t, o, second))
}

func TestTwoNodesOfOneTensorHaveMomentsEach(t *testing.T) {
	o := optimizerOf(update.Adam)
	g := trained(t, o, 1, 1)
	tied := g.Params[0].Weight.Home()
	g.add("v", tied)
	require.Equal(t, []float32{2, 1}, step(t, o, g))

	next := newGraph()
	next.add("v", tied)
	next.add("w", tied)
	require.Equal(t, []float32{2, 3}, step(t, o, next), "the names tell them apart")
}

func TestANodeKeepsItsMomentsWithANewTensorOfItsShape(t *testing.T) {
	o := optimizerOf(update.Adam)
	g := trained(t, o, 1, 2)
	weight := g.Params[0].Weight
	weight.Bind(viewOf(9))
	require.Equal(t, []float32{3}, step(t, o, g))

	weight.Shape = []int{2}
	weight.Bind(viewOf(9, 9))
	require.Equal(t, []float32{1}, step(t, o, g))
}

func TestACloneOfAnOpenModelStartsAfresh(t *testing.T) {
	o := optimizerOf(update.Adam)
	original := trained(t, o, 1, 2)
	require.Equal(t, []float32{1}, step(t, o, cloneOf(original)))
	require.Equal(t, []float32{3}, step(t, o, original))
}

func TestAGraphThatIsClonedForEachStepCarriesOn(t *testing.T) {
	o, g := optimizerOf(update.Adam), graphWith(1)
	for i := range 20 {
		require.Equal(t, []float32{float32(1 + i)}, step(t, o, g))
		g = cloneOf(g)
	}
	require.Len(t, o.slots, 1)
	require.Len(t, o.byKey, 1)
	require.Len(t, o.byMemory, 1)
}

func TestWhoSucceedsAClosedModel(t *testing.T) {
	for name, c := range map[string]struct {
		name    string
		numbers []float32
		want    float32
	}{
		"a namesake":                  {"w", []float32{9}, 3},
		"a clone under another name":  {"v", []float32{1 + 2.0/64}, 3},
		"a namesake of another shape": {"w", []float32{9, 9}, 1},
		"a stranger":                  {"v", []float32{9}, 1},
	} {
		o, next := optimizerOf(update.Adam), newGraph()
		trained(t, o, 1, 2).Owner.Close()
		next.add(c.name, viewOf(c.numbers...))
		require.Equal(t, []float32{c.want}, step(t, o, next), name)
	}
}

func TestAModelWithOneOpenMachineHasNotEnded(t *testing.T) {
	o := optimizerOf(update.Adam)
	g := trained(t, o, 1, 2)
	g.Owner.Open()
	g.Owner.Close()
	require.Equal(t, []float32{1}, step(t, o, graphWith(9)))
}

func TestClosedNamesakesGoByPosition(t *testing.T) {
	o := optimizerOf(update.Adam)
	first, next := trained(t, o, 1, 2), graphWith(8)
	first.add("w", viewOf(2))
	step(t, o, first)
	first.Owner.Close()
	next.add("w", viewOf(9))
	require.Equal(t, []float32{4, 2}, step(t, o, next))
}

func TestAShelvedModelLosesNothingToItsSuccessor(t *testing.T) {
	o := optimizerOf(update.Adam)
	first := trained(t, o, 1, 2)
	first.Owner.Close()
	successor := trained(t, o, 9, 3)
	require.Len(t, o.slots, 1)
	runtime.GC()

	first.Owner.Open()
	require.Equal(t, []float32{3}, step(t, o, first))
	require.Equal(t, []float32{6}, step(t, o, successor))
	require.Len(t, o.slots, 2)
}

// closeTwoModels leaves two that a new weight named w could carry on.
func closeTwoModels(t *testing.T, o *Optimizer) (first *graph) {
	first, second := trained(t, o, 1, 2), trained(t, o, 2, 3)
	first.Owner.Close()
	second.Owner.Close()
	return first
}

func TestTwoClosedModelsAreAnErrorUnlessOneIsCloned(t *testing.T) {
	o := optimizerOf(update.Adam)
	first := closeTwoModels(t, o)
	_, err := o.Slots(hostOf(t), graphWith(9).Params)
	require.ErrorContains(t, err, `2 closed models with a weight "w"`)
	require.Len(t, o.slots, 2)
	require.Equal(t, []float32{3}, step(t, o, cloneOf(first)))
}

func TestASolverWithoutMomentsHasNoDoubt(t *testing.T) {
	o := optimizerOf(update.Plain)
	closeTwoModels(t, o)
	require.Equal(t, []float32{1}, step(t, o, graphWith(9)))
}

func TestASolverWithoutMomentsForgetsClosedGraphs(t *testing.T) {
	o := optimizerOf(update.Plain)
	closeTwoModels(t, o)
	for i := range 100 {
		g := trained(t, o, float32(10+i), 1)
		g.Owner.Close()
		g.Owner.Drop()
	}
	require.LessOrEqual(t, len(o.slots), 2+maxAbandoned)
}

func TestACloneOfACloneIsAnErrorUntilTheFirstModelGoesOn(t *testing.T) {
	o := optimizerOf(update.Adam)
	first := trained(t, o, 1, 2)
	second := cloneOf(first)
	step(t, o, second)
	step(t, o, second)
	third := cloneOf(second)
	_, err := o.Slots(hostOf(t), third.Params)
	require.ErrorContains(t, err, `weight "w" is a clone of a clone`)

	step(t, o, first)
	require.Equal(t, []float32{1}, step(t, o, third))
}

func TestGraphsThatAreDroppedUnclosedDoNotPileUp(t *testing.T) {
	for rule, want := range map[update.Rule]error{update.Adam: errAbandoned, update.Plain: nil} {
		o := optimizerOf(rule)
		for i := range maxAbandoned {
			trained(t, o, float32(i), 1).Owner.Drop()
		}
		_, err := o.Slots(hostOf(t), graphWith(100).Params)
		require.Equal(t, want, err)
		require.Len(t, o.slots, 1)
		require.Len(t, o.byKey, 1)
		require.Len(t, o.byMemory, 1)
	}
}

func TestRecallSharesProgressWithTheSameModelAndCopiesItForASuccessor(t *testing.T) {
	o, m := optimizerOf(update.Adam), newModel()
	m.run(true)
	slots, err := o.Slots(hostOf(t), m.Params())
	require.NoError(t, err)
	m.Link(slots)
	m.EndStep(false)
	recalled := func(g *graph, eval bool) *Progress {
		training := NewTraining(eval, 1)
		training.Join(&g.Member)
		training.Recall(hostOf(t), o)
		return training.Progress
	}

	same := newGraph()
	same.add("w", m.w.Weight.Home())
	require.Same(t, m.Progress, recalled(same, false))
	require.Zero(t, recalled(same, true).Steps, "evaluation has its own")
	require.Zero(t, recalled(graphWith(9), false).Steps, "so has another model")

	m.graph.Owner.Close()
	successor := recalled(graphWith(9), false)
	require.NotSame(t, m.Progress, successor)
	require.Equal(t, m.Progress, successor)
}

func TestANewSolverReplacesOneWhoseRuleAndParametersItHas(t *testing.T) {
	earlier, g := optimizerOf(update.Adam), graphWith(1)
	g.add("v", viewOf(2))
	step(t, earlier, g)
	require.True(t, optimizerOf(update.Adam).Replaces(earlier, g.Params, g.Params))
	require.False(t, optimizerOf(update.Momentum).Replaces(earlier, g.Params, g.Params))
	require.False(t, optimizerOf(update.Adam).Replaces(earlier, g.Params[:1], g.Params))

	used := optimizerOf(update.Adam)
	step(t, used, g)
	require.False(t, used.Replaces(earlier, g.Params, g.Params))
}
