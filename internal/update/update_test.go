package update

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

func hostOf(t *testing.T) kernel.Backend {
	host, err := cpu.Backend()
	require.NoError(t, err)
	return host
}

// load returns a function that runs a graph on the memory of its ports.
func load(t *testing.T, g *ir.Graph, ports map[int]mem.Buffer) func() {
	host := hostOf(t)
	x, err := compile.Compile(g, compile.Config{Device: host, Verify: true})
	require.NoError(t, err)
	slots, arena := make(kernel.Slots, x.SlotCount()), mem.Alloc(mem.Bytes, x.Arena.Size)
	for port := range x.Ports {
		slots[port] = ports[port].Data
	}
	for i, slot := range x.Arena.Slots {
		slots[slot] = arena.Slice(x.Arena.Offsets[i], 0).Data
	}
	var code []kernel.Step
	for _, step := range x.Steps {
		code = append(code, step.Code)
	}
	sequence, err := host.Load(code, len(slots), nil)
	require.NoError(t, err)
	t.Cleanup(sequence.Close)
	return func() { require.NoError(t, sequence.Run(slots)) }
}

// param is the memory of one parameter's update, and its program.
type param struct {
	Settings
	t     *testing.T
	ports map[int]mem.Buffer
	run   func()
	count int
}

func newParam(t *testing.T, s Settings, typ mem.Type, weights ...float64) *param {
	n := len(weights)
	gradient := mem.Alloc(mem.F32, n)
	p := &param{Settings: s, t: t, ports: map[int]mem.Buffer{
		NumbersPort: mem.Alloc(mem.F32, NumbersEach), KeyPort: mem.Alloc(mem.F32, 2),
		Port(0, WeightPort): mem.Alloc(typ, n), Port(0, MasterPort): mem.Alloc(mem.F32, n),
		Port(0, GradientPort):    gradient,
		Port(0, FirstMomentPort): mem.Alloc(s.MomentType, n), Port(0, FirstMomentPort+1): mem.Alloc(s.MomentType, n),
	}}
	form := Form{Rule: s.Rule, Count: n, WeightType: typ, MomentType: s.MomentType, Scalar: s.Scalar, Master: s.HasMaster(typ)}
	p.run = load(t, Graph([]Form{form}), p.ports)
	p.set(WeightPort, weights...)
	return p
}

func (p *param) set(port int, numbers ...float64) {
	hostOf(p.t).Copy(p.ports[Port(0, port)].Whole(), mem.Of(mem.F64, numbers).Whole())
}

func (p *param) get(port int) []float64 {
	b := p.ports[Port(0, port)]
	numbers := make([]float64, b.Len)
	hostOf(p.t).Copy(mem.Of(mem.F64, numbers).Whole(), b.Whole())
	return numbers
}

func (p *param) step(scale float64, gradient ...float64) {
	p.count++
	p.set(GradientPort, gradient...)
	FillNumbers(mem.As[float32](p.ports[NumbersPort]), p.Settings, p.count, scale)
	p.run()
}

// element is one weight and its moments, in float64.
type element struct {
	weight  float64
	moments [MaxMoments]float64
}

// step is each rule as it is usually written, with gorgonia's habits for scalars.
func (e *element) step(s Settings, count, g float64) {
	clip := func(x float64) float64 { return max(-s.Clip, min(x, s.Clip)) }
	regularised := func(x float64) float64 {
		sign := math.Copysign(1, x)
		if x == 0 && (!s.Scalar || s.Rule == Adam) {
			sign = 0
		}
		return clip((g + s.L1*sign + s.L2*x) / s.Batch)
	}
	w, m := e.weight, &e.moments
	switch s.Rule {
	case Adam:
		g = regularised(w)
		m[0] = s.Beta1*m[0] + (1-s.Beta1)*g
		m[1] = s.Beta2*m[1] + (1-s.Beta2)*g*g
		mean, square := m[0]/(1-math.Pow(s.Beta1, count)), m[1]/(1-math.Pow(s.Beta2, count))
		e.weight -= s.LearnRate * (mean/(math.Sqrt(square)+s.Epsilon) + s.WeightDecay*w)
	case RMSProp:
		m[0] = s.Beta2*m[0] + (1-s.Beta2)*g*g
		if !s.Scalar {
			g = clip(g)
		}
		e.weight -= s.LearnRate*g/math.Sqrt(m[0]+s.Epsilon) + s.L2*w
	case AdaGrad:
		if s.Scalar {
			m[0] = 0
		}
		m[0] += g * g
		e.weight -= s.LearnRate*clip(g)/math.Sqrt(m[0]+s.Epsilon) + s.L2*w
	case Momentum:
		if s.Scalar {
			m[0] = -s.LearnRate * regularised(w)
		} else {
			m[0] = s.Beta1*m[0] - s.LearnRate*regularised(m[0])
		}
		e.weight += m[0]
	case Plain:
		e.weight -= s.LearnRate * regularised(w)
	}
}

// plainly has no regulariser, and no clip.
func plainly(rule Rule) Settings {
	return Settings{Rule: rule, LearnRate: 0.125, Beta1: 0.8, Beta2: 0.9, Epsilon: 0.01, Batch: 1, Clip: math.Inf(1)}
}

func TestEachRuleFollowsItsFormula(t *testing.T) {
	for rule := Adam; rule < RuleCount; rule++ {
		full := plainly(rule)
		full.WeightDecay, full.L1, full.L2, full.Batch, full.Clip = 0.2, 0.05, 0.15, 2, 0.4
		scalar := full
		scalar.Scalar = true
		for name, s := range map[string]Settings{"plainly": plainly(rule), "with all settings": full, "for a scalar": scalar} {
			t.Run(fmt.Sprint(rule, " ", name), func(t *testing.T) { requireFormula(t, s) })
		}
	}
}

// Each step starts from what the program has, or else rounding could change the sign in the L1 term.
func requireFormula(t *testing.T, s Settings) {
	const scale = 0.5
	random, weights := seeded.Rand(0), []float64{0, 1, -1, 0.25, -3, 2, 0.5}
	p := newParam(t, s, mem.F32, weights...)
	for count := 1.0; count <= 4; count++ {
		var gradient []float64
		var want [1 + MaxMoments][]float64
		for i, w := range p.get(WeightPort) {
			gradient = append(gradient, float64(random.IntN(257)-128)/32)
			e := element{w, [...]float64{p.get(FirstMomentPort)[i], p.get(FirstMomentPort + 1)[i]}}
			e.step(s, count, scale*gradient[i])
			for part, x := range [...]float64{e.weight, e.moments[0], e.moments[1]} {
				want[part] = append(want[part], x)
			}
		}
		p.step(scale, gradient...)
		for part, port := range []int{WeightPort, FirstMomentPort, FirstMomentPort + 1} {
			require.InDeltaSlice(t, want[part], p.get(port), 4e-6, "step %v, port %d", count, port)
		}
		require.Equal(t, make([]float64, len(weights)), p.get(GradientPort))
	}
}

func TestNoFiniteGradientSpoilsAWeightOrAMoment(t *testing.T) {
	for _, rule := range []Rule{Adam, RMSProp, AdaGrad} {
		s := plainly(rule)
		s.Epsilon = 0
		p := newParam(t, s, mem.F32, 1, 1)
		p.step(1, 0, math.MaxFloat32)
		require.Equal(t, 1.0, p.get(WeightPort)[0], rule)
		require.Less(t, p.get(WeightPort)[1], 1.0, rule)
		for _, port := range []int{WeightPort, FirstMomentPort, FirstMomentPort + 1} {
			require.True(t, hostOf(t).Finite(p.ports[Port(0, port)]), rule)
		}
	}
}

func TestAFloat64WeightKeepsItsDigits(t *testing.T) {
	p := newParam(t, plainly(Plain), mem.F64, 1+0x1p-40)
	p.step(1, 0x1p-30)
	require.Equal(t, []float64{1 + 0x1p-40 - 0x1p-33}, p.get(WeightPort))
}

func TestAMasterCopyKeepsSmallChangesUntilItsWeightIsEdited(t *testing.T) {
	for _, typ := range []mem.Type{mem.F16, mem.BF16} {
		p := newParam(t, plainly(Plain), typ, 1, 1)
		p.step(1, 0x1p-12, 0x1p-12)
		p.set(WeightPort, 1, 3)
		p.step(1, 0x1p-12, 0x1p-12)
		require.Equal(t, []float64{1 - 0x1p-14, 3 - 0x1p-15}, p.get(MasterPort), typ)
		require.Equal(t, []float64{1, 3}, p.get(WeightPort), typ)
	}
}

// Rounding to nearest would lose a change of a quarter of a unit in the last place.
func TestBF16WithoutAMasterIsRightOnAverage(t *testing.T) {
	const count, unit = 4096, 0x1p-7
	s := plainly(Plain)
	s.NoMaster, s.LearnRate = true, 1
	p := newParam(t, s, mem.BF16, slices.Repeat([]float64{1}, count)...)
	p.step(1, slices.Repeat([]float64{-unit / 4}, count)...)
	tally := map[float64]int{}
	for _, w := range p.get(WeightPort) {
		tally[w]++
	}
	require.Equal(t, count, tally[1]+tally[1+unit])
	require.InDelta(t, count/4, tally[1+unit], 140) // five standard deviations
}

func TestSquaresGraphSumsEachGradientApart(t *testing.T) {
	sums := make([]float32, 2)
	ports := map[int]mem.Buffer{0: mem.Of(mem.F32, sums), 1: mem.Of(mem.F32, []float32{1, -2}), 2: mem.Of(mem.F64, []float64{3})}
	load(t, SquaresGraph([]Form{{Count: 2}, {Count: 1, GradientType: mem.F64}}, 2), ports)()
	require.Equal(t, []float32{20, 36}, sums)
}

func TestValidate(t *testing.T) {
	for _, c := range []struct {
		change func(*Settings)
		// adam and older are part of the error for Adam and for another rule, or empty for none.
		adam, older string
	}{
		{func(*Settings) {}, "", ""},
		{func(s *Settings) { s.LearnRate = -1 }, "learning rate", ""},
		{func(s *Settings) { s.Beta1 = 1 }, "beta1", ""},
		{func(s *Settings) { s.Clip = 0 }, "clip", ""},
		{func(s *Settings) { s.Clip = math.NaN() }, "clip", "clip"},
		{func(s *Settings) { s.Epsilon = math.NaN() }, "epsilon", "epsilon"},
		{func(s *Settings) { s.L2 = math.Inf(1) }, "L2", "L2"},
		{func(s *Settings) { s.Batch = 0 }, "batch size", "batch size"},
	} {
		for rule, want := range map[Rule]string{Adam: c.adam, Momentum: c.older} {
			s := plainly(rule)
			c.change(&s)
			if want == "" {
				require.NoError(t, s.Validate())
			} else {
				require.ErrorContains(t, s.Validate(), want)
			}
		}
	}
}

func TestStateBytes(t *testing.T) {
	lean := Settings{Rule: Adam, MomentType: mem.BF16, NoMaster: true}
	require.Equal(t, 8, plainly(Adam).StateBytes(mem.F32))
	require.Equal(t, 12, plainly(Adam).StateBytes(mem.BF16))
	require.Equal(t, 4, lean.StateBytes(mem.BF16))
	require.Equal(t, 8, lean.StateBytes(mem.F16), "fp16 always has a master copy")
	require.Zero(t, plainly(Foreign).StateBytes(mem.F16))
}
