package engine

import (
	"errors"
	"slices"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/update"
)

// Update is some parameters, each with its settings and a solver's memory of it.
type Update struct {
	Params   []*state.Param
	Settings []update.Settings
	Slots    []*state.Slot
	// MaxNorm limits the joint norm of the gradients, unless it is +Inf.
	MaxNorm float64
	// Seed decides, with the parameters' counts of updates, how bf16 state is rounded.
	Seed uint64
	// Narrowed says that the gradients come from a run in narrower types than were declared.
	Narrowed bool
	// Shard is the elements of each parameter that are updated. Only their gradients are cleared.
	Shard cluster.Shard
}

func (u Update) hasFaults() bool {
	return slices.ContainsFunc(u.Params, func(p *state.Param) bool { return p.Faulty })
}

func (u Update) hasShards() bool { return slices.ContainsFunc(u.Params, (*state.Param).IsSharded) }

func (u Update) gradients() []*state.Tensor {
	all := make([]*state.Tensor, len(u.Params))
	for i, p := range u.Params {
		all[i] = p.Exact()
	}
	return all
}

// widenSums takes in what the program has done to the gradients that are shown.
func (u Update) widenSums(r *state.Residence) (err error) {
	for _, p := range u.Params {
		if p.Sum.IsBound() {
			err = errors.Join(err, p.Widen(r))
		}
	}
	return err
}

func (u Update) clear(r *state.Residence) (err error) {
	for _, p := range u.Params {
		err = errors.Join(err, p.Clear(r))
	}
	return err
}

func (u Update) touch() {
	for _, p := range u.Params {
		p.Weight.Touch()
	}
}

// finish follows a program that has changed the weights, and cleared the gradients that it has read.
func (u Update) finish(r *state.Residence) (err error) {
	u.touch()
	for i, p := range u.Params {
		u.Slots[i].SetCount(u.Slots[i].Count() + 1)
		p.Cleared = true
		if p.Sum.IsBound() {
			err = errors.Join(err, p.Clear(r))
		}
	}
	return err
}

// Updater runs the programs of steps on one device.
type Updater struct {
	engine    *Engine
	residence *state.Residence
	// programs is the latest used first.
	programs []*stepProgram
	// forms is room for those of the next program.
	forms []update.Form
	// These serve turns.
	overlaps mem.Overlaps
	sharing  mem.Sharing
}

// stepProgram is an update of parameters that have the given forms, or else their measurement.
type stepProgram struct {
	*Program
	forms []update.Form
	// factor is what a measurement multiplies the gradients by, and 0 in an update.
	factor float64
	// numbers is what port 0 takes or gives, and wide the same in float64.
	numbers []float32
	wide    []float64
	key     [2]uint32
}

// maxPrograms serves several solvers, and subsets of parameters that take turns.
const maxPrograms = 16

// NewUpdater returns an updater that holds nothing yet.
func NewUpdater(e *Engine) *Updater {
	return &Updater{engine: e, residence: state.NewResidence(e.Host, e.Device), sharing: mem.Sharing{}}
}

// Close frees the programs, and brings back what the device holds.
func (u *Updater) Close() error {
	for _, p := range u.programs {
		p.Close()
	}
	u.programs = nil
	return u.residence.Close()
}

// settle ends the work on the CPU, which copies only what is not dense, and keeps nothing.
func (u *Updater) settle(err error) error {
	if !u.engine.Device.SharesHostMemory() {
		return err
	}
	return errors.Join(err, u.residence.Evict())
}

func (u *Updater) program(forms []update.Form, factor float64) (*stepProgram, error) {
	at := slices.IndexFunc(u.programs, func(p *stepProgram) bool { return p.factor == factor && slices.Equal(p.forms, forms) })
	if at < 0 {
		made, err := u.compile(forms, factor)
		if err != nil {
			return nil, err
		}
		if len(u.programs) == maxPrograms {
			u.programs[maxPrograms-1].Close()
			u.programs = u.programs[:maxPrograms-1]
		}
		at = len(u.programs)
		u.programs = append(u.programs, made)
	}
	p := u.programs[at]
	copy(u.programs[1:], u.programs[:at])
	u.programs[0] = p
	return p, nil
}

func (u *Updater) compile(forms []update.Form, factor float64) (*stepProgram, error) {
	p := &stepProgram{forms: slices.Clone(forms), factor: factor}
	build := func() *ir.Graph { return update.SquaresGraph(forms, p.factor) }
	p.numbers = make([]float32, len(forms))
	if p.factor == 0 {
		build = func() *ir.Graph { return update.Graph(forms) }
		p.numbers = make([]float32, len(forms)*update.NumbersEach)
	}
	config := compile.Config{Device: u.engine.Device}
	executable, err := executables.get(digestOfStep(forms, factor, config), func() (*compile.Executable, error) { return compile.Compile(build(), config) })
	if err != nil {
		return nil, err
	}
	p.Program = u.engine.NewProgram(executable, nil)
	p.wide = make([]float64, len(p.numbers))
	p.Bind(update.NumbersPort, mem.Of(mem.F32, p.numbers))
	if p.factor != 0 && update.AnyWide(forms) {
		p.Bind(update.NumbersPort, mem.Of(mem.F64, p.wide))
	}
	if p.factor == 0 {
		p.Bind(update.WideNumbersPort(len(forms)), mem.Of(mem.F64, p.wide))
		p.Bind(update.KeyPort, mem.Of(mem.F32, p.key[:]))
	}
	return p, nil
}

// Step is a whole step outside any training: it applies the update, or else only clears the gradients.
func (u *Updater) Step(up Update) (Measurement, error) {
	if err := up.widenSums(u.residence); err != nil {
		return Measurement{}, err
	}
	size, err := u.measure(up.gradients())
	switch {
	case err != nil:
		return size, err
	case size.Faulty >= 0:
		return size, up.clear(u.residence)
	}
	return size, u.Apply(up, size.Norm)
}

// Apply updates the parameters, whose gradients have the given norm, and clears the gradients.
func (u *Updater) Apply(up Update, norm float64) error {
	if len(up.Params) == 0 {
		return nil
	}
	ends, err := u.turns(up)
	if err != nil {
		return err
	}
	first := 0
	for _, end := range ends {
		if err := u.applyTurn(up.part(first, end), norm); err != nil {
			return err
		}
		first = end
	}
	return nil
}

// applyTurn takes all the memory that it needs before it changes a weight.
func (u *Updater) applyTurn(up Update, norm float64) error {
	const leastInFP32, mostInFP32 = 0x1p-60, 0x1p60
	up.Narrowed = up.Narrowed && (norm == 0 || leastInFP32 < norm && norm < mostInFP32)
	program, err := u.prepare(up, min(1, up.MaxNorm/norm))
	if err == nil {
		err = program.Start() // the next run need not wait for its end
	}
	if err := u.settle(err); err != nil {
		return err
	}
	return up.finish(u.residence)
}

// prepare returns a program that is ready to run. scale is as update.FillNumbers takes it.
func (u *Updater) prepare(up Update, scale float64) (*stepProgram, error) {
	u.forms = slices.Grow(u.forms[:0], len(up.Params))
	forms := u.forms[:len(up.Params)]
	for i, p := range up.Params {
		s, weight := u.settings(up, i), p.Weight.HomeView()
		if err := up.Slots[i].Prepare(u.residence, p.Weight, s, up.Shard); err != nil {
			return nil, err
		}
		_, count := up.Shard.Span(p.Weight.Count())
		forms[i] = update.Form{
			Rule: s.Rule, Count: count, WeightType: weight.Type, GradientType: p.Exact().HomeView().Type,
			MomentType: s.MomentType, Scalar: s.Scalar, Master: s.HasMaster(weight.Type), Wide: s.MomentType == mem.F64,
		}
		forms[i].Bare = forms[i].Wide && s.L1 == 0 && s.L2 == 0 && s.WeightDecay == 0
	}
	program, err := u.program(forms, 0)
	if err != nil {
		return nil, err
	}
	for i := range up.Params {
		switch first, count := i*update.NumbersEach, up.Slots[i].Count()+1; {
		case forms[i].Wide:
			update.FillNumbers(program.wide[first:], u.settings(up, i), count, scale)
		case i > 0 && !forms[i-1].Wide && up.Settings[i] == up.Settings[i-1] && up.Slots[i-1].Count()+1 == count:
			copy(program.numbers[first:], program.numbers[first-update.NumbersEach:first])
		default:
			update.FillNumbers(program.numbers[first:], up.Settings[i], count, scale)
		}
		if err := u.bind(program, up, i); err != nil {
			return nil, err
		}
	}
	program.key = roundingKey(up)
	return program, nil
}

// settings leaves float64 to the CPU, since an accelerator would send each such step there.
func (u *Updater) settings(up Update, i int) update.Settings {
	if u.engine.Device.SharesHostMemory() {
		weight := up.Params[i].Weight
		wasWide := up.Slots[i].Moments[0].Home().Type == mem.F64 && up.Slots[i].Moments[0].IsBound() // and may be past fp32's range
		return up.Settings[i].OnHost(weight.HomeView().Type, weight.Count(), up.Narrowed && !wasWide)
	}
	return up.Settings[i]
}

// roundingKey needs no state of its own, so a resumed run has the same one.
func roundingKey(up Update) [2]uint32 {
	const prime = 1_000_003
	var counts uint64
	for _, s := range up.Slots {
		counts = counts*prime + uint64(s.Count())
	}
	return state.RandomKey(^up.Seed, counts) // dropout has the seed itself
}

func (u *Updater) bind(program *stepProgram, up Update, i int) error {
	p, slot := up.Params[i], up.Slots[i]
	tensors := [update.PortsEach]*state.Tensor{
		update.WeightPort: p.Weight, update.GradientPort: p.Exact(), update.MasterPort: &slot.Master,
	}
	for moment := range slot.Moments {
		tensors[update.FirstMomentPort+moment] = &slot.Moments[moment]
	}
	for port, tensor := range tensors {
		if !program.Uses(update.Port(i, port)) {
			continue
		}
		buffer, err := u.residence.ForWriting(tensor)
		if err != nil {
			return err
		}
		if (port == update.WeightPort || port == update.GradientPort) && tensor.Shard.IsWhole() {
			buffer = buffer.Slice(up.Shard.Span(buffer.Len))
		}
		program.BindResident(update.Port(i, port), buffer)
	}
	return nil
}
