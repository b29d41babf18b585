package train

import (
	"errors"
	"slices"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/runner"
)

// Update is what a solver asks for in one step.
type Update struct {
	Params []Param
	// Solver is nil for a solver that we do not know.
	Solver *Solver
	// MaxNorm limits the joint norm of the gradients, unless it is +Inf.
	MaxNorm float64
	// Seed decides, with the parameters' counts of updates, how bf16 state is rounded.
	Seed uint64
	// Shard is the elements of each parameter that are updated. Only their gradients are cleared.
	Shard cluster.Shard
}

// Updater compiles and runs the programs of steps. They run on the device if that holds all the
// parameters, and otherwise on the host.
type Updater struct {
	host, device *site
}

// site is a place to run those programs.
type site struct {
	*Residence
	// programs is the latest used first.
	programs []*program
	cache    *compile.Cache
}

// program is an update of parameters that have the given forms, or else their measurement.
type program struct {
	*runner.Instance
	forms []form
	purpose
	// numbers is what port 0 takes or gives.
	numbers []float32
	key     [2]uint32
	verdict [2]float32
}

type purpose struct {
	// factor is what a measurement multiplies the gradients by, and 0 in an update.
	factor  float64
	guarded bool
}

// maxPrograms serves several solvers, and subsets of parameters that take turns.
const maxPrograms = 16

// NewUpdater returns an updater for the parameters that residence may come to hold. cache may be nil.
func NewUpdater(residence *Residence, cache *compile.Cache) *Updater {
	return &Updater{
		host:   &site{Residence: NewResidence(residence.host, residence.host), cache: cache},
		device: &site{Residence: residence, cache: cache},
	}
}

// Close frees the programs.
func (u *Updater) Close() {
	for _, s := range []*site{u.host, u.device} {
		for _, p := range s.programs {
			p.Close()
		}
		s.programs = nil
	}
}

func (s *site) program(forms []form, why purpose) (*program, error) {
	at := slices.IndexFunc(s.programs, func(p *program) bool { return p.purpose == why && slices.Equal(p.forms, forms) })
	if at < 0 {
		made, err := s.compile(forms, why)
		if err != nil {
			return nil, err
		}
		if len(s.programs) == maxPrograms {
			s.programs[maxPrograms-1].Close()
			s.programs = s.programs[:maxPrograms-1]
		}
		at = len(s.programs)
		s.programs = append(s.programs, made)
	}
	p := s.programs[at]
	copy(s.programs[1:], s.programs[:at])
	s.programs[0] = p
	return p, nil
}

func (s *site) compile(forms []form, why purpose) (*program, error) {
	p := &program{forms: forms, purpose: why}
	var g *ir.Graph
	if p.factor == 0 {
		g, p.numbers = updateGraph(forms, p.guarded), make([]float32, len(forms)*int(numberCount))
	} else {
		g, p.numbers = squaresGraph(forms, p.factor), make([]float32, len(forms))
	}
	executable, err := s.cache.Compile(g, compile.Config{Device: s.device})
	if err != nil {
		return nil, err
	}
	p.Instance = runner.New(executable, s.device, nil)
	p.Bind(numbersPort, mem.Of(mem.F32, p.numbers))
	if p.factor == 0 {
		p.Bind(keyPort, mem.Of(mem.F32, p.key[:]))
		p.Bind(verdictPort, mem.Of(mem.F32, p.verdict[:]))
	}
	return p, nil
}

func (u *Updater) deviceHolds(params []Param) bool {
	return !slices.ContainsFunc(params, func(p Param) bool { return !u.device.Holds(p.Value) || !u.device.Holds(p.Gradient) })
}

// Apply updates the parameters, whose gradients have the given norm, and clears the gradients.
func (u *Updater) Apply(update Update, norm float64) error {
	switch {
	case len(update.Params) == 0:
		return nil
	case u.deviceHolds(update.Params):
		return u.device.apply(update, norm)
	}
	return u.device.OnHost(func() error {
		// The host's site copies only what is not dense.
		return errors.Join(u.host.apply(update, norm), u.host.Evict())
	})
}

// apply takes all the memory that it needs before it changes a weight.
func (s *site) apply(update Update, norm float64) error {
	program, memories, err := s.prepare(update, min(1, update.MaxNorm/norm), false)
	if err != nil {
		return err
	}
	if err := program.Run(); err != nil {
		return err
	}
	for _, m := range memories {
		m.count++
	}
	return nil
}

// prepare returns a program that is ready to run. scale is its number normScale.
func (s *site) prepare(update Update, scale float64, guarded bool) (*program, []*memory, error) {
	memories := update.Solver.find(s.host, update.Params)
	forms := make([]form, len(memories))
	for i, p := range update.Params {
		memories[i] = update.Solver.claim(memories[i], p, i)
		if err := memories[i].prepare(s.Residence, p, update.Shard); err != nil {
			return nil, nil, err
		}
		forms[i] = formOf(p, update.Shard)
	}
	program, err := s.program(forms, purpose{guarded: guarded})
	if err != nil {
		return nil, nil, err
	}
	for i, p := range update.Params {
		for j, x := range numbersFor(p.Settings, memories[i].count+1, scale) {
			program.numbers[i*int(numberCount)+j] = float32(x)
		}
		if err := s.bindUpdate(program, i, p, memories[i]); err != nil {
			return nil, nil, err
		}
	}
	program.key = roundingKey(update.Seed, memories)
	return program, memories, nil
}

// roundingKey needs no state of its own, so a resumed run has the same one.
func roundingKey(seed uint64, memories []*memory) [2]uint32 {
	const prime = 1_000_003
	var counts uint64
	for _, m := range memories {
		counts = counts*prime + uint64(m.count)
	}
	return randomKey(^seed, counts) // dropout has the seed itself
}

func (s *site) bindUpdate(program *program, param int, p Param, m *memory) error {
	homes := [portsEach]mem.View{weightPort: p.Value, gradientPort: p.Gradient, measuredPort: p.Gradient}
	for part, buffer := range m.parts {
		port := firstMomentPort + part
		if part == masterPart {
			port = masterPort
		}
		homes[port] = buffer.Whole()
	}
	for port, home := range homes {
		if !program.Uses(portOf(param, port)) {
			continue
		}
		buffer, err := s.ForWriting(home)
		if err != nil {
			return err
		}
		if port == weightPort || port == gradientPort {
			buffer = buffer.Slice(m.shard.Span(buffer.Len))
		}
		program.BindResident(portOf(param, port), buffer)
	}
	return nil
}
