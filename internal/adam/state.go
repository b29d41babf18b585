package adam

import (
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/attached"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Param is what Adam remembers of one parameter.
type Param struct {
	// Count is the number of updates so far.
	Count        int
	Mean, Square []float32
	// Master is the fp32 copy of a half-typed parameter, or nil.
	Master []float32

	node *G.Node
	data unsafe.Pointer
}

// State is the parameters of one solver.
type State struct {
	// Settings is those of an optim.Adam.
	Settings Settings

	byNode map[*G.Node]*Param
	byData map[unsafe.Pointer]*Param
	// last is the parameters of the latest step, in order.
	last []*Param
}

var states attached.Map[State]

// Of returns the state that belongs to a solver. It outlives the machines that use the solver.
func Of(solver G.Solver) *State { return states.Of(solver) }

// IsEmpty reports whether the state has yet to see a parameter.
func (s *State) IsEmpty() bool { return s.byNode == nil }

// Find returns the Param of each weight, or nil. A program may build its graph anew for each step,
// so a node that is new can take over from one of an earlier graph: the one with the same memory,
// or else the one with the same position and name.
func (s *State) Find(weights []Weight) []*Param {
	params, taken := make([]*Param, len(weights)), map[*Param]bool{}
	for _, candidate := range []func(i int, n *G.Node) *Param{
		func(_ int, n *G.Node) *Param { return s.byNode[n] },
		func(i int, _ *G.Node) *Param { return s.byData[weights[i].Value.Data] },
		func(i int, n *G.Node) *Param {
			if i < len(s.last) && (n == nil || s.last[i].node == nil || s.last[i].node.Name() == n.Name()) {
				return s.last[i]
			}
			return nil
		},
	} {
		for i, w := range weights {
			if params[i] != nil {
				continue
			}
			n, _ := w.Source.(*G.Node)
			if p := candidate(i, n); p != nil && !taken[p] && len(p.Mean) == w.Value.Layout.Count() && p.mayServe(n) {
				params[i], taken[p] = p, true
			}
		}
	}
	return params
}

// Match is like Find, but makes the Params that are missing, and remembers the weights.
func (s *State) Match(weights []Weight) []*Param {
	if s.IsEmpty() {
		s.byNode, s.byData = map[*G.Node]*Param{}, map[unsafe.Pointer]*Param{}
	}
	params := s.Find(weights)
	for i, w := range weights {
		if n := w.Value.Layout.Count(); params[i] == nil {
			params[i] = &Param{Mean: mem.As[float32](mem.Alloc(mem.F32, n)), Square: mem.As[float32](mem.Alloc(mem.F32, n))}
		}
		s.move(params[i], w)
	}
	s.last = params
	return params
}

// mayServe is false for another node of the graph that p's node is in.
func (p *Param) mayServe(n *G.Node) bool {
	return n == p.node || n == nil || p.node == nil || n.Graph() != p.node.Graph()
}

func (s *State) move(p *Param, w Weight) {
	delete(s.byNode, p.node)
	if s.byData[p.data] == p {
		delete(s.byData, p.data)
	}
	p.node, _ = w.Source.(*G.Node)
	p.data = w.Value.Data
	if s.byData[p.data] = p; p.node != nil {
		s.byNode[p.node] = p
	}
}
