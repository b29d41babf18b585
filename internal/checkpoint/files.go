// Package checkpoint writes tables of state to files, and matches files to tables.
package checkpoint

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/update"
)

// Joiner writes all the elements of a tensor of which each rank has a shard.
type Joiner func(t *state.Tensor, w io.Writer) error

// fileOf returns the tensors that hold anything. A weight is stored in the type that as gives for its own.
func fileOf(host kernel.Backend, table state.Table, as func(mem.Type) mem.Type, join Joiner) (*store.File, error) {
	tensors, err := table.Distinct()
	if err != nil {
		return nil, err
	}
	file := &store.File{}
	for _, t := range tensors {
		isGradient := t.Kind == state.Gradient || t.Kind == state.Sum
		switch {
		case t.Kind == state.Weight && !t.IsBound():
			return nil, fmt.Errorf("weight %q has no value of its shape", t.Name)
		case t.Kind == state.Weight && (t.Shard.IsWhole() || join == nil):
			file.AddFrom(host, t.Name, t.Shape, t.Whole, as(t.Type))
		case !t.IsBound() || isGradient && t.Shard.IsWhole() && state.IsZero(host, t.Home()):
		case t.Shard.IsWhole():
			file.Add(host, t.Name, t.Shape, t.Home(), t.Type)
		case join == nil:
			return nil, state.ErrOnlyShard(t.Name)
		default:
			write := func(w io.Writer) error { return join(t, w) }
			file.Tensors = append(file.Tensors, store.Tensor{Name: t.Name, Dtype: store.Dtypes[t.Type], Shape: t.Shape, WriteTo: write})
		}
	}
	return file, nil
}

// SaveWeights writes tensors to a plain file, with the weights in the given type.
func SaveWeights(host kernel.Backend, table state.Table, path string, as mem.Type) error {
	file, err := fileOf(host, table, func(mem.Type) mem.Type { return as }, nil)
	if err != nil {
		return err
	}
	return file.Save(path)
}

// Save writes the tensors and the fields. join may be nil.
func Save(host kernel.Backend, table state.Table, path string, join Joiner) error {
	file, err := fileOf(host, table, func(own mem.Type) mem.Type { return own }, join)
	if err != nil {
		return err
	}
	fields := map[string]any{}
	for _, f := range table.Fields {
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
	// surplus names tensors that are no longer in file, since a weight may have taken their names.
	surplus []string
	// transposed names the weights that the file holds so.
	transposed map[string]bool
}

// NewSaved returns the state in any file of tensors.
func NewSaved(file *store.File) *Saved { return &Saved{file: file} }

// Open returns the state in a checkpoint of any format version.
func Open(file *store.File) (*Saved, error) {
	s := NewSaved(file)
	err := file.Unseal(store.Checkpoint, &s.fields)
	if err == nil && file.Version() == 1 {
		err = s.upgradeFields()
	}
	return s, err
}

// Renumber calls store.File.Renumber with the names of some tensors.
func (s *Saved) Renumber(tensors []*state.Tensor) {
	var names []string
	for _, t := range tensors {
		names = append(names, t.Name)
	}
	s.file.Renumber(names)
}

// Checksum tells one checkpoint from another.
func (s *Saved) Checksum() string { return s.file.Checksum() }

// Has reports whether the file has a tensor of the given name.
func (s *Saved) Has(name string) bool {
	return slices.ContainsFunc(s.file.Tensors, func(t store.Tensor) bool { return t.Name == name })
}

// drop forgets some tensors.
func (s *Saved) drop(unwanted func(name string) bool) {
	s.file.Tensors = slices.DeleteFunc(s.file.Tensors, func(t store.Tensor) bool { return unwanted(t.Name) })
}

// DropSpareState forgets the tensors other than weights that the table does not list.
func (s *Saved) DropSpareState(table state.Table) {
	listed := map[string]bool{}
	for _, t := range table.Tensors {
		listed[t.Name] = true
	}
	s.drop(func(name string) bool { return strings.HasPrefix(name, store.StatePrefix) && !listed[name] })
}

// Rules returns the rule of each solver up to the last of which the file holds anything. It is Foreign for
// one that has left nothing.
func (s *Saved) Rules() (rules []update.Rule) {
	const mostSolvers = 1 << 10
	for _, t := range s.file.Tensors {
		for rule := range update.RuleCount {
			var number int
			rest, found := strings.CutPrefix(t.Name, store.StatePrefix+rule.String()+"/")
			if !found {
				continue
			}
			if _, err := fmt.Sscanf(rest, "%d/", &number); err != nil || number < 0 || number >= mostSolvers {
				continue // which Match calls surplus
			}
			for len(rules) <= number {
				rules = append(rules, update.Foreign)
			}
			rules[number] = rule
		}
	}
	return rules
}

// DropSolver forgets what a solver of that number remembered under a rule.
func (s *Saved) DropSolver(number int, rule update.Rule) {
	s.drop(func(name string) bool { return strings.HasPrefix(name, state.SolverPrefix(rule, number)) })
}

// Field decodes a field, if the file has it.
func (s *Saved) Field(name string, into any) error {
	if s.fields[name] == nil {
		return nil
	}
	return json.Unmarshal(s.fields[name], into)
}

// Match checks that s fits a table, and returns a function that sets all its tensors and fields. Those
// that s lacks return to how they began, except that a missing weight is an error. The user's tensors must be bound
// by then. The function reads the file again, so it fails only if that has changed or the disk has failed meanwhile.
func (s *Saved) Match(host kernel.Backend, table state.Table) (set func() error, err error) {
	tensors, err := table.Distinct()
	if err != nil {
		return nil, err
	}
	stored := s.file.ByName()
	var wanted []store.Want
	for _, t := range tensors {
		if typ, _ := stored[t.Name].Float(); t.Kind == state.Moment && t.Type == mem.F32 && (typ == mem.BF16 || typ == mem.F64) {
			t.Type = typ // the next update gives it the solver's
		}
		wanted = append(wanted, store.Want{Name: t.Name, Shape: s.shapeOf(t), Type: t.Type, Optional: t.Kind != state.Weight})
	}
	if err := s.file.Match(host, wanted, s.surplus...); err != nil {
		return nil, err
	}
	if err := s.checkTied(host, tensors); err != nil {
		return nil, err
	}
	setters := make([]func(), len(table.Fields))
	for i, f := range table.Fields {
		if setters[i], err = f.Parse(s.fields[f.Name]); err != nil {
			return nil, fmt.Errorf("its %s: %w", f.Name, err)
		}
	}
	return func() error {
		stored := s.file.ByName()
		for _, t := range tensors {
			if err := s.load(host, t, stored[t.Name]); err != nil {
				return fmt.Errorf("the model is only partly loaded, since %q could be read once but not again: %w", t.Name, err)
			}
		}
		for _, set := range setters {
			set()
		}
		return nil
	}, nil
}

// shapeOf returns the shape that t has in the file.
func (s *Saved) shapeOf(t *state.Tensor) []int {
	if s.transposed[t.Name] {
		return mem.Dense(t.Shape...).Reversed().Shape
	}
	return t.Shape
}

// asStored returns a view of t's shape with its elements in the order of the file.
func (s *Saved) asStored(t *state.Tensor, v mem.View) mem.View {
	if s.transposed[t.Name] {
		v.Layout = v.Layout.Reversed()
	}
	return v
}

// load takes the zero tensor for none.
func (s *Saved) load(host kernel.Backend, t *state.Tensor, stored store.Tensor) error {
	t.Touch()
	switch {
	case stored.WriteTo == nil && t.Kind.IsUsers() && t.IsBound():
		state.Clear(host, t.Home())
	case stored.WriteTo == nil:
		t.Bind(mem.View{})
	case t.Kind.IsUsers() && t.Shard.IsWhole():
		return stored.CopyTo(host, s.asStored(t, t.Home()))
	case t.Kind.IsUsers():
		whole := mem.View{Buffer: mem.Alloc(t.Type, t.Count()), Layout: mem.Dense(t.Shape...)}
		if err := stored.CopyTo(host, s.asStored(t, whole)); err != nil {
			return err
		}
		t.Fill(whole.Buffer)
	default:
		elements, err := stored.As(host, t.Type)
		if err != nil {
			return err
		}
		t.BindShard(elements)
	}
	return nil
}
