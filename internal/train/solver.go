package train

import (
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
