package shard

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// Else all weights would be whole at the end of the forward pass.
func TestEachPassGathersAndRoundsAWeightOnce(t *testing.T) {
	b := irtest.New()
	x, w := b.Port(4), b.Port(4)
	rounded := b.Cast(w, mem.BF16)
	y := b.Map(pw.Mul, b.Map(pw.Mul, x, rounded), rounded)
	b.Backward = true
	g := Apply(b.Giving(b.Map(pw.Mul, y, rounded)), Ports{Gathered: []int{w.Port}})
	require.NoError(t, g.Verify())
	var gathers, casts []bool
	for _, v := range g.Values {
		if v.IsGathered() {
			gathers = append(gathers, v.Backward)
		} else if v.IsCast() {
			casts = append(casts, v.Backward)
		}
	}
	require.Equal(t, []bool{false, true}, gathers)
	require.Equal(t, []bool{false, true}, casts)
}
