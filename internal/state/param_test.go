package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/update"
)

// show rounds numbers into the gradient that the program sees.
func show(r *Residence, p *Param, numbers ...float32) {
	r.Host().Copy(p.Gradient.Home(), viewOf(numbers...))
}

func shown(r *Residence, p *Param) []float32 { return widened(r.Host(), p.Gradient.Home().Buffer) }

// withSum returns an fp16 parameter whose gradient is the given sum.
func withSum(t *testing.T, r *Residence, sum ...float32) *Param {
	p := newGraph().add("w", mem.Alloc(mem.F16, len(sum)).Whole())
	p.Sum.Bind(viewOf(sum...))
	require.NoError(t, p.ShowSum(r))
	return p
}

// In bf16, 256 + 1 is 256.
func TestHalfGradientsAreSummedInFP32(t *testing.T) {
	r := residenceOf(t)
	p := newGraph().add("w", mem.Alloc(mem.BF16, 1).Whole())
	show(r, p, 256)
	require.Same(t, p.Gradient, p.Exact())
	for range 5 {
		require.NoError(t, p.Widen(r))
		show(r, p, 1)
		require.NoError(t, p.AddShare(r))
	}
	require.Equal(t, []float32{261}, numbersOf(p.Exact()))
	require.Equal(t, []float32{260}, shown(r, p))

	require.NoError(t, p.Clear(r))
	require.Same(t, p.Gradient, p.Exact())
	require.Equal(t, []float32{0}, shown(r, p))
}

func TestAnEditToAHalfGradientChangesOnlyThoseElementsOfItsSum(t *testing.T) {
	r := residenceOf(t)
	p := withSum(t, r, 2049, 2049, 1e-10)
	require.Equal(t, []float32{2048, 2048, 0}, shown(r, p))
	show(r, p, 2048, 5, 0)
	require.NoError(t, p.Widen(r))
	require.Equal(t, []float32{2049, 5, 1e-10}, numbersOf(p.Sum))
}

func TestZeroingAHalfGradientClearsWhatWasTooSmallToShow(t *testing.T) {
	r := residenceOf(t)
	p := withSum(t, r, 2049, 1e-10)
	show(r, p, 0, 0)
	require.NoError(t, p.Widen(r))
	require.Equal(t, []float32{0, 0}, numbersOf(p.Sum))
}

func TestASnapshotPutsBackNumbersAndZeros(t *testing.T) {
	some, none := []float32{1, 2}, []float32{0, 0}
	restore, err := residenceOf(t).Snapshot([]mem.View{viewOf(some...), viewOf(none...)})
	require.NoError(t, err)
	for range 2 {
		some[0], none[1] = 7, 8
		require.NoError(t, restore())
		require.Equal(t, []float32{1, 2}, some)
		require.Equal(t, []float32{0, 0}, none)
	}
}

func TestAVersionChangesWithTheMemoryOrATouch(t *testing.T) {
	var tensor Tensor
	home := viewOf(1)
	tensor.Bind(home)
	first := tensor.Version()
	tensor.Bind(home)
	require.Equal(t, first, tensor.Version())
	tensor.Touch()
	second := tensor.Version()
	tensor.Bind(viewOf(1))
	require.Less(t, first, second)
	require.Less(t, second, tensor.Version())
}

func TestASampleHasTheElementsOfItsView(t *testing.T) {
	host, buffer := residenceOf(t).Host(), viewOf(0, 1, 2, 3, 4, 5, 6, 7).Buffer
	for stride, want := range map[int][]float64{1: {3, 4, 5}, 2: {3, 5, 7}} {
		view := mem.View{Buffer: buffer, Layout: mem.Layout{Offset: 3, Shape: []int{3}, Strides: []int{stride}}}
		require.Equal(t, want, SampledNumbers(host, view), "stride %d", stride)
	}
}

func TestMomentsKeepTheirNumbersInAnotherTypeAndShard(t *testing.T) {
	r, weight := residenceOf(t), newGraph().add("w", viewOf(0, 0, 0, 0)).Weight
	settings := update.Settings{Rule: update.Momentum}
	var m Memory
	require.NoError(t, m.Prepare(r, weight, settings, cluster.Shard{}))
	copy(numbersOf(&m.Moments[0]), []float32{1, 2, 3, 4})
	require.False(t, m.Moments[1].IsBound())
	require.False(t, m.Master.IsBound())

	settings.MomentType = mem.BF16
	require.NoError(t, m.Prepare(r, weight, settings, cluster.Shard{Rank: 1, Others: 1}))
	require.Equal(t, mem.BF16, m.Moments[0].Home().Type)
	require.Equal(t, []float32{3, 4}, widened(r.Host(), m.Moments[0].Home().Buffer))

	require.ErrorContains(t, m.Prepare(r, weight, settings, cluster.Shard{}), `only one rank's share of its state for "w"`)
}
