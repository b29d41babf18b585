package state

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Table lists state, in the order in which it is loaded.
type Table struct {
	Tensors []*Tensor
	Fields  []Field
}

// Field is state that is no tensor. A checkpoint holds it as JSON.
type Field struct {
	Name string
	Get  func() any
	// Parse returns a function that sets the field. Without text, that returns it to how it began.
	Parse func(text json.RawMessage) (set func(), err error)
}

// NewField returns the field of a variable that begins as zero.
func NewField[T any](name string, at *T) Field {
	return Field{name, func() any { return *at }, func(text json.RawMessage) (func(), error) {
		var value T
		var err error
		if text != nil {
			err = json.Unmarshal(text, &value)
		}
		return func() { *at = value }, err
	}}
}

// Remove takes out the tensors of some names.
func (t *Table) Remove(names []string) {
	t.Tensors = slices.DeleteFunc(slices.Clone(t.Tensors), func(tensor *Tensor) bool { return slices.Contains(names, tensor.Name) })
}

// Distinct returns the tensors, with only the first of those that have one name and one memory.
func (t Table) Distinct() ([]*Tensor, error) {
	var tensors []*Tensor
	seen := map[string]mem.ViewKey{}
	for _, tensor := range t.Tensors {
		key, twice := seen[tensor.Name]
		switch {
		case !twice:
			seen[tensor.Name] = tensor.home.Key()
			tensors = append(tensors, tensor)
		case key != tensor.home.Key():
			return nil, fmt.Errorf("the name %q is not unique: machines that train together have different tensors of that name", tensor.Name)
		}
	}
	return tensors, nil
}
