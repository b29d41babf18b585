package train

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Param is a parameter, as one step sees it.
type Param struct {
	Settings
	Name string
	// Node and Graph are comparable, and keep nothing alive. They are nil for what is no node.
	Node, Graph     any
	Value, Gradient mem.View
	// Past, unless nil, is what a stock solver had gathered before we took it over.
	Past *Past
}

// Past is the moments of a stock solver, and the number of its steps.
type Past struct {
	Count   int
	Moments []mem.View
}

// Solver is what one solver remembers. It outlives the machines that use it.
type Solver struct {
	// Norm is that of the gradients in the latest step, before any clipping.
	Norm float64

	memories []*memory
	byNode   map[any]*memory
	// clock counts the claims.
	clock int
}

// memory is what a solver remembers of one parameter.
type memory struct {
	count int
	// parts is the moments, and the master copy of a half parameter. Each is empty until it is needed.
	parts [maxMoments + 1]mem.Buffer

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

// maxNamesakes is the most models with like names that a solver tells apart. A program that rebuilds
// its graph, changes the weights and closes no machine looks like ever more such models.
const maxNamesakes = 4

// IsNew reports whether s has yet to see a parameter.
func (s *Solver) IsNew() bool { return len(s.memories) == 0 }

// find returns the memory of each parameter, or nil. A program may build its graph anew for each
// step, so a node that is new can succeed one of another graph.
func (s *Solver) find(host kernel.Backend, params []Param) []*memory {
	found, missing := make([]*memory, len(params)), false
	for i, p := range params {
		if m := s.byNode[p.Node]; m != nil && m.value.Layout.Count() == p.Value.Layout.Count() {
			found[i] = m
		}
		missing = missing || found[i] == nil
	}
	if !missing {
		return found
	}
	taken := map[*memory]bool{}
	for _, m := range found {
		taken[m] = true
	}
	for _, choose := range []func([]*memory, Param, int) *memory{
		sameTensor,
		func(free []*memory, p Param, position int) *memory { return sameNumbers(host, free, p, position) },
		namesake,
	} {
		for i, p := range params {
			if found[i] == nil {
				found[i] = choose(s.candidates(p, taken), p, i)
				taken[found[i]] = true
			}
		}
	}
	return found
}

// candidates returns the memories that p might take over.
func (s *Solver) candidates(p Param, taken map[*memory]bool) (free []*memory) {
	for _, m := range s.memories {
		if (p.Graph == nil || m.graph != p.Graph) && m.value.Layout.Count() == p.Value.Layout.Count() && !taken[m] {
			free = append(free, m)
		}
	}
	return free
}

func first(memories []*memory, fits func(*memory) bool) *memory {
	if i := slices.IndexFunc(memories, fits); i >= 0 {
		return memories[i]
	}
	return nil
}

func sameTensor(free []*memory, p Param, _ int) *memory {
	return first(free, func(m *memory) bool { return m.value.Data == p.Value.Data })
}

// sameNumbers finds the weight of which p is a clone.
func sameNumbers(host kernel.Backend, free []*memory, p Param, position int) *memory {
	return first(free, func(m *memory) bool {
		return (m.name == p.Name || m.position == position) && p.Value.Data != nil && sameElements(host, m.value, p.Value)
	})
}

// namesake finds the latest weight of p's name and position whose model has ended, or else the
// latest of too many.
func namesake(free []*memory, p Param, position int) *memory {
	free = slices.DeleteFunc(free, func(m *memory) bool { return m.name != p.Name || m.position != position })
	slices.SortFunc(free, func(a, b *memory) int { return b.claimed - a.claimed })
	if orphan := first(free, func(m *memory) bool { return m.orphaned }); orphan != nil || len(free) < maxNamesakes {
		return orphan
	}
	return free[0]
}

// claim makes m, or a new memory if that is nil, p's own.
func (s *Solver) claim(m *memory, p Param, position int) *memory {
	if m == nil {
		m = new(memory)
		s.memories = append(s.memories, m)
	}
	if s.byNode == nil {
		s.byNode = map[any]*memory{}
	}
	if m.node != p.Node && s.byNode[m.node] == m {
		delete(s.byNode, m.node)
	}
	if p.Node != nil {
		s.byNode[p.Node] = m
	}
	s.clock++
	m.name, m.node, m.graph, m.position = p.Name, p.Node, p.Graph, position
	m.value, m.claimed, m.orphaned = p.Value.Detached(), s.clock, false
	return m
}

// Orphan notes that the machine of these parameters was closed.
func (s *Solver) Orphan(params []Param) {
	for _, p := range params {
		if m := s.byNode[p.Node]; m != nil {
			m.orphaned = true
		}
	}
}

// partType returns how a part of p's memory is stored, if it needs that part.
func (p Param) partType(part int) (t mem.Type, needed bool) {
	if part == masterPart {
		return mem.F32, p.hasMaster(p.Value.Type)
	}
	return p.MomentType, part < p.Rule.Moments()
}

// prepare gives m the parts that p's settings need, in their types.
func (m *memory) prepare(r *Residence, p Param) error {
	for i, old := range m.parts {
		t, needed := p.partType(i)
		if needed == (old.Len > 0) && (!needed || old.Type == t) {
			continue
		}
		if err := r.release(old.Whole()); err != nil {
			return err
		}
		if !needed {
			m.parts[i] = mem.Buffer{}
			continue
		}
		part, err := r.host.Alloc(t, p.Value.Layout.Count())
		if err != nil {
			return fmt.Errorf("the moments of %q: %w", p.Name, err)
		}
		switch {
		case old.Len > 0:
			r.host.Copy(part.Whole(), old.Whole())
		case p.Past != nil && i < len(p.Past.Moments):
			r.host.Copy(part.Whole(), p.Past.Moments[i])
			m.count = p.Past.Count
		}
		m.parts[i] = part
	}
	return nil
}

// Rows returns what s remembers of the parameters, as the machine's solver of the given number.
// Loading may give a weight its first tensor, so current is asked for a parameter once more then.
func (s *Solver) Rows(host kernel.Backend, number int, settings Settings, params []Param, current func(position int) Param) (rows []Row) {
	rule := settings.Rule
	for i, m := range s.find(host, params) {
		claim := func() { m = s.claim(m, current(i), i) }
		row := func(part string, shape []int, t mem.Type) Row {
			return Row{Kind: Moment, Name: solverPrefix(rule, number) + part + "/" + params[i].Name, Shape: shape, Type: t}
		}
		addPart := func(part int, name string, t mem.Type) {
			r := row(name, params[i].Value.Layout.Shape, t)
			r.Get = func() (mem.View, bool) {
				if m == nil || m.parts[part].Len == 0 {
					return mem.View{}, false
				}
				return m.parts[part].Whole(), true
			}
			r.Set = func(elements mem.Buffer) {
				claim()
				m.parts[part] = elements
			}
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
