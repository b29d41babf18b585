package state

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/scaler"
)

func TestAWindowIsTheRunsBetweenTwoSteps(t *testing.T) {
	m := newModel()
	require.True(t, m.IsNew())
	for range 3 {
		m.run(true)
	}
	require.Equal(t, Window{Ran: true, Open: true, WindowRuns: 3}, m.Window)
	require.True(t, m.IsAwaitingStep())

	m.EndStep(false)
	require.Equal(t, Window{Ran: true, UsualRuns: 3}, m.Window)
	require.Equal(t, Counts{Steps: 1}, m.Counts())
	require.EqualValues(t, 3, m.Progress.Draws)
	require.Equal(t, scaler.State{Scale: 65536, CleanSteps: 1}, m.Scaler().State())
	require.False(t, m.IsAwaitingStep())
}

func TestTheStreakCountsSkipsThatNothingCured(t *testing.T) {
	m := newModel()
	var streaks []int
	for _, step := range []struct{ skipped, cured bool }{{true, false}, {true, false}, {true, true}, {true, false}, {false, false}} {
		m.run(true)
		m.Cured = step.cured
		m.EndStep(step.skipped)
		streaks = append(streaks, m.Counts().Streak)
	}
	require.Equal(t, []int{1, 2, 0, 1, 0}, streaks)
	require.Equal(t, Counts{Steps: 5, Skipped: 4}, m.Counts())
}

func TestTwoSolversCountAsOneStep(t *testing.T) {
	for _, skips := range [][2]bool{{true, true}, {false, true}, {true, false}} {
		m := newModel()
		for range 2 {
			m.run(true)
			m.EndStep(skips[0])
			m.EndStep(skips[1])
		}
		require.Equal(t, Counts{Steps: 2, Skipped: 2, LastSkipped: true, Streak: 2}, m.Counts(), skips)
	}
}

func TestOnlyAScaleThatIsAtFaultFalls(t *testing.T) {
	m := newModel()
	m.run(true)
	m.EndStep(true)
	require.Equal(t, scaler.State{Scale: 65536}, m.Scaler().State())

	m.run(true)
	m.TooLarge = true
	m.EndStep(true)
	require.Equal(t, 32768.0, m.Scale())

	m.run(true)
	m.EndStep(false)
	require.Equal(t, scaler.State{Scale: 32768, CleanSteps: 1}, m.Scaler().State())
}

func TestLowerScaleOutlastsHysteresisAndStopsAtTheBound(t *testing.T) {
	own, err := scaler.Dynamic(scaler.WithInitialScale(4), scaler.WithHysteresis(3))
	require.NoError(t, err)
	m := newModel()
	m.Scaling = Scaling{Own: own}
	var scales []float64
	for m.LowerScale() {
		scales = append(scales, m.Scale())
	}
	require.Equal(t, []float64{2, 1}, scales)
}

func TestReopenMakesOneWindowOfTentativeSteps(t *testing.T) {
	m := newModel()
	m.run(false)
	m.run(false)
	require.Equal(t, Counts{Steps: 2}, m.Counts())
	require.True(t, m.IsAwaitingStep())

	m.Reopen()
	require.Equal(t, Counts{}, m.Counts())
	require.Equal(t, 2, m.WindowRuns)
	m.EndStep(true)
	require.Equal(t, Counts{Steps: 1, Skipped: 1, LastSkipped: true, Streak: 1}, m.Counts())
	require.Equal(t, [2]float64{2, 4}, m.statistics(), "both runs are taken back")

	m.Reopen()
	require.False(t, m.Open, "a step of ours is final")
}

func TestTheScalerCountsAReopenedWindowOnce(t *testing.T) {
	m := newModel()
	m.run(false)
	m.Reopen()
	m.EndStep(false)
	require.Equal(t, 1, m.Scaler().State().CleanSteps)
}

func TestATentativeStepStandsOnceTheWeightsChange(t *testing.T) {
	m := newModel()
	m.run(false)
	require.False(t, m.MayHaveUnknownSolver(false))
	numbersOf(m.w.Weight)[0] = 5
	require.True(t, m.MayHaveUnknownSolver(false))

	m.run(true)
	m.EndStep(true)
	require.Equal(t, Counts{Steps: 2, Skipped: 1, LastSkipped: true, Streak: 1}, m.Counts())
	require.Equal(t, [2]float64{6, 12}, m.statistics(), "only the second run is taken back")
}

func TestASkippedStepTakesBackOnlyItsOwnWindow(t *testing.T) {
	m := newModel()
	m.run(true)
	m.EndStep(false)
	m.run(true)
	m.run(true)
	require.Equal(t, [2]float64{9, 18}, m.statistics())
	m.EndStep(true)
	require.Equal(t, [2]float64{6, 12}, m.statistics())
}

func TestASkippedStepKeepsStatisticsThatWereLoaded(t *testing.T) {
	for runsAfter := range 2 {
		m := newModel()
		m.run(true)
		set(m.norm.Statistics()[Mean], 0, 100)
		for range runsAfter {
			m.run(true)
		}
		m.EndStep(true)
		require.Equal(t, [2]float64{100, 4}, m.statistics())
	}
}

func TestAnUncountedRunIsRepeatedWithTheSameKey(t *testing.T) {
	m := newModel()
	first := m.Key()
	m.run(true)
	require.NotEqual(t, first, m.Key())
	m.UncountRun()
	require.Equal(t, first, m.Key())
	require.Equal(t, [2]float64{2, 4}, m.statistics())
	require.Zero(t, m.WindowRuns)
}

func TestEachRankAndSeedHasAKeyOfItsOwn(t *testing.T) {
	keys := map[[2]uint32]bool{}
	for seed := range uint64(3) {
		for rank := range 3 {
			training := NewTraining(false, seed)
			training.Shard.Rank = rank
			keys[training.Key()] = true
		}
	}
	require.Len(t, keys, 9)
}

func TestAFaultLastsForItsWindow(t *testing.T) {
	m := newModel()
	m.run(true)
	numbersOf(m.w.Gradient)[0] = float32(math.Inf(1))
	require.NoError(t, m.MarkFaulty(residenceOf(t), m.w))
	require.Equal(t, []float32{0}, numbersOf(m.w.Gradient))
	m.run(true)
	require.True(t, m.HasFaults())
	m.EndStep(true)
	m.run(true)
	require.False(t, m.HasFaults())
}

func TestAValidationRunForgetsOnlyItsOwnFaults(t *testing.T) {
	for _, inTraining := range []bool{false, true} {
		m, eval := newModel(), NewTraining(true, 1)
		eval.Join(&m.graph.Member)
		if inTraining {
			require.NoError(t, m.MarkFaulty(residenceOf(t), m.w))
		}
		require.NoError(t, eval.MarkFaulty(residenceOf(t), m.w))
		eval.BeginRun(true)
		require.Equal(t, inTraining, m.w.Faulty)
	}
}

func TestStatistics(t *testing.T) {
	running := statisticsOf(2, 4)
	running.Blend(statisticsOf(4, 8), 0.25)
	require.Equal(t, [2]float64{2.5, 5}, running.numbers())

	blank := statisticsOf(0, 0)
	blank.Blend(statisticsOf(4, 9), 0.25)
	require.Equal(t, [2]float64{1, 3}, blank.numbers(), "a blank variance stands for 1")

	require.True(t, running.Finite())
	require.False(t, statisticsOf(math.NaN(), 1).Finite())
	require.False(t, statisticsOf(1, math.Inf(1)).Finite())
}

func TestAFullHistoryMergesNeighboursAndKeepsEverySkip(t *testing.T) {
	var h History
	for step := 1; step <= maxSamples+2; step++ {
		h.add(Sample{Step: step, Skipped: step == 3})
	}
	require.Len(t, h.Samples, maxSamples/2+1)
	require.Equal(t, []Sample{{Step: 2}, {Step: 4, Skipped: true}, {Step: 6}}, h.Samples[:3])
	require.Equal(t, Sample{Step: maxSamples + 2}, h.Samples[maxSamples/2])
}

func TestCarryOnAddsWhatTheFirstRunsLearned(t *testing.T) {
	earlier := NewProgress(7)
	earlier.Steps, earlier.Draws = 10, 30
	earlier.Moves.FP32 = []string{"a", "b"}
	m := newModel()
	m.run(true)
	m.Move(Moves{FP32: []string{"c", "a"}})
	require.True(t, m.LowerScale())

	m.CarryOn(earlier)
	require.Same(t, earlier, m.Progress)
	require.EqualValues(t, 31, earlier.Draws)
	require.Equal(t, []string{"a", "b", "c"}, m.Moves().FP32)
	require.Equal(t, 32768.0, m.Scale())

	m.CarryOn(NewProgress(8))
	require.Same(t, earlier, m.Progress, "it has its own by now")
}

func TestATrainingListsTheParametersOfItsOpenGraphsOnce(t *testing.T) {
	m, second := newModel(), graphWith(2)
	own := second.Params[0]
	second.Params = append(second.Params, m.w)
	m.Join(&second.Member)
	require.Equal(t, []*Param{m.w, own}, m.Params())

	second.Owner.Close()
	require.Equal(t, []*Param{m.w}, m.Params())
	require.False(t, m.Leave(m.graph.Owner), "no other graph goes on")
	require.True(t, m.Leave(second.Owner))
}
