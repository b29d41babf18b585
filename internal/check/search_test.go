package check

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/internal/ir"
	_ "github.com/ampgorgonia/amp/internal/seeded"
)

func holdsAll[T comparable](list, wanted []T) bool {
	return !slices.ContainsFunc(wanted, func(x T) bool { return !slices.Contains(list, x) })
}

func TestNeededPassesAndHasNothingToSpare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := make([]int, rapid.IntRange(1, 40).Draw(t, "remedies"))
		for i := range all {
			all[i] = i
		}
		// Any one of the cures will do, but only as a whole.
		cures := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(all), 0, 5), 1, 3).Draw(t, "cures")
		passes := func(kept []int) bool {
			return slices.ContainsFunc(cures, func(cure []int) bool { return holdsAll(kept, cure) })
		}
		for _, limit := range []int{rapid.IntRange(0, 12).Draw(t, "trials"), math.MaxInt} {
			trials := 0
			kept, err := Needed(all, limit, func(kept []int) (bool, error) { trials++; return passes(kept), nil })
			require.NoError(t, err)
			require.True(t, passes(kept), "even if the trials have run out")
			require.LessOrEqual(t, trials, min(limit, 2*len(all)-1))
			for i := 0; i < len(kept) && trials < limit; i++ {
				require.False(t, passes(slices.Concat(kept[:i], kept[i+1:])), "%d of %v is spare", kept[i], kept)
			}
		}
	})
}

func TestNeededStopsAtAnError(t *testing.T) {
	refused := errors.New("refused")
	_, err := Needed([]int{1, 2}, 8, func([]int) (bool, error) { return true, refused })
	require.ErrorIs(t, err, refused)
}

func TestSearchTakesFloat64OnlyWhereFP32WillNotDo(t *testing.T) {
	var n Narrowed
	for i := range 6 {
		v := &ir.Value{ID: i, Origin: new(ir.Origin)}
		n.Half, n.Regions = append(n.Half, v), append(n.Regions, []*ir.Value{v})
	}
	want := Moves{FP32: n.Half[1:2], Float64: n.Half[4:5]}
	got, err := n.Search(32, func(m Moves) (bool, error) {
		return holdsAll(m.Float64, want.Float64) && holdsAll(slices.Concat(m.FP32, m.Float64), want.FP32), nil
	})
	require.NoError(t, err)
	require.Equal(t, want, got)
}
