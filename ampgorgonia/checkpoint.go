package ampgorgonia

import (
	"errors"
	"fmt"
	"unicode/utf8"

	G "gorgonia.org/gorgonia"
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
	m.bound.SetMetadata(metadata)
	return nil
}

// Metadata returns a copy of what SetMetadata was given, or what LoadCheckpoint has found since.
func (m *Machine) Metadata() map[string]string { return m.status(true).Metadata }

// SaveCheckpoint writes all that training needs to go on to the same bits: the parameters, the
// solvers' moments and step counts, the scaler, the random state and the batch norms' statistics. It
// also saves the metadata, and any other inputs that are named, such as a recurrent state or an average
// of the weights in another graph. The file is safetensors, and the write is atomic. The solver's settings
// and the position in the data are the program's to keep.
//
// In a cluster every rank calls it, and rank 0 writes the one file, which any number of ranks can load.
func (m *Machine) SaveCheckpoint(path string, others ...*G.Node) (err error) {
	defer named(&err)
	if m.failure != nil {
		return m.failure
	}
	lacking, err := m.bound.Save(path, others)
	if err == nil && lacking != "" {
		return fmt.Errorf("%w: %s", ErrIncomplete, lacking)
	}
	return err
}

// LoadCheckpoint restores exactly the state of a checkpoint, whatever the machine has done since, and
// carries on in this machine's precision. others must name the inputs that SaveCheckpoint was given.
// Untrained weights that it was not given must have the values that they had then. On an error it changes nothing.
//
// The solvers that the machine was given get their moments in their order. Under NewTapeMachine, any
// other gets them in its first [Step]. A machine that has no solver, and is in evaluation mode or has
// no gradients, takes the weights and statistics by name and passes over the rest.
//
// In a cluster every rank calls it, and reads the file.
func (m *Machine) LoadCheckpoint(path string, others ...*G.Node) (err error) {
	defer named(&err)
	if m.failure != nil {
		return m.failure
	}
	if err := m.bound.Load(path, others); err != nil {
		return err
	}
	m.done = false
	return nil
}
