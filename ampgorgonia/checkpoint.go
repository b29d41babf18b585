package ampgorgonia

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/cluster"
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
//
// In a cluster every rank calls it, and rank 0 writes the one file, which any number of ranks can load.
func (m *Machine) SaveCheckpoint(path string, others ...*G.Node) (err error) {
	defer named(&err)
	if err := m.check(others...); err != nil {
		return err
	}
	if m.inTeam() {
		return cmp.Or(m.saveInTeam(path, others), m.trainer.unsaved())
	}
	table, err := m.currentTable(others)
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

// currentTable is checkpointTable, with the host's memory up to date.
func (m *Machine) currentTable(others G.Nodes) (train.Table, error) {
	if err := each(m.model.Residences(), (*train.Residence).Download); err != nil {
		return train.Table{}, err
	}
	return m.checkpointTable(others)
}

func (m *Machine) saveInTeam(path string, others G.Nodes) error {
	if err := m.join(); err != nil {
		return err
	}
	if err := m.takeOver(); err != nil {
		return err
	}
	if err := m.meet(cluster.Save); err != nil {
		return err
	}
	team := m.trainer.team
	table, err := m.currentTable(others)
	if err := team.Check(err); err != nil {
		return err
	}
	if err := table.SaveTogether(team.Group, m.place.host, path); err != nil {
		return err
	}
	var lines []string
	for _, row := range m.model.WeightRows(others) {
		lines = append(lines, fmt.Sprintf("%q with the checksum %08x", row.Name, row.Checksum(m.place.host)))
	}
	if err := team.Same(lines); err != nil {
		return fmt.Errorf("%w: it holds the other inputs of rank 0 alone: %w", ErrIncomplete, err)
	}
	return nil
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
