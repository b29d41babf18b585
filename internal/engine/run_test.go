package engine

import (
	"io"
	"log/slog"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/update"
)

const (
	xPort = ir.FirstFreePort + iota
	zPort
	wPort
	vPort
	costPort
	wGradientPort
	vGradientPort
	meanPort
	variancePort
)

// model has the cost x·w + gain·Σ(z⊙v), so the gradients are x and gain·z. Only the first term is in half precision.
// Its batch norm sees x as the mean, and z as the variance.
type model struct {
	*Session
	*Trainer
	t         *testing.T
	x, z      []float32
	gain      float64
	w, v      *state.Param
	norm      *state.Norm
	optimizer state.Optimizer
}

func newModel(t *testing.T, format, weights mem.Type) *model {
	m := &model{Trainer: NewTrainer(state.NewTraining(false, 1)), t: t, x: []float32{1, 0.5}, z: []float32{3, 5}, gain: 1}
	m.Use(hostOf(t), state.Scaling{Default: format == mem.F16}, 3, nil)
	m.Session = NewSession(privateEngine(t), m.Trainer, m, Options{Format: format})
	owner := state.NewOwner(new(state.Shelf))
	newParam := func(id int64, name string) *state.Param {
		p := state.NewParam(state.Key{Owner: owner, ID: id}, &state.Tensor{Name: name, Shape: []int{2}, Type: weights})
		p.Weight.Bind(mem.Alloc(weights, 2).Whole())
		p.Gradient.Bind(mem.Alloc(weights, 2).Whole())
		return p
	}
	m.w, m.v = newParam(0, "w"), newParam(1, "v")
	m.norm = state.NewNorm("bn", state.Statistics{mem.Of(mem.F32, []float32{0, 0}), mem.Of(mem.F32, []float32{1, 1})})
	m.Join(&state.Member{Owner: owner, Params: []*state.Param{m.w, m.v}, Norms: []*state.Norm{m.norm}})
	return m
}

func (m *model) Import(precision Precision) (*Module, error) {
	b, weights := new(ir.Builder), m.w.Weight.Type
	input := func(name string, port int, t mem.Type) *ir.Value {
		b.Origin = &ir.Origin{Name: name}
		return b.Input(port, t, 2)
	}
	x, z := input("x", xPort, mem.F32), input("z", zPort, mem.F32)
	w, v := input("w", wPort, weights), input("v", vPort, weights)
	b.Origin = &ir.Origin{Name: "product", Class: ir.Half}
	if slices.Contains(precision.Moves.FP32, "product") {
		b.Origin.Class = ir.Full
	}
	// With two rows, the backward pass is a product in half precision too.
	rows := b.Place([]*ir.Value{b.Reshape(x, 1, 2)}, []ir.Box{ir.NewBox(2)}, 2, 2)
	product := b.MatMul(rows, b.Reshape(w, 2, 1), mem.F32)
	b.Origin = &ir.Origin{Node: 1, Name: "cost", Class: ir.Full, Float64: weights == mem.F64}
	b.Origin.Wide = precision.Narrowing == autocast.Nowhere && b.Origin.Float64 || slices.Contains(precision.Moves.Float64, "cost")
	second := b.With(pointwise.Mul, b.Map(pointwise.Mul, z, v), m.gain)
	cost := b.Reduce(pointwise.Add, b.Map(pointwise.Add, b.Reshape(product, 2), second), 0)
	gradients := weights
	if weights == mem.F16 && precision.Scaled {
		gradients = mem.F32
	}
	return &Module{
		Graph: b.Graph([]ir.Output{
			{Value: cost, Port: costPort, Type: mem.F64}, {Value: x, Port: meanPort}, {Value: z, Port: variancePort},
			{Value: b.Gradient(cost, w), Port: wGradientPort, Type: gradients, Accumulate: true, Checked: true},
			{Value: b.Gradient(cost, v), Port: vGradientPort, Type: gradients, Accumulate: true, Checked: true},
		}),
		CostPorts: []int{costPort},
		Gradients: []GradientPort{{wGradientPort, m.w}, {vGradientPort, m.v}},
		Norms:     []NormPorts{{[2]int{meanPort, variancePort}, m.norm, 0.5}},
		Inputs:    m.inputs,
		NodeOf:    nodeOf,
	}, nil
}

func nodeOf(v *ir.Value) Node {
	name := v.Origin.Name
	return Node{Name: name, MoveName: name, Ref: name}
}

func (m *model) inputs(func(int) bool) ([]Input, error) {
	input := func(port int, b mem.Buffer, isParam bool) Input {
		return Input{Port: port, Home: b.Whole(), Elements: b, IsParam: isParam}
	}
	return []Input{
		input(xPort, mem.Of(mem.F32, m.x), false), input(zPort, mem.Of(mem.F32, m.z), false),
		input(wPort, m.w.Weight.Home().Buffer, true), input(vPort, m.v.Weight.Home().Buffer, true),
	}, nil
}

// moveToAccelerator must come before the first run.
func (m *model) moveToAccelerator() *accelerator {
	device := newAccelerator(m.t)
	m.engine = On(hostOf(m.t), device)
	m.Reside(m.engine)
	return device
}

func (m *model) run(how Run) Outcome {
	m.t.Helper()
	how.Values = func() ([]mem.Buffer, error) { return nil, nil }
	outcome, err := m.Run(how)
	require.NoError(m.t, err)
	return outcome
}

// step subtracts the gradients from the weights.
func (m *model) step(params ...*state.Param) error {
	slots, err := m.optimizer.Slots(hostOf(m.t), params)
	require.NoError(m.t, err)
	settings := update.Settings{Rule: update.Plain, LearnRate: 1, Batch: 1, Clip: math.Inf(1)}
	return m.Step(Step{
		Update:    Update{Params: params, Settings: slices.Repeat([]update.Settings{settings}, len(params)), Slots: slots, MaxNorm: math.Inf(1)},
		Optimizer: &m.optimizer, Ref: func(int) any { return nil },
	})
}

// read returns the elements of all the tensors.
func (m *model) read(tensors ...*state.Tensor) (all []float32) {
	require.NoError(m.t, m.Residence().Download())
	for _, tensor := range tensors {
		numbers := make([]float32, 2)
		hostOf(m.t).Copy(mem.Of(mem.F32, numbers).Whole(), tensor.Home())
		all = append(all, numbers...)
	}
	return all
}

func (m *model) gradients() []float32  { return m.read(m.w.Exact(), m.v.Exact()) }
func (m *model) weights() []float32    { return m.read(m.w.Weight, m.v.Weight) }
func (m *model) statistics() []float32 { return m.read(m.norm.Running[:]...) }

var (
	nan   = float32(math.NaN())
	quiet = slog.New(slog.NewTextHandler(io.Discard, nil))
)

func TestRunsAddUpUntilAStep(t *testing.T) {
	for _, resident := range []bool{false, true} {
		m, device := newModel(t, mem.BF16, mem.F32), newAccelerator(t)
		if resident {
			device = m.moveToAccelerator()
		}
		m.run(Run{Stepped: true})
		m.run(Run{Stepped: true})
		require.Equal(t, []float32{2, 1, 6, 10}, m.gradients())
		require.NoError(t, m.step(m.w, m.v))
		require.Equal(t, []float32{-2, -1, -6, -10}, m.weights())
		require.Equal(t, []float32{0, 0, 0, 0}, m.gradients())
		require.InDelta(t, math.Sqrt(4+1+36+100), m.Latest.Norm, 1e-5)

		m.run(Run{Stepped: true})
		require.Equal(t, -2-0.5-18-50, m.Latest.Loss)
		m.Close()
		require.NoError(t, m.Fetch())
		require.Empty(t, device.live)
	}
}

// The first scale, 65536, is past the range of fp16. So each run here is repeated, and v is sound in every try.
func TestARepeatedRunAddsEachGradientOnce(t *testing.T) {
	for name, c := range map[string]struct {
		weights  mem.Type
		resident bool
	}{
		"fp32": {mem.F32, false}, "fp16": {mem.F16, false}, "bf16": {mem.BF16, false}, "on an accelerator": {mem.F32, true},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel(t, mem.F16, c.weights)
			if c.resident {
				m.moveToAccelerator()
			}
			m.z[0], m.z[1] = 0.25, 0.125
			first := m.Progress.Scaler
			for runs := float32(1); runs <= 2; runs++ {
				m.Progress.Scaler = first
				require.Empty(t, m.run(Run{CannotSkip: true}).Faulty)
				require.Equal(t, 32768.0, m.Scale())
				require.Equal(t, []float32{runs, runs / 2, runs / 4, runs / 8}, m.gradients())
			}
			require.EqualValues(t, 2, m.Progress.Draws)
			require.Equal(t, state.Counts{Steps: 2}, m.Counts())
			require.Equal(t, []float32{0.75, 0.375, 0.4375, 0.34375}, m.statistics())
		})
	}
}

func TestARunThatIsRepeatedAfterHealingAddsEachGradientOnce(t *testing.T) {
	m := newModel(t, mem.F16, mem.F32)
	m.Healing = quiet
	m.run(Run{CannotSkip: true})
	m.x[0] = 1e6
	require.Empty(t, m.run(Run{CannotSkip: true}).Faulty)
	require.Equal(t, []string{"product"}, m.Moves().FP32)
	require.Equal(t, []float32{1e6 + 1, 1, 6, 10}, m.gradients())
	require.Equal(t, 32768.0, m.Scale(), "the scale was not at fault")
}

func TestARunThatIsRepeatedInFloat64AddsEachGradientOnce(t *testing.T) {
	m := newModel(t, mem.BF16, mem.F64)
	m.Healing, m.gain = quiet, 0x1p100
	m.run(Run{Stepped: true})
	m.z[0] = 0x1p100
	require.Empty(t, m.run(Run{Stepped: true}).Faulty)
	require.Equal(t, []string{"cost"}, m.Moves().Float64)
	require.Equal(t, []float32{2, 1}, m.read(m.w.Gradient))
	require.Equal(t, []float64{0x1p200, 10 * 0x1p100}, mem.As[float64](m.v.Gradient.Home().Buffer))
}

// In bf16, 256 + 1 is 256.
func TestHalfPrecisionNeverAccumulates(t *testing.T) {
	m := newModel(t, mem.BF16, mem.BF16)
	for _, x := range []float32{256, 1, 1, 1} {
		m.x[0] = x
		m.run(Run{Stepped: true})
	}
	require.Equal(t, []float32{259, 2, 12, 20}, m.gradients())
	require.Equal(t, []float32{260, 2}, m.read(m.w.Gradient))
}

func TestAnOverflowSkipsTheStepAndHalvesTheScale(t *testing.T) {
	m := newModel(t, mem.F16, mem.F32)
	require.Equal(t, []*state.Param{m.w}, m.run(Run{Stepped: true}).Faulty)
	require.Equal(t, []float32{0, 0, 3, 5}, m.gradients(), "a finite gradient stays until the step")
	require.NoError(t, m.step(m.w, m.v))
	require.Equal(t, []float32{0, 0, 0, 0}, m.weights())
	require.Equal(t, []float32{0, 0, 0, 0}, m.gradients())
	require.Equal(t, []float32{0, 0, 1, 1}, m.statistics())
	require.Equal(t, 32768.0, m.Scale())

	m.run(Run{Stepped: true})
	require.NoError(t, m.step(m.w, m.v))
	require.Equal(t, []float32{-1, -0.5, -3, -5}, m.weights())
	require.Equal(t, state.Counts{Steps: 2, Skipped: 1}, m.Counts())
}

func TestAStepThatLeavesOutTheFaultyGradientGoesAhead(t *testing.T) {
	m := newModel(t, mem.BF16, mem.F32)
	m.x[0] = nan
	require.True(t, m.run(Run{Stepped: true}).Warn)
	require.NoError(t, m.step(m.v))
	require.Equal(t, []float32{0, 0, -3, -5}, m.weights())
	require.Equal(t, []float32{0, 0, 1, 1}, m.statistics(), "only finite statistics are blended")
}

func TestSkipsThatNoScaleCuresEndInAnErrorThatNamesTheInput(t *testing.T) {
	m := newModel(t, mem.F16, mem.F32)
	m.x[0] = nan
	for range m.MaxSkips - 1 {
		m.run(Run{Stepped: true})
		require.NoError(t, m.step(m.w, m.v))
	}
	m.run(Run{Stepped: true})
	require.EqualError(t, m.step(m.w, m.v), `NaN first appeared at node "x"`)
	require.Equal(t, state.BadInput, m.Latest.Cause.Reason)
	require.Equal(t, 65536.0, m.Scale())
	require.Equal(t, []float32{0, 0, 0, 0}, m.weights())
}

func TestANaNThatTheProgramPutsInAGradientSkipsTheStep(t *testing.T) {
	m := newModel(t, mem.BF16, mem.F32)
	m.run(Run{Stepped: true})
	mem.As[float32](m.v.Gradient.Home().Buffer)[1] = nan
	require.NoError(t, m.step(m.w, m.v))
	require.Equal(t, []float32{0, 0, 0, 0}, m.weights())
	require.Equal(t, &state.Cause{Node: "v", Phase: state.InProgram, Reason: state.ChangedByProgram, NaN: true}, m.Latest.Cause)
}

func TestTheNormHoldsWhereItsSquareLeavesFP32(t *testing.T) {
	u := NewUpdater(privateEngine(t))
	for _, unit := range []float32{0x1p-120, 1, 0x1p120} {
		size, err := u.measure([]*state.Tensor{state.TensorAt(mem.Of(mem.F32, []float32{3 * unit}).Whole()), state.TensorAt(mem.Of(mem.F32, []float32{-4 * unit}).Whole())})
		require.NoError(t, err)
		require.Equal(t, Measurement{5 * float64(unit), -1}, size)
	}
}
