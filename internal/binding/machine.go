package binding

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/stock"
)

// Config is a machine's options.
type Config struct {
	Habits
	engine.Options
	VM     stock.Options
	Policy importer.Policy
	// Published is nil for the default set.
	Published G.Nodes
	Scaling   state.Scaling
	MaxSkips  int
	// Seed is nil for the default.
	Seed *uint64
	// Group is nil unless there are other ranks.
	Group *cluster.Group
	// Stage is ZeRO's, or 0.
	Stage int
	// Resident lets an accelerator keep the parameters.
	Resident bool
}

// Machine is a graph as one machine sees it. All that must outlast it is in its graph's state, or its solvers'.
type Machine struct {
	*importer.Reader
	Roles
	Config  Config
	Engine  *engine.Engine
	Session *engine.Session

	// graph is the whole graph, and part what the machine runs.
	graph, part *G.ExprGraph
	state       *graphState
	training    *training
	member      *state.Member
	// solvers is in common with the machines that this one trains together with.
	solvers *solvers
	// guest says that the machine shares the weights of one that trains, but not its solvers.
	guest bool

	// gradients matches Params. weights holds the other inputs that are frozen.
	gradients []*gradient
	weights   map[*G.Node]*weight
	norms     map[*G.Node]*norm
	frozen    map[*G.Node]bool
	modes     modes
	results   []result
	sharding
	// first holds the value that each parameter had when the machine was made, in a cluster.
	first map[*state.Param]G.Value

	// outcome is that of the latest run. warned says that untrained statistics have been logged.
	outcome engine.Outcome
	warned  bool
}

// newMachine reads the graph, and binds nothing yet.
func newMachine(r *importer.Reader, g *G.ExprGraph, c Config, stepped bool) (*Machine, error) {
	m := &Machine{
		Reader: r, Config: c, graph: g.AllNodes()[0].Graph(), part: g, solvers: new(solvers),
		weights: map[*G.Node]*weight{}, norms: map[*G.Node]*norm{}, frozen: map[*G.Node]bool{},
	}
	m.state = stateOf(m.graph)
	m.assignRoles(importer.Sorted(g), stepped)
	if len(m.Params) == 0 {
		return m, nil
	}
	return m, r.CheckRegrads(m.Nodes)
}

// New returns a machine on g, which r has read. solver may be nil. The machine owns the engine, unless there is an error.
func New(r *importer.Reader, g *G.ExprGraph, solver G.Solver, c Config, e *engine.Engine) (_ *Machine, err error) {
	defer bug.Recover(&err)
	m, err := newMachine(r, g, c, solver != nil)
	if err != nil {
		return nil, err
	}
	var s *solverState
	if solver != nil {
		if s, err = stateOfSolver(solver, m.state.anonymous); err != nil {
			return nil, err
		}
	}
	m.state.stepIn()
	m.training = m.findTraining(s)
	m.open(e, nil)
	if err := m.settleCluster(); err != nil {
		return nil, errors.Join(err, m.leave())
	}
	if solver != nil {
		m.addSolver(solver, s)
	}
	return m, m.compile()
}

func (m *Machine) hasOwnGradients() bool { return m.Config.VM.Eval && m.Config.EvalHasOwnGradients }

// findTraining returns the one that earlier machines with the same solver, or with none, have left.
func (m *Machine) findTraining(s *solverState) *training {
	ids := make([]int64, len(m.Params))
	for i, n := range m.Params {
		ids[i] = n.ID()
	}
	k := kind{eval: m.Config.VM.Eval, ownGradients: m.hasOwnGradients(), randomSeed: m.Config.RandomSeed, params: fmt.Sprint(ids)}
	if t := m.state.find(k, s); t != nil && !m.hasOwnGradients() && !m.guest {
		return t
	}
	t := newTraining(k, s, m.newSeed())
	t.anonymous = m.state.anonymous
	if m.guest {
		return t
	}
	if m.hasOwnGradients() && s == nil { // which start from zero in each machine, while the counts go on
		m.state.evaluation = cmp.Or(m.state.evaluation, t.Progress)
		t.Progress = m.state.evaluation
	}
	m.state.keep(t)
	return t
}

// newSeed is that of a training whose machine has none.
func (m *Machine) newSeed() uint64 {
	if m.Config.RandomSeed {
		return rand.Uint64()
	}
	return 0
}

// compile takes the machine out of its training again if it fails.
func (m *Machine) compile() error {
	err := m.assignStages()
	if err == nil && !m.Config.CompilesLate {
		err = m.with(m.refresh)
	}
	if err != nil {
		return errors.Join(err, m.leave())
	}
	return nil
}

// open makes the machine a member of its training. shared holds the gradients that it has in common with another graph.
func (m *Machine) open(e *engine.Engine, shared map[*G.Node]*gradient) {
	s, t := m.state, m.training
	m.Engine = e
	m.Session = engine.NewSession(e, t.Trainer, m.graphOf(nil), m.Config.Options)
	s.owner.Open()
	s.use(t)
	m.member = &state.Member{Owner: s.owner}
	for _, n := range m.Params {
		g := shared[n]
		switch {
		case g != nil && !g.private:
			s.gradients[n.ID()] = g
			g.add(n)
		case g != nil:
			g.add(n)
		case m.hasOwnGradients():
			g = newGradient(s, n, true)
		default:
			g = s.gradientOf(n)
		}
		if !g.usage.seen {
			g.usage.see(e.Host, homeOf(n.Value(), n.Shape()))
		}
		if g.value == nil && !g.IsSharded() {
			g.onDeriv = !m.addsUp(n) && m.OwnsGradientNode(n)
		}
		t.gradients[s.keyOf(n)] = g
		m.gradients, m.member.Params = append(m.gradients, g), append(m.member.Params, g.Param)
	}
	for _, described := range m.ownNorms() {
		n := s.normOf(m.Reader, described)
		m.norms[described.Node], t.norms[s.keyOf(described.Node)] = n, n
		m.member.Norms = append(m.member.Norms, n.Norm)
	}
	m.watchModes()
	m.assignRankRoles()
	t.Join(m.member)
}

// ownNorms returns the batch norms that the machine runs, whatever their mode.
func (m *Machine) ownNorms() []*importer.Norm {
	return slices.DeleteFunc(m.Norms(), func(n *importer.Norm) bool { return !m.isMember(n.Node) })
}

// with runs f on state that is in step with the nodes. It is the one way in, for all that reads or changes state.
func (m *Machine) with(f func() error) (err error) {
	defer bug.Recover(&err)
	defer m.training.hide()
	if err := m.enter(); err != nil {
		return err
	}
	return f()
}

func (m *Machine) enter() error {
	t := m.training
	if t.IsResident() && (!m.mayReside() || !t.ResidesOn(m.Engine)) {
		if err := t.fetch(); err != nil {
			return err
		}
	}
	t.reveal()
	if err := fetchOthers(m.inputs, t); err != nil {
		return err
	}
	t.Use(m.Engine.Host, m.Config.Scaling, m.Config.MaxSkips, m.group())
	t.Join(m.member)
	err := errors.Join(m.assignStages(), t.read())
	for _, w := range m.weights {
		err = errors.Join(err, w.read(t.Residence()))
	}
	if m.state.shares {
		syncShared(m.inputs)
	}
	m.followSharding()
	m.recallProgress()
	return err
}

// recallProgress gives a new graph what earlier ones of its model have left, and then the machine's seed.
func (m *Machine) recallProgress() {
	t := m.training
	isNew := t.IsNew() && (t.Team == nil || !t.Team.HasJoined())
	if isNew && len(m.Params) > 0 {
		if len(t.Optimizers) > 0 {
			t.Recall(m.Engine.Host, t.Optimizers[0])
		} else if m.Config.ExpectsOwnSolver && !t.eval {
			t.inherit()
		}
	}
	if m.Config.Seed != nil && (isNew || t.seededBy.get() != m.solvers) {
		t.SetSeed(*m.Config.Seed)
		t.seededBy = refTo(m.solvers)
	}
}

// Close frees the machine's memory. The values that it has bound to nodes stay.
func (m *Machine) Close() (err error) {
	defer bug.Recover(&err)
	return errors.Join(m.leave(), m.Engine.Close())
}

func (m *Machine) leave() (err error) {
	if m.training.ResidesOn(m.Engine) {
		err = m.training.fetch()
	}
	m.Session.Close()
	m.results = nil
	if t := m.training; t.machine.get() == m {
		t.closed = t.machine
	}
	m.state.owner.Close()
	if m.state.owner.IsClosed() {
		err = errors.Join(err, fetchOthers(m.inputs, nil))
		m.state.stepOut()
	}
	return err
}

// Check returns an error unless the nodes are in m's graph.
func (m *Machine) Check(nodes ...*G.Node) error {
	for _, n := range nodes {
		if err := importer.CheckMember(m.graph, n); err != nil {
			return err
		}
	}
	return nil
}
