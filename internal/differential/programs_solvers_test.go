//go:build !oldgorgonia

package differential

import (
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

type solverKind struct {
	name string
	make func() G.Solver
}

func (k solverKind) String() string { return k.name }

// solverKinds have a large epsilon, so that they make no full step of a gradient that is only rounding.
var solverKinds = []solverKind{
	{"plain", func() G.Solver { return G.NewVanillaSolver(G.WithLearnRate(0.01)) }},
	{"Momentum", func() G.Solver { return G.NewMomentum(G.WithLearnRate(0.004)) }},
	{"Adam", func() G.Solver { return G.NewAdamSolver(G.WithLearnRate(0.01), G.WithEps(0.01)) }},
	{"RMSProp", func() G.Solver { return G.NewRMSPropSolver(G.WithLearnRate(0.002), G.WithEps(0.01)) }},
	{"AdaGrad", func() G.Solver { return G.NewAdaGradSolver() }},
}

var solverOptions = []G.SolverOpt{
	G.WithLearnRate(0.001), G.WithLearnRate(0.006), G.WithLearnRate(0.012), G.WithMomentum(0.5), G.WithBeta1(0.7),
	G.WithBeta2(0.9), G.WithRho(0.8), G.WithEps(0.1), G.WithClip(0.1), G.WithL2Reg(0.05), G.WithBatchSize(2),
}

// solver is one of a program's, and what the program remembers of it.
type solver struct {
	G.Solver
	kind    solverKind
	options []G.SolverOpt
	// steps counts those since the program came to its graph.
	steps int
	// known says that ampgorgonia.Step has seen it, and awaitsMoments that a checkpoint's have yet to reach it.
	known, awaitsMoments bool
}

func newSolver(kind solverKind) *solver { return &solver{Solver: kind.make(), kind: kind} }

func (s *solver) set(option G.SolverOpt) {
	option(s.Solver)
	s.options = append(s.options, option)
}

// restart keeps only the settings.
func (s *solver) restart() {
	s.Solver = s.kind.make()
	for _, option := range s.options {
		option(s.Solver)
	}
}

// weightsOf deals the weights out to the solvers in turn.
func (p *program) weightsOf(number int) (weights G.Nodes) {
	for i := number; i < len(p.params); i += len(p.solvers) {
		weights = append(weights, p.params[i])
	}
	return weights
}

func (p *program) step(number int) {
	s := p.solvers[number]
	model := G.NodesToValueGrads(p.weightsOf(number))
	byOurStep := p.lines == twoLines
	if p.lines == bothSteps {
		// Once ranks have divided the moments, the solver's own Step is an error.
		byOurStep = s.awaitsMoments || p.choose(2) == 0 || p.ranks > 1 && p.hasUsedOurStep
	}
	if p.changed && byOurStep {
		check(ampgorgonia.Step(s.Solver, model))
	} else {
		check(s.Step(model))
	}
	s.steps++
	s.known = s.known || byOurStep
	s.awaitsMoments = false
	p.hasStepped = true
	p.hasUsedOurStep = p.hasUsedOurStep || byOurStep
	p.midStep = false
	p.look()
}

func (p *program) stepAll() {
	for number := range p.solvers {
		p.step(number)
	}
}

func (p *program) allSolvers(are func(*solver) bool) bool {
	for _, s := range p.solvers {
		if !are(s) {
			return false
		}
	}
	return true
}
