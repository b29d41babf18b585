package cpu

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/update"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/guard"
)

// spy counts the loops that get machine code.
type spy struct {
	*backend
	routines int
}

func (s *spy) Load(steps []kernel.Step, slots int, callees kernel.Callees) (kernel.Sequence, error) {
	loaded, err := s.backend.Load(steps, slots, callees)
	s.routines += len(loaded.(kernel.Generated).Routines())
	return loaded, err
}

// updated returns the bytes of the weights and gradients after some steps.
func updated(t *testing.T, device kernel.Backend, rule update.Rule, moments, typ mem.Type, n int) []byte {
	rng := seeded.Rand(2)
	fill := func(b mem.Buffer) {
		numbers := make([]float32, n)
		for i := range numbers {
			numbers[i] = float32(rng.NormFloat64() * float64(i%5))
		}
		device.Copy(b.Whole(), mem.Of(mem.F32, numbers).Whole())
	}
	buffer := func() mem.Buffer {
		return mem.Buffer{Data: mem.Of(typ, guard.Slice[byte](t, n*typ.Size(), true)).Data, Len: n, Type: typ}
	}
	weight, gradient := buffer(), buffer()
	settings := update.Settings{Rule: rule, LearnRate: 0.1, Beta1: 0.8, Beta2: 0.9, Epsilon: 0.01, WeightDecay: 0.2, L1: 0.03, L2: 0.04, Batch: 2, Clip: 1.5}
	settings.MomentType, settings.NoMaster = moments, true
	p := state.NewParam(state.Key{}, &state.Tensor{Shape: []int{n}, Type: typ})
	p.Weight.Bind(weight.Whole())
	p.Gradient.Bind(gradient.Whole())
	step := engine.Update{Narrowed: true, MaxNorm: 3, Params: []*state.Param{p}, Settings: []update.Settings{settings}, Slots: []*state.Slot{{}}}
	updater := engine.NewUpdater(engine.OnHost(device))
	fill(weight)
	for range 3 {
		fill(gradient)
		require.NoError(t, updater.Apply(step, 4))
	}
	return slices.Concat(mem.As[byte](weight), mem.As[byte](gradient))
}

func TestEachUpdateHasMachineCodeWithTheInterpretersBits(t *testing.T) {
	for _, b := range available()[:len(available())-1] {
		t.Run(b.Name(), func(t *testing.T) {
			t.Setenv("AMP_DEBUG", "generate")
			interpreted := *b.set
			interpreted.Assembler = nil
			for _, rule := range []update.Rule{update.Adam, update.RMSProp, update.AdaGrad, update.Momentum, update.Plain} {
				for _, types := range [][2]mem.Type{{mem.F32, mem.F32}, {mem.F32, mem.F64}, {mem.BF16, mem.F32}, {mem.BF16, mem.BF16}} {
					moments, typ := types[0], types[1]
					if typ == mem.BF16 && rule != update.Adam {
						continue // only package optim does without master copies
					}
					for _, n := range []int{2, 32, 2*maxStrip + 19} {
						if typ == mem.F64 {
							n += 1 << 16 // a smaller one is updated in float64
						}
						s := &spy{backend: b}
						require.Equal(t, updated(t, &backend{set: &interpreted}, rule, moments, typ, n), updated(t, s, rule, moments, typ, n))
						require.Positive(t, s.routines, "rule %d, %d elements of %v", rule, n, typ)
					}
				}
			}
		})
	}
}
