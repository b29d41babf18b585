package ampgorgonia

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"unicode/utf8"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/train"
)

// ErrIncomplete is what SaveCheckpoint returns, wrapped, after it has written a checkpoint that
// lacks some state, such as that of a solver that Step does not know. Training can resume from it,
// but not to the same bits.
var ErrIncomplete = errors.New("the checkpoint was written, but is incomplete")

// SetMetadata gives checkpoints text of the program's own to carry, such as the epoch. It replaces
// what was set or loaded before.
func (m *Machine) SetMetadata(metadata map[string]string) (err error) {
	defer named(&err)
	if m.failure != nil {
		return m.failure
	}
	for key, value := range metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("the metadata under %q is not UTF-8; encode it as text", key)
		}
	}
	m.trainer.Metadata = maps.Clone(metadata)
	return nil
}

// Metadata returns a copy of what SetMetadata was given, or what LoadCheckpoint has found since.
func (m *Machine) Metadata() map[string]string { return maps.Clone(m.trainer.Metadata) }

// checkpointTable lists the state of training, and other inputs.
func (m *Machine) checkpointTable(others G.Nodes) (train.Table, error) {
	others = slices.DeleteFunc(slices.Clone(others), m.model.Params.Contains)
	m.model.Sync()
	for _, model := range m.trainer.models {
		weights := model.Params
		if model == m.model {
			weights = slices.Concat(weights, others)
		}
		if err := frontend.CheckWeights(weights); err != nil {
			return train.Table{}, err
		}
	}
	table := m.trainer.table()
	table.Rows = append(table.Rows, m.model.WeightRows(others)...)
	return table, nil
}

// SaveCheckpoint writes all that training needs to go on to the same bits: the parameters, the
// solvers' moments and step counts, the scaler, the random state and the batch norms' statistics. It
// also saves the metadata, and any other inputs that are named, such as a recurrent state. The file
// is safetensors, and the write is atomic. The solver's settings and the position in the data are
// the program's to keep.
func (m *Machine) SaveCheckpoint(path string, others ...*G.Node) (err error) {
	defer named(&err)
	if err := m.check(others...); err != nil {
		return err
	}
	if err := each(m.model.Residences(), (*train.Residence).Download); err != nil {
		return err
	}
	table, err := m.checkpointTable(others)
	if err != nil {
		return err
	}
	if err := table.SaveCheckpoint(m.place.host, path); err != nil {
		return err
	}
	if m.config.guest && !m.trainer.hasSolver() {
		return fmt.Errorf("%w: this machine only evaluates; save through the one that trains", ErrIncomplete)
	}
	return m.trainer.unsaved()
}

// unsaved returns ErrIncomplete if there is state that is in no row.
func (t *trainer) unsaved() error {
	for _, solver := range t.solvers {
		settings, settingsErr := frontend.ReadSolver(solver)
		past, pastErr := frontend.Unadopted(solver)
		if settingsErr != nil || pastErr != nil || settings.Rule == train.Foreign || len(past.Moments) > 0 {
			return fmt.Errorf("%w: the state of the solver %T is its own, and will start afresh", ErrIncomplete, solver)
		}
	}
	return nil
}

// LoadCheckpoint restores exactly the state of a checkpoint, whatever the machine has done since, and
// carries on in this machine's precision. others must name the inputs that SaveCheckpoint was given,
// and further solvers must have gone through Solver in the same order. On an error it changes nothing.
//
// A machine that has no solver, and is in evaluation mode or has no gradients, takes the weights and
// statistics by name and passes over the rest.
func (m *Machine) LoadCheckpoint(path string, others ...*G.Node) (err error) {
	defer named(&err)
	if err := m.check(others...); err != nil {
		return err
	}
	source, err := formats.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	saved, err := train.NewCheckpoint(source.File)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	// The host's tensors are the truth from here on, and the next run sends them up.
	if err := each(m.model.Residences(), evict); err != nil {
		return err
	}
	onlyEvaluates := !m.trainer.hasSolver() && (m.config.vm.Eval || len(m.model.Params) == 0)
	if onlyEvaluates {
		saved.Renumber(m.model.WeightRows(m.model.Inputs()))
		unnamed := func(n *G.Node) bool { return !saved.Has(n.Name()) || slices.Contains(others, n) }
		others = slices.Concat(others, slices.DeleteFunc(m.model.Inputs(), unnamed))
	}
	table, err := m.checkpointTable(others)
	if err != nil {
		return err
	}
	saved.Renumber(table.Rows)
	saved.NameStatistics(m.model.Norms())
	saved.NameStatistics(m.model.AllNorms())
	if onlyEvaluates {
		saved.DropSpareState(table)
	}
	afresh, err := m.trainer.fitSolvers(saved)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	set, err := saved.Match(m.place.host, table)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	err = set()
	m.trainer.History, m.trainer.cause = train.History{}, nil
	m.model.NoteLoad()
	m.model.Sync()
	m.done = false
	for _, solver := range afresh {
		slog.Warn("the checkpoint is from another kind of solver, so this one starts afresh", "path", path, "solver", fmt.Sprintf("%T", solver))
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
