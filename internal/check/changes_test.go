package check

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/mem"
)

func TestInputsThatKeepChangingBringFewChecks(t *testing.T) {
	for period, want := range map[int]int{1: 1, 2: 4, 10: 16} {
		changes, checks := new(Schedule).Changes(), 0
		for run := range 1000 {
			changes.See(0, mem.Of(mem.F32, []float32{float32(run / period)}))
			if changes.IsDue(0) {
				checks++
			}
		}
		require.Equal(t, want, checks, "with a change in every %d runs", period)
	}
}
