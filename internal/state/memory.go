package state

import (
	"fmt"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/update"
)

// Memory is what a solver remembers of one parameter. Each tensor is unbound until it is needed.
type Memory struct {
	Moments [update.MaxMoments]Tensor
	// Master is the fp32 copy of a half parameter.
	Master Tensor
	// count is the number of updates.
	count Tensor
}

func (m *Memory) parts() []*Tensor { return []*Tensor{&m.Moments[0], &m.Moments[1], &m.Master} }

// Count is the number of updates so far.
func (m *Memory) Count() int {
	if !m.count.IsBound() {
		return 0
	}
	return int(at(m.count.home.Buffer, 0))
}

// SetCount changes that number.
func (m *Memory) SetCount(count int) {
	if !m.count.IsBound() {
		m.count.Bind(mem.Of(mem.F64, make([]float64, 1)).Whole())
	}
	set(m.count.home.Buffer, 0, float64(count))
}

func (m *Memory) clone() Memory {
	copied := *m
	for _, t := range append(copied.parts(), &copied.count) {
		if t.IsBound() {
			t.Bind(cloned(t.home.Buffer).Whole())
		}
	}
	return copied
}

// Prepare gives m the tensors that an update of a weight needs, in their types, and for the shard.
func (m *Memory) Prepare(r *Residence, weight *Tensor, s update.Settings, shard cluster.Shard) error {
	for i := range m.Moments {
		if err := fit(r, &m.Moments[i], weight, i < s.Rule.Moments(), s.MomentType, shard); err != nil {
			return err
		}
	}
	return fit(r, &m.Master, weight, s.HasMaster(weight.home.Type), mem.F32, shard)
}

func fit(r *Residence, t, weight *Tensor, needed bool, typ mem.Type, shard cluster.Shard) error {
	if needed == t.IsBound() && (!needed || t.home.Type == typ && t.Shard == shard) {
		return nil
	}
	if t.IsBound() && t.Shard != shard && !t.Shard.IsWhole() {
		return ErrOnlyShard(weight.Name)
	}
	if err := r.Release(t.home); err != nil {
		return err
	}
	if !needed {
		t.Bind(mem.View{})
		return nil
	}
	_, count := shard.Span(weight.Count())
	elements, err := r.host.Alloc(typ, count)
	if err != nil {
		return fmt.Errorf("the moments of %q: %w", weight.Name, err)
	}
	if t.IsBound() && t.Shard != shard {
		t.Shard = shard
		t.BindShard(t.home.Buffer)
	}
	if t.IsBound() {
		copyElements(r.host, elements, t.home.Buffer)
	}
	t.Shard = shard
	t.Bind(elements.Whole())
	return nil
}

// ErrOnlyShard is the error for work that needs all of a solver's state for a weight.
func ErrOnlyShard(name string) error {
	return fmt.Errorf("the solver has only one rank's share of its state for %q; use it through a machine of that cluster, or load a checkpoint", name)
}

// tensors names m's for a file, as those of a weight under a machine's solver of that number.
func (m *Memory) tensors(rule update.Rule, solver int, weight *Tensor) (all []*Tensor) {
	add := func(t *Tensor, part string, shape []int, typ mem.Type) {
		if t.IsBound() {
			typ = t.home.Type
		}
		t.Name = SolverPrefix(rule, solver) + part + "/" + weight.Name
		t.Kind, t.Shape, t.Type = Moment, shape, typ
		all = append(all, t)
	}
	for i := range rule.Moments() {
		add(&m.Moments[i], rule.MomentName(i), weight.Shape, mem.F32)
	}
	add(&m.Master, "master", weight.Shape, mem.F32)
	add(&m.count, "count", nil, mem.F64)
	return all
}
