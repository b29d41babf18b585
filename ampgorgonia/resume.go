package ampgorgonia

import (
	"fmt"
	"log/slog"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/train"
)

// LoadCheckpoint restores exactly the state of a checkpoint, whatever the machine has done since, and
// carries on in this machine's precision. others must name the inputs that SaveCheckpoint was given,
// and further solvers must have gone through Solver in the same order. On an error it changes nothing.
//
// A machine that has no solver, and is in evaluation mode or has no gradients, takes the weights and
// statistics by name and passes over the rest.
//
// In a cluster every rank calls it, and reads the file.
func (m *Machine) LoadCheckpoint(path string, others ...*G.Node) (err error) {
	defer named(&err)
	if err := m.check(others...); err != nil {
		return err
	}
	r := resumption{Machine: m, path: path}
	defer r.close()
	if !m.inTeam() {
		if err := r.match(others); err != nil {
			return err
		}
		return r.commit()
	}
	team := m.trainer.team
	if _, err := team.Meet(cluster.Load); err != nil {
		return err
	}
	if err := team.Check(r.match(others)); err != nil {
		return err
	}
	if err := team.Same([]string{"the checksum " + r.saved.Checksum()}); err != nil {
		return fmt.Errorf("%s is not the same file everywhere: %w", path, err)
	}
	return team.Check(r.commit())
}

// resumption is a checkpoint on its way into a machine.
type resumption struct {
	*Machine
	path   string
	source *formats.Source
	saved  *train.Saved
	// set changes the state, and afresh is the solvers that get none.
	set    func() error
	afresh []G.Solver
}

func (r *resumption) close() {
	if r.source != nil {
		r.source.Close()
	}
}

// match reads the file, and checks that it fits. It changes no state.
func (r *resumption) match(others G.Nodes) (err error) {
	if r.source, err = formats.Open(r.path); err != nil {
		return err
	}
	if r.saved, err = train.NewCheckpoint(r.source.File); err != nil {
		return fmt.Errorf("%s: %w", r.path, err)
	}
	// The host's tensors are the truth from here on, and the next run sends them up.
	if err := each(r.model.Residences(), evict); err != nil {
		return err
	}
	saved := r.saved
	onlyEvaluates := !r.trainer.hasSolver() && (r.config.vm.Eval || len(r.model.Params) == 0)
	if onlyEvaluates {
		saved.Renumber(r.model.WeightRows(r.model.Inputs()))
		unnamed := func(n *G.Node) bool { return !saved.Has(n.Name()) || slices.Contains(others, n) }
		others = slices.Concat(others, slices.DeleteFunc(r.model.Inputs(), unnamed))
	}
	table, err := r.checkpointTable(others)
	if err != nil {
		return err
	}
	saved.Renumber(table.Rows)
	saved.NameStatistics(r.model.Norms())
	saved.NameStatistics(r.model.AllNorms())
	if onlyEvaluates {
		saved.DropSpareState(table)
	}
	if r.afresh, err = r.trainer.fitSolvers(saved); err != nil {
		return fmt.Errorf("%s: %w", r.path, err)
	}
	if r.set, err = saved.Match(r.place.host, table); err != nil {
		return fmt.Errorf("%s: %w", r.path, err)
	}
	return nil
}

func (r *resumption) commit() error {
	err := r.set()
	r.trainer.History, r.trainer.cause = train.History{}, nil
	r.model.NoteLoad()
	r.model.Sync()
	r.done = false
	for _, solver := range r.afresh {
		slog.Warn("the checkpoint is from another kind of solver, so this one starts afresh", "path", r.path, "solver", fmt.Sprintf("%T", solver))
	}
	return err
}

// fitSolvers drops what the checkpoint has from solvers of other kinds than ours, and returns ours.
func (t *trainer) fitSolvers(saved *train.Saved) (afresh []G.Solver, err error) {
	if saved.HasSolver(len(t.solvers)) {
		return nil, fmt.Errorf("the checkpoint has the moments of more solvers than the machine's %d; give each to Wrap or Solver first, or use LoadWeights", len(t.solvers))
	}
	for number, solver := range t.solvers {
		settings, err := frontend.ReadSolver(solver)
		if err != nil {
			return nil, err
		}
		if saved.DropOtherRules(number, settings.Rule) {
			afresh = append(afresh, solver)
		}
	}
	return afresh, nil
}
