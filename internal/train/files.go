package train

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// file returns the rows that hold anything. A weight is stored in the type that as gives for its own.
// whole writes a sharded row, and may be nil.
func (t Table) file(host kernel.Backend, as func(mem.Type) mem.Type, whole func(name string, w io.Writer) error) (*store.File, error) {
	rows, err := t.distinct()
	if err != nil {
		return nil, err
	}
	file := &store.File{}
	for _, row := range rows {
		switch view, ok := row.Get(); {
		case row.Kind == Weight && !ok:
			return nil, fmt.Errorf("weight %q has no value of its shape", row.Name)
		case row.Kind == Weight:
			file.Add(host, row.Name, row.Shape, view, as(row.Type))
		case ok && row.Sharded && whole == nil:
			return nil, errOnlyShard(row.Name)
		case ok && row.Sharded:
			write := func(w io.Writer) error { return whole(row.Name, w) }
			file.Tensors = append(file.Tensors, store.Tensor{Name: row.Name, Dtype: store.Dtypes[view.Type], Shape: row.Shape, WriteTo: write})
		case ok && (row.Kind != Gradient || !IsZero(host, view)):
			file.Add(host, row.Name, row.Shape, view, row.storedType(view))
		}
	}
	return file, nil
}

// storedType is that of the elements for a moment, which gets a new type only in its next update.
func (row Row) storedType(elements mem.View) mem.Type {
	if row.Kind == Moment {
		return elements.Type
	}
	return row.Type
}

// SaveWeights writes the rows to a plain file, with the weights in the given type.
func (t Table) SaveWeights(host kernel.Backend, path string, as mem.Type) error {
	file, err := t.file(host, func(mem.Type) mem.Type { return as }, nil)
	if err != nil {
		return err
	}
	return file.Save(path)
}

// SaveCheckpoint writes the rows and the fields.
func (t Table) SaveCheckpoint(host kernel.Backend, path string) error {
	return t.saveCheckpoint(host, path, nil)
}

func (t Table) saveCheckpoint(host kernel.Backend, path string, whole func(name string, w io.Writer) error) error {
	file, err := t.file(host, func(own mem.Type) mem.Type { return own }, whole)
	if err != nil {
		return err
	}
	fields := map[string]any{}
	for _, f := range t.Fields {
		fields[f.Name] = f.Get()
	}
	if err := file.Seal(store.Checkpoint, fields); err != nil {
		return err
	}
	return file.Save(path)
}

// Saved is state that was read from a file.
type Saved struct {
	file   *store.File
	fields map[string]json.RawMessage
	// surplus names tensors that are no longer in file, since a row may have taken their names.
	surplus []string
}

// NewSaved returns the state in any file of tensors.
func NewSaved(file *store.File) *Saved { return &Saved{file: file} }

// NewCheckpoint returns the state in a checkpoint of any format version.
func NewCheckpoint(file *store.File) (*Saved, error) {
	s := NewSaved(file)
	err := file.Unseal(store.Checkpoint, &s.fields)
	if err == nil && file.Version() == 1 {
		err = s.upgradeFields()
	}
	return s, err
}

// Renumber calls store.File.Renumber with the names of some rows.
func (s *Saved) Renumber(rows []Row) {
	var names []string
	for _, row := range rows {
		names = append(names, row.Name)
	}
	s.file.Renumber(names)
}

// Checksum tells one checkpoint from another.
func (s *Saved) Checksum() string { return s.file.Checksum() }

// Has reports whether the file has a tensor of the given name.
func (s *Saved) Has(name string) bool {
	return slices.ContainsFunc(s.file.Tensors, func(t store.Tensor) bool { return t.Name == name })
}

// drop forgets some tensors, and reports whether there were any.
func (s *Saved) drop(unwanted func(name string) bool) bool {
	before := len(s.file.Tensors)
	s.file.Tensors = slices.DeleteFunc(s.file.Tensors, func(t store.Tensor) bool { return unwanted(t.Name) })
	return len(s.file.Tensors) < before
}

// DropSpareState forgets the tensors other than weights for which t has no row.
func (s *Saved) DropSpareState(t Table) {
	rows := map[string]bool{}
	for _, row := range t.Rows {
		rows[row.Name] = true
	}
	s.drop(func(name string) bool { return strings.HasPrefix(name, store.StatePrefix) && !rows[name] })
}

// DropOtherRules forgets what a solver of that number remembered under any rule but the given one.
// It reports whether there was anything.
func (s *Saved) DropOtherRules(solver int, kept Rule) bool {
	return s.drop(func(name string) bool {
		rule, found := ruleOf(name, solver)
		return found && rule != kept
	})
}

// HasSolver reports whether the file holds anything that a solver of that number remembered.
func (s *Saved) HasSolver(solver int) bool {
	return slices.ContainsFunc(s.file.Tensors, func(t store.Tensor) bool {
		_, found := ruleOf(t.Name, solver)
		return found
	})
}

// Match checks that s fits t, and returns a function that sets every row and field of t. Those
// that s lacks return to how they began, except that a missing weight is an error. The function
// reads the tensors again, so it fails only if the file has changed or the disk has failed meanwhile.
func (s *Saved) Match(host kernel.Backend, t Table) (set func() error, err error) {
	rows, err := t.distinct()
	if err != nil {
		return nil, err
	}
	var wanted []store.Want
	for _, row := range rows {
		wanted = append(wanted, store.Want{Name: row.Name, Shape: row.Shape, Type: row.Type, Optional: row.Kind != Weight})
	}
	if err := s.file.Match(host, wanted, s.surplus...); err != nil {
		return nil, err
	}
	setters := make([]func(), len(t.Fields))
	for i, f := range t.Fields {
		if setters[i], err = f.Parse(s.fields[f.Name]); err != nil {
			return nil, fmt.Errorf("its %s: %w", f.Name, err)
		}
	}
	return func() error {
		tensors := s.file.ByName()
		for _, row := range rows {
			if err := row.load(host, tensors[row.Name]); err != nil {
				return fmt.Errorf("the model is only partly loaded, since %q could be read once but not again: %w", row.Name, err)
			}
		}
		for _, set := range setters {
			set()
		}
		return nil
	}, nil
}

// load takes the zero tensor for none.
func (row Row) load(host kernel.Backend, t store.Tensor) (err error) {
	if row.Memory != nil {
		return t.CopyTo(host, row.Memory())
	}
	var elements mem.Buffer
	if t.WriteTo != nil {
		elements, err = t.As(host, row.Type)
	}
	if err == nil {
		row.Set(elements)
	}
	return err
}
