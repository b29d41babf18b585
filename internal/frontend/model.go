package frontend

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Model is a graph as one machine sees it, and what that machine has bound to its nodes.
type Model struct {
	*Reader
	Roles
	Gradients *Gradients
	Results   *Results

	// graph is the whole graph, also where the machine runs a part of it.
	graph *G.ExprGraph
	// part is what the machine runs.
	part   *G.ExprGraph
	wishes Wishes
	host   kernel.Backend
	sharing
}

// NewModel binds nothing yet. r must be a reader of g.
func NewModel(r *Reader, g *G.ExprGraph, wishes Wishes, host kernel.Backend) (_ *Model, err error) {
	defer bug.Recover(&err)
	m := &Model{Reader: r, Roles: r.roles(g, Sorted(g), wishes), graph: g.AllNodes()[0].Graph(), part: g, wishes: wishes, host: host}
	settle(m.graph)
	r.WarnOfRegrads()
	m.Gradients = newGradients(m, wishes)
	m.Results = &Results{model: m, tensors: make([]result, len(m.Published))}
	return m, nil
}

// Graph returns the whole graph.
func (m *Model) Graph() *G.ExprGraph { return m.graph }

// TakeSolver notes that the machine's own steps clear the gradients from now on, so that their nodes
// need no copies. It reports whether that changes what is published.
func (m *Model) TakeSolver() bool {
	before := len(m.Published)
	m.wishes.Steps = true
	m.Roles = m.roles(m.part, m.Nodes, m.wishes)
	m.Results.tensors = make([]result, len(m.Published))
	return len(m.Published) != before
}

// Check returns an error unless the nodes are in m's graph.
func (m *Model) Check(nodes ...*G.Node) error {
	for _, n := range nodes {
		if err := CheckMember(m.graph, n); err != nil {
			return err
		}
	}
	return nil
}

// Inputs returns those of the whole graph.
func (m *Model) Inputs() G.Nodes {
	return slices.DeleteFunc(slices.Clone(m.all), func(n *G.Node) bool { return n.Op() != nil })
}

// Rebind gives an input another value, and leaves its gradient.
func (r *Reader) Rebind(n *G.Node, value G.Value) {
	grad := r.BoundGrad(n)
	r.Bind(n, value)
	if grad != nil {
		r.BindGrad(n, grad)
	}
}

// newValue returns zeros of the dtype of n, and their memory.
func newValue(n *G.Node, shape []int) (G.Value, mem.Buffer, error) {
	if err := tensors.CheckRoom(n.Dtype(), shape); err != nil {
		return nil, mem.Buffer{}, fmt.Errorf("node %v: %w", Name{n}, err)
	}
	value, buffer := tensors.New(n.Dtype(), shape)
	return value, buffer, nil
}

// viewFor returns the elements of value, if they are floating-point and have the shape of n.
func viewFor(n *G.Node, value G.Value) (mem.View, bool) {
	view, err := tensors.View(value)
	return view, err == nil && view.Type.IsAnyFloat() && mem.SameShape(value.Shape(), n.Shape())
}
