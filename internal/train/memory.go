package train

import (
	"fmt"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// memory is what a solver remembers of one parameter.
type memory struct {
	count int
	// parts is the moments, and the master copy of a half parameter. Each has no Data until it is needed.
	parts [maxMoments + 1]mem.Buffer
	// shard is the elements that the parts are for.
	shard cluster.Shard

	// These describe the parameter that claimed it last.
	name        string
	node, graph any
	position    int
	value       mem.View
	claimed     int
	// orphaned says that this parameter's machine was closed.
	orphaned bool
}

const (
	masterPart = maxMoments
	countPart  = "count"
)

// partType returns how a part of p's memory is stored, if it needs that part.
func (p Param) partType(part int) (t mem.Type, needed bool) {
	if part == masterPart {
		return mem.F32, p.hasMaster(p.Value.Type)
	}
	return p.MomentType, part < p.Rule.Moments()
}

// prepare gives m the parts that p's settings need, in their types.
func (m *memory) prepare(r *Residence, p Param, shard cluster.Shard) error {
	if err := m.narrow(r, p, shard); err != nil {
		return err
	}
	_, count := shard.Span(p.Value.Layout.Count())
	for i, old := range m.parts {
		t, needed := p.partType(i)
		if needed == (old.Data != nil) && (!needed || old.Type == t) {
			continue
		}
		if err := r.release(old.Whole()); err != nil {
			return err
		}
		if !needed {
			m.parts[i] = mem.Buffer{}
			continue
		}
		part, err := r.host.Alloc(t, count)
		if err != nil {
			return fmt.Errorf("the moments of %q: %w", p.Name, err)
		}
		switch {
		case old.Data != nil:
			copyElements(r.host, part, old)
		case p.Past != nil && i < len(p.Past.Moments):
			copyElements(r.host, part, shardOf(dense(r.host, p.Past.Moments[i]), shard))
			m.count = p.Past.Count
		}
		m.parts[i] = part
	}
	return nil
}

// narrow keeps only a shard of what a solver has gathered on its own.
func (m *memory) narrow(r *Residence, p Param, shard cluster.Shard) error {
	if m.shard == shard {
		return nil
	}
	if !m.shard.IsWhole() {
		return errOnlyShard(p.Name)
	}
	for _, part := range m.parts {
		if err := r.release(part.Whole()); err != nil {
			return err
		}
	}
	for i, part := range m.parts {
		m.parts[i] = shardOf(part, shard)
	}
	m.shard = shard
	return nil
}

func errOnlyShard(name string) error {
	return fmt.Errorf("the solver has only one rank's share of its state for %q; use it through a machine of that cluster, or load a checkpoint", name)
}

// shardOf returns a copy, so that the rest can be freed.
func shardOf(whole mem.Buffer, shard cluster.Shard) mem.Buffer {
	if whole.Data == nil || shard.IsWhole() {
		return whole
	}
	first, count := shard.Span(whole.Len)
	part := mem.Alloc(whole.Type, count)
	if count > 0 {
		copy(mem.As[byte](part), mem.As[byte](whole.Slice(first, count)))
	}
	return part
}

// Rows returns what s remembers of the parameters, as the machine's solver of the given number.
// Loading may give a weight its first tensor, so current is asked for a parameter once more then.
func (s *Solver) Rows(host kernel.Backend, number int, settings Settings, shard cluster.Shard, params []Param, current func(position int) Param) (rows []Row) {
	rule := settings.Rule
	for i, m := range s.find(host, params) {
		claim := func() { m = s.claim(m, current(i), i) }
		row := func(part string, shape []int, t mem.Type) Row {
			return Row{Kind: Moment, Name: solverPrefix(rule, number) + part + "/" + params[i].Name, Shape: shape, Type: t}
		}
		addPart := func(part int, name string, t mem.Type) {
			r := row(name, params[i].Value.Layout.Shape, t)
			r.Get = func() (mem.View, bool) {
				if m == nil || m.parts[part].Data == nil {
					return mem.View{}, false
				}
				return m.parts[part].Whole(), true
			}
			r.Set = func(elements mem.Buffer) {
				claim()
				m.parts[part], m.shard = shardOf(elements, shard), shard
			}
			r.Sharded = m != nil && !m.shard.IsWhole()
			rows = append(rows, r)
		}
		for part, name := range rules[rule].moments {
			addPart(part, name, settings.MomentType)
		}
		addPart(masterPart, "master", mem.F32)

		count := row(countPart, nil, mem.F64)
		count.Get = func() (mem.View, bool) {
			if m == nil || m.count == 0 {
				return mem.View{}, false
			}
			return mem.Of(mem.F64, []float64{float64(m.count)}).Whole(), true
		}
		count.Set = func(elements mem.Buffer) {
			claim()
			m.count = 0
			if elements.Len > 0 {
				m.count = int(at(elements, 0))
			}
		}
		rows = append(rows, count)
	}
	return rows
}
