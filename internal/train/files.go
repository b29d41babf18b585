package train

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// file returns the rows that hold anything. A weight is stored in the type that as gives for its own.
func (t Table) file(host kernel.Backend, as func(mem.Type) mem.Type) (*store.File, error) {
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
		case ok && (row.Kind != Gradient || !IsZero(host, view)):
			file.Add(host, row.Name, row.Shape, view, row.Type)
		}
	}
	return file, nil
}

// SaveWeights writes the rows to a plain file, with the weights in the given type.
func (t Table) SaveWeights(host kernel.Backend, path string, as mem.Type) error {
	file, err := t.file(host, func(mem.Type) mem.Type { return as })
	if err != nil {
		return err
	}
	return file.Save(path)
}

// SaveCheckpoint writes the rows and the fields.
func (t Table) SaveCheckpoint(host kernel.Backend, path string) error {
	file, err := t.file(host, func(own mem.Type) mem.Type { return own })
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
}

// ReadWeights reads any safetensors file.
func ReadWeights(path string) (*Saved, error) {
	file, err := store.Load(path)
	if err != nil {
		return nil, err
	}
	return &Saved{file: file}, nil
}

// ReadCheckpoint reads a checkpoint of any format version.
func ReadCheckpoint(path string) (*Saved, error) {
	file, err := store.Load(path)
	if err != nil {
		return nil, err
	}
	s := &Saved{file: file}
	if err = file.Unseal(store.Checkpoint, &s.fields); err == nil && file.Version() == 1 {
		err = s.upgradeFields()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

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
// that s lacks return to how they began, except that a missing weight is an error.
func (s *Saved) Match(host kernel.Backend, t Table) (set func(), err error) {
	rows, err := t.distinct()
	if err != nil {
		return nil, err
	}
	var wanted []store.Want
	for _, row := range rows {
		wanted = append(wanted, store.Want{Name: row.Name, Shape: row.Shape, Type: row.Type, Optional: row.Kind != Weight})
	}
	taken, err := s.file.Take(host, wanted)
	if err != nil {
		return nil, err
	}
	setters := make([]func(), len(t.Fields))
	for i, f := range t.Fields {
		if setters[i], err = f.Parse(s.fields[f.Name]); err != nil {
			return nil, fmt.Errorf("its %s: %w", f.Name, err)
		}
	}
	return func() {
		for _, row := range rows {
			row.Set(taken[row.Name])
		}
		for _, set := range setters {
			set()
		}
	}, nil
}
