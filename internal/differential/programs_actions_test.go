//go:build !oldgorgonia

package differential

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// action is something that public programs do.
type action struct {
	name string
	// fits is nil for one that every variant has, and ready for one that may come at any time.
	fits  func(v variant) bool
	ready func(p *program) bool
	do    func(p *program)
}

var train = action{name: "train", do: (*program).train}

var actions = []action{
	train,
	{name: "run", do: func(p *program) { p.run(p.someTrainer()) }},
	{name: "run without Reset", do: func(p *program) { check(p.trainer.RunAll()) }},
	{name: "accumulate", do: (*program).accumulate},
	{name: "read every node", ready: func(p *program) bool { return !p.trainer.stock }, do: (*program).readEveryNode},
	{name: "let data", do: (*program).letData},
	{name: "copy into data", do: func(p *program) { overwrite(p.data.Value(), elementsOf(p.newData())) }},
	{name: "let a weight", ready: (*program).allHaveStepped, do: (*program).letWeight},
	{name: "copy into a weight", ready: (*program).haveTheirMoments, do: (*program).copyIntoWeight},
	{name: "move the slice", ready: func(p *program) bool { return p.sliced }, do: func(p *program) { p.moveSlice(p.choose(4)) }},

	{name: "step one solver", do: func(p *program) { p.step(p.choose(len(p.solvers))) }},
	{name: "set a solver's option", do: func(p *program) { oneOf(p, p.solvers).set(oneOf(p, solverOptions)) }},
	// A new solver would get the moments that a checkpoint has for the old one.
	{name: "replace a solver", ready: (*program).haveTheirMoments, do: func(p *program) { p.solvers[p.choose(len(p.solvers))] = newSolver(oneOf(p, solverKinds)) }},

	{name: "SetTraining", ready: func(p *program) bool { return p.norm != nil && p.hasCommonStatistics() }, do: (*program).setTraining},
	{name: "evaluate", ready: (*program).hasCommonStatistics, do: (*program).evaluate},
	{name: "add a machine", ready: (*program).hasCommonStatistics, do: func(p *program) { p.run(p.addMachine(p.someKind())) }},
	{name: "a machine in each step", ready: (*program).hasCommonStatistics, do: (*program).machineInEachStep},

	{name: "a graph of the same tensors", do: func(p *program) { p.start(p.shared) }},
	{name: "back to an earlier graph", do: (*program).goBack},
	{name: "a graph in each step", do: (*program).graphInEachStep},
	{name: "close, and a graph of clones", ready: (*program).allHaveStepped, do: func(p *program) { p.startOver(p.cloned) }},
	{name: "close, and a graph of new weights", ready: (*program).allHaveStepped, do: func(p *program) { p.startOver(p.newWeight) }},
	{name: "a graph of clones beside an open one", fits: func(v variant) bool { return v.lines != bothSteps }, ready: (*program).mayFork, do: (*program).fork},

	{name: "resume from a checkpoint", fits: func(v variant) bool { return v.lines != oneLine }, ready: (*program).mayResume, do: (*program).resume},
	{name: "a checkpoint is incomplete", fits: func(v variant) bool { return v.lines == oneLine }, ready: (*program).mayMissSolver, do: (*program).saveIncomplete},
	{name: "resume from weights", ready: (*program).hasCommonStatistics, do: (*program).resumeFromWeights},
}

func (p *program) train() {
	p.letData()
	p.run(p.trainer)
	p.stepAll()
}

func (p *program) accumulate() {
	for range 1 + p.choose(2) {
		p.letData()
		p.run(p.trainer)
	}
	p.train()
}

func (p *program) letData() { check(G.Let(p.data, p.newData())) }

// letWeight steps too, since a later graph finds its moments by the tensor of the latest step.
func (p *program) letWeight() {
	w := oneOf(p, p.params)
	value := p.newWeight(0, w.Shape())
	for _, n := range p.sharing { // so that they stay one model
		check(G.Let(n.params[slices.Index(p.params, w)], value))
	}
	p.train()
}

// haveTheirMoments is false after a load, when an edit of a weight would look like a step without them, which is an error.
func (p *program) haveTheirMoments() bool {
	return p.allSolvers(func(s *solver) bool { return !s.awaitsMoments })
}

func (p *program) copyIntoWeight() {
	w := oneOf(p, p.params)
	overwrite(w.Value(), elementsOf(p.newWeight(0, w.Shape())))
}

func (p *program) readEveryNode() {
	intact := p.net
	if !p.changed {
		intact = p.traced(p.trainer)
	}
	p.run(p.trainer)
	for i, n := range p.forward {
		if n.Op() == nil {
			continue // look has the inputs
		}
		what := fmt.Sprintf("node %d, %v", i, n.Op())
		p.note(what, intact.forward[i].Value())
		if n.Deriv() == nil {
			continue
		}
		if !hasDual(n) {
			n = intact.forward[i]
		}
		p.note("the gradient of "+what, must(n.Grad()))
	}
}

// hasCommonStatistics is false between a run and its step, when ranks may or may not have averaged theirs.
func (p *program) hasCommonStatistics() bool { return p.ranks == 1 || p.norm == nil || !p.midStep }

func (p *program) setTraining() {
	training := p.choose(2) == 0
	if p.choose(2) == 0 { // before the machine's first run
		p.addMachine(p.someKind())
	}
	check(p.norm.SetTraining(training))
	for _, m := range p.machines {
		m.training = training
	}
	p.run(p.trainer)
}

func (p *program) evaluate() {
	at := slices.IndexFunc(p.machines, func(m *machine) bool { return m.eval })
	if at < 0 {
		at = len(p.machines)
		p.addMachine(machineKind{options: p.someKind().options, eval: true})
	}
	p.run(p.machines[at])
	if p.ranks > 1 { // a machine that only evaluates need not average its gradients
		p.run(p.trainer)
	}
}

func (p *program) someKind() machineKind {
	if !p.mixed {
		return machineKind{options: p.options}
	}
	// A stock machine has no mode of its own.
	return machineKind{options: oneOf(p, optionSets), stock: p.norm == nil && p.choose(2) == 0}
}

func (p *program) someTrainer() *machine {
	return oneOf(p, slices.DeleteFunc(slices.Clone(p.machines), func(m *machine) bool { return m.eval }))
}

func (p *program) machineInEachStep() {
	for range 2 {
		p.closeMachines()
		p.addMachine(machineKind{options: p.options})
		p.train()
	}
}

// enter makes n the graph that the program works on.
func (p *program) enter(n *net) {
	p.net = n
	for _, s := range p.solvers {
		s.steps = 0
	}
}

// build makes a graph with one machine, which has not run.
func (p *program) build(source weightSource) {
	p.enter(newNet(p.script, p.newData(), source))
	p.sharing = append(p.sharing, p.net)
	p.nets = append(p.nets, p.net)
	p.addMachine(machineKind{options: p.options})
}

func (p *program) start(source weightSource) {
	p.build(source)
	p.run(p.trainer)
}

func (p *program) closeGraphs() {
	for _, n := range p.sharing {
		n.closeMachines()
	}
	p.sharing = nil
}

func (p *program) closeAndStart(source weightSource) {
	p.closeGraphs()
	p.start(source)
}

// startOver takes other tensors, by which no machine can find the solvers before they step.
func (p *program) startOver(source weightSource) {
	p.closeAndStart(source)
	for _, s := range p.solvers {
		s.known = false
	}
}

func (p *program) goBack() {
	earlier := oneOf(p, p.sharing)
	if earlier == p.net {
		p.start(p.shared)
		p.stepAll()
	}
	p.enter(earlier)
	p.trainer = p.someTrainer()
	p.run(p.trainer)
}

func (p *program) graphInEachStep() {
	for range 2 {
		p.closeAndStart(p.shared)
		p.stepAll()
	}
}

// allHaveStepped reports whether the solvers' moments are with this graph, and not with an earlier one.
func (p *program) allHaveStepped() bool {
	return p.allSolvers(func(s *solver) bool { return s.steps > 0 })
}

// mayFork allows one model to start afresh. Its clone might be the same model or not, which is an error.
func (p *program) mayFork() bool { return p.allHaveStepped() && !p.hasForked }

// fork clones a model that stays open. To ampgorgonia.Step that is another model, unless the first has
// taken only one step. A solver's own Step goes by position.
func (p *program) fork() {
	for _, s := range p.solvers {
		startsAfresh := p.lines == twoLines && s.steps > 1
		p.hasForked = p.hasForked || startsAfresh
		if startsAfresh && !p.changed {
			s.restart()
		}
	}
	p.sharing = nil
	p.start(p.cloned)
	p.stepAll()
}

// newFile returns the same path on all ranks.
func (p *program) newFile() string {
	p.files++
	return filepath.Join(p.folder, fmt.Sprint(p.files, ".safetensors"))
}

func (p *program) ourTrainer() *ampgorgonia.Machine { return p.trainer.VM.(*ampgorgonia.Machine) }

// mayResume needs solvers that we know of, and machines that agree on which gradients add up. Ranks tell
// data from weights only in a graph's first step.
func (p *program) mayResume() bool {
	if p.ranks > 1 && p.dataHasGradient && !p.allHaveStepped() {
		return false
	}
	return !p.mixed && p.allSolvers(func(s *solver) bool { return s.known })
}

// resume stops the changed program and starts it again. The stock one keeps its state.
func (p *program) resume() {
	old, path := p.net, p.newFile()
	if p.changed {
		// A machine that has not stepped yet may suspect another solver. Its file must be whole all the same.
		if err := p.ourTrainer().SaveCheckpoint(path, p.namedData()...); !errors.Is(err, ampgorgonia.ErrIncomplete) || p.lines == twoLines && !p.midStep {
			check(err)
		}
		p.closeGraphs()
		p.build(p.newWeight)
		check(p.ourTrainer().LoadCheckpoint(path, p.namedData()...))
		for _, s := range p.solvers {
			s.restart()
		}
	} else {
		p.closeGraphs()
		p.build(p.clonedInsteadOfNew())
		p.copyStatisticsFrom(old)
		p.copySumsFrom(old, p.ranks == 1)
	}
	for _, s := range p.solvers {
		s.awaitsMoments = true
	}
	p.letData()
	p.run(p.trainer)
}

// namedData puts the sum of the data's gradients in the checkpoint of one rank.
func (p *program) namedData() G.Nodes {
	if p.ranks > 1 || !p.dataHasGradient {
		return nil
	}
	return G.Nodes{p.data}
}

// clonedInsteadOfNew draws new weights too, so that both programs go on to draw the same.
func (p *program) clonedInsteadOfNew() weightSource {
	old := p.net
	return func(position int, shape []int) G.Value {
		p.newWeight(position, shape)
		return old.cloned(position, shape)
	}
}

// copySumsFrom takes over the gradients that runs have added up since the last step. A checkpoint of
// several ranks leaves out their data.
func (n *net) copySumsFrom(old *net, withData bool) {
	inputs := slices.Concat(n.params, G.Nodes{n.data})
	for i, from := range slices.Concat(old.params, G.Nodes{old.data}) {
		if hasDual(from) && (withData || from != old.data) {
			G.WithGrad(must(G.CloneValue(must(from.Grad()))))(inputs[i])
		}
	}
}

func (p *program) mayMissSolver() bool { return p.hasStepped && !p.trainer.stock }

func (p *program) saveIncomplete() {
	path := p.newFile()
	if !p.changed {
		return
	}
	if err := p.ourTrainer().SaveCheckpoint(path); !errors.Is(err, ampgorgonia.ErrIncomplete) {
		panic(fmt.Sprint("the checkpoint lacks the solver's state, but saving returned ", err))
	}
}

// resumeFromWeights starts both programs again with their weights and statistics, and new solvers.
func (p *program) resumeFromWeights() {
	old, path := p.net, fmt.Sprint(p.newFile(), ".", p.rank.Rank(), ".safetensors")
	p.closeGraphs()
	if p.changed {
		check(ampgorgonia.SaveWeights(path, p.params, p.dtype))
		p.build(p.newWeight)
		check(ampgorgonia.LoadWeights(path, p.params))
	} else {
		p.build(p.clonedInsteadOfNew())
		p.copyStatisticsFrom(old)
	}
	for i, s := range p.solvers {
		p.solvers[i] = newSolver(s.kind)
	}
	p.hasStepped = false
	p.run(p.trainer)
}
