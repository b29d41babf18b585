package optim_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/stat"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/optim"
)

func stepWith(t *testing.T, solver *optim.Adam, p *param, gradient float64) {
	require.NoError(t, p.grad.Memset(vector(p.grad.Dtype(), gradient, 0).Get(0)))
	require.NoError(t, solver.Step([]G.ValueGrad{p}))
}

func ones(dt tensor.Dtype) *param {
	all := slices.Repeat([]float64{1}, 4000)
	return &param{vector(dt, all...), vector(dt, all...)}
}

// The gap from 1 to the next bf16 number is 78 times such an update.
func TestSmallUpdatesAddUpWithoutMasterCopies(t *testing.T) {
	const steps, update, gap = 2000, 1e-4, 1.0 / 128
	solver, err := optim.NewAdam(optim.WithLearnRate(update), optim.WithMoments(dtypes.BFloat16), optim.WithMasterCopies(false))
	require.NoError(t, err)
	p := ones(dtypes.BFloat16)
	for range steps {
		stepWith(t, solver, p, -1)
	}
	mean, deviation := stat.MeanStdDev(numbers(p.value), nil)
	t.Log(mean, deviation)
	// Each update is a coin that comes up once in 78, on its own.
	const chance = update / gap
	want := gap * math.Sqrt(steps*chance*(1-chance))
	require.InDelta(t, 1+steps*update, mean, 4*want/math.Sqrt(4000))
	require.InEpsilon(t, want, deviation, 0.1)
}

// Rounded to nearest, the second moment would stay at its peak, and the steps several times too short.
func TestBF16MomentsDecay(t *testing.T) {
	moved := func(moments tensor.Dtype) float64 {
		solver, err := optim.NewAdam(optim.WithMoments(moments))
		require.NoError(t, err)
		p := ones(tensor.Float32)
		for range 100 {
			stepWith(t, solver, p, 100)
		}
		for range 4000 {
			stepWith(t, solver, p, 1)
		}
		return 1 - stat.Mean(numbers(p.value), nil)
	}
	require.InEpsilon(t, moved(tensor.Float32), moved(dtypes.BFloat16), 0.01)
}

func TestMomentsChangeTheirDtypeBetweenSteps(t *testing.T) {
	trained := func(later ...optim.Option) float64 {
		solver, err := optim.NewAdam(optim.WithLearnRate(0.01))
		require.NoError(t, err)
		p := ones(dtypes.BFloat16)
		for step := range 30 {
			if step%10 == 0 && len(later) > 0 {
				require.NoError(t, solver.Set(later[step/10]))
			}
			stepWith(t, solver, p, math.Cos(float64(step)/5))
		}
		return stat.Mean(numbers(p.value), nil)
	}
	require.InDelta(t, trained(), trained(optim.WithMasterCopies(false), optim.WithMoments(dtypes.BFloat16), optim.WithMasterCopies(true)), 1.0/256)
}

func TestBadStateOptions(t *testing.T) {
	for _, dt := range []tensor.Dtype{dtypes.Float16, tensor.Float64, tensor.Int, {}} {
		_, err := optim.NewAdam(optim.WithMoments(dt))
		require.ErrorContains(t, err, "moments can be float32 or bf16")
	}
	for _, opt := range []optim.Option{optim.WithMoments(tensor.Float32), optim.WithMasterCopies(true)} {
		_, err := optim.NewAdam(optim.WithGroup(nil, opt))
		require.ErrorContains(t, err, "not of a group")
	}
}
