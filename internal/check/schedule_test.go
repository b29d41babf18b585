package check

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/mem"
)

// checkedRuns lists those of so many further runs that are due, counted from 1.
func checkedRuns(s *Schedule, runs int, v Verdict, costOf func(run int) float64) (checked []int) {
	for range runs {
		run := s.Runs + 1
		if s.IsDue(nil) {
			checked = append(checked, run)
			s.Passed(v, costOf(run), nil)
		}
		s.Count(costOf(run))
	}
	return checked
}

func steady(int) float64 { return 1 }

func TestChecksGetRarerUntilANodeMoves(t *testing.T) {
	var s Schedule
	require.Equal(t, []int{1, 17, 273, 1273, 2273}, checkedRuns(&s, 3000, Verdict{}, steady))
	s.Moved()
	require.Equal(t, []int{3001, 3017, 3273}, checkedRuns(&s, 300, Verdict{}, steady))
	require.Equal(t, []int{1, 2, 4, 8, 16}, checkedRuns(new(Schedule), 20, Verdict{Inconclusive: true}, steady))
}

func TestACostThatFallsBringsACheck(t *testing.T) {
	falling := func(from, to float64) func(int) float64 {
		return func(run int) float64 { return map[bool]float64{true: from, false: to}[run < 5] }
	}
	require.Equal(t, []int{1, 6, 17}, checkedRuns(new(Schedule), 20, Verdict{}, falling(1, 1e-3)))
	require.Equal(t, []int{1, 17}, checkedRuns(new(Schedule), 20, Verdict{}, falling(1, 0.3)))
	require.Equal(t, []int{1, 17}, checkedRuns(new(Schedule), 20, Verdict{}, falling(-1, 1e-9)), "a signed cost may pass through 0")
}

func TestAFaultIsExaminedOnceOrEverLessOften(t *testing.T) {
	for inResults, want := range map[bool][]int{false: {1}, true: {1, 2, 4, 8, 16}} {
		var s Schedule
		var examined []int
		for run := 1; run <= 20; run++ {
			if s.Alarm([]int{5}, inResults) {
				examined = append(examined, run)
				s.Excuse([]int{5}, inResults)
			}
		}
		require.Equal(t, want, examined)
		require.True(t, s.Alarm([]int{5, 9}, inResults), "a new fault")
		s.Moved()
		require.True(t, s.Alarm([]int{5}, inResults), "another program numbers its faults anew")
	}
}

func TestRanksCheckWheneverEitherWould(t *testing.T) {
	calm := Schedule{Runs: 20, Next: 272, Gap: 256, Cost: 1, LowCost: 0.1}
	isDue := func(s Schedule) bool { return s.IsDue(nil) }
	require.False(t, isDue(calm.Join(calm)))
	moved := calm
	moved.Moved()
	require.True(t, isDue(calm.Join(moved)))
	require.True(t, isDue(moved.Join(calm)))
}

func TestTheGraphThatHasRunLeastIsForgotten(t *testing.T) {
	var all Schedules
	for i := range maxSchedules + 1 {
		all.Set(fmt.Sprint(i), Schedule{Runs: max(i-100, 100-i)})
	}
	require.Len(t, all, maxSchedules)
	require.NotContains(t, all, "100")
}

const rows, cols = 64, 500

func sizesOf(x []float64) (s Sizes) {
	s.Measure(3, mem.Of(mem.F64, x), []int{rows, cols}, false)
	return s
}

func filled(x float64) []float64 { return slices.Repeat([]float64{x}, rows*cols) }

// bringsACheck reports whether a batch does, in the run after the first.
func bringsACheck(first, next []float64) bool {
	var s Schedule
	s.Passed(Verdict{}, nan, sizesOf(first))
	s.Count(nan)
	return s.IsDue(sizesOf(next))
}

func TestAnInputThatChangesItsSizeBringsACheck(t *testing.T) {
	for _, c := range []struct {
		first, next float64
		want        bool
	}{
		{1, 15, false}, {1, -16, true}, {1024, 15 * 1024, false}, {1024, 16 * 1024, true}, {1024, 1, false},
		{1e-6, 1, false}, {1, 1e-30, true}, {0, 0, false}, {0, 0.5, true}, {1, 0, false}, {1, math.Inf(1), false},
	} {
		require.Equal(t, c.want, bringsACheck(filled(c.first), filled(c.next)), "%+v", c)
	}
}

func TestAnyOneFeatureThatGrowsBringsACheck(t *testing.T) {
	usual := filled(1)
	for col := range cols {
		grown := slices.Clone(usual)
		for row := range rows {
			grown[row*cols+col] = 2000
		}
		require.True(t, bringsACheck(usual, grown), "feature %d", col)
	}
	require.True(t, bringsACheck(usual, slices.Concat(usual[:rows/2*cols], filled(2000)[rows/2*cols:])), "the later rows")
}
