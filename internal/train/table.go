// Package train keeps the state of training, and changes it. It knows no gorgonia.
//
// Every piece of state is a row or a field of a Table. Saving, loading, skipping a step and moving
// to a device all walk that table, so a new piece needs only a new row.
package train

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Kind says what a row is for.
type Kind uint8

// The kinds.
const (
	Weight    Kind = iota // a parameter, or another input that holds state
	Statistic             // a batch norm's running mean or variance
	Gradient              // the sum over the runs since the last step
	Moment                // what a solver remembers of a parameter
	Undo                  // a statistic as it was before those runs
)

// Row is a tensor of state. Its memory belongs to whoever made the row.
type Row struct {
	Kind  Kind
	Name  string
	Shape []int
	Type  mem.Type
	// Sharded says that Get gives only this rank's shard. Set takes all the elements even so.
	Sharded bool
	// Get returns the elements in the host's memory, or false if there are none yet.
	Get func() (mem.View, bool)
	// Set gives the row elements of its type. An empty buffer returns it to how it began.
	Set func(mem.Buffer)
	// Memory stands in for Set in a weight, which is loaded in place. It makes the elements if there are none.
	Memory func() mem.View
}

// Checksum tells the row's elements from others.
func (row Row) Checksum(host kernel.Backend) uint32 {
	view, filled := row.Get()
	if !filled {
		return 0
	}
	return crc32.ChecksumIEEE(mem.As[byte](dense(host, view)))
}

// Field is state that is no tensor. A checkpoint holds it as JSON.
type Field struct {
	Name string
	Get  func() any
	// Parse returns a function that sets the field. Without text, that returns it to how it began.
	Parse func(text json.RawMessage) (set func(), err error)
}

func field[T any](name string, at *T) Field {
	return Field{name, func() any { return *at }, func(text json.RawMessage) (func(), error) {
		var value T
		var err error
		if text != nil {
			err = json.Unmarshal(text, &value)
		}
		return func() { *at = value }, err
	}}
}

// Table lists state. It holds none itself, and is made when it is needed.
type Table struct {
	Rows   []Row
	Fields []Field
}

// Views returns the memory of the rows of the given kinds.
func (t Table) Views(kinds ...Kind) (views []mem.View) {
	for _, row := range t.Rows {
		if view, ok := row.Get(); ok && slices.Contains(kinds, row.Kind) {
			views = append(views, view)
		}
	}
	return views
}

// distinct returns each row once. Machines that share state each list it.
func (t Table) distinct() ([]Row, error) {
	var rows []Row
	seen := map[string]mem.ViewKey{}
	for _, row := range t.Rows {
		view, _ := row.Get()
		key, twice := seen[row.Name]
		switch {
		case !twice:
			seen[row.Name] = view.Key()
			rows = append(rows, row)
		case key != view.Key() && row.Kind != Moment:
			return nil, fmt.Errorf("the name %q is not unique: machines that train together have different tensors of that name", row.Name)
		}
	}
	return rows, nil
}
