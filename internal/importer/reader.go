// Package importer reads a gorgonia graph, and translates it into the compiler's values. It does nothing at run time.
package importer

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/compat"
	_ "github.com/ampgorgonia/amp/dtypes" // registers the half dtypes
	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Reader knows the nodes of one graph.
type Reader struct {
	stock.Access
	// all is the nodes of the whole graph, each after its children.
	all G.Nodes
	ops map[*G.Node]*stock.Op
	// unreadable holds the nodes whose ops the linked release of gorgonia lays out in another way.
	unreadable map[*G.Node]error
	norms      []*Norm
	// These remember what ValueShape and nearestWeight have found.
	valueShapes map[*G.Node]tensor.Shape
	weights     map[*G.Node]nearby
	costs
}

// NewReader returns a reader for the nodes of g and the graph that it was cut from.
func NewReader(g *G.ExprGraph) (_ *Reader, err error) {
	defer bug.Recover(&err)
	access, err := compat.Open()
	if err != nil {
		return nil, err
	}
	r := emptyReader(access)
	if nodes := g.AllNodes(); len(nodes) > 0 && nodes[0].Graph() != nil {
		r.all = nodes[0].Graph().AllNodes()
	}
	for _, n := range r.all {
		_, own := n.Op().(Own)
		if have, need := len(r.Children(n)), arity(r.Op(n)); have < need && !own {
			return nil, fmt.Errorf("the graph is malformed: node %v has %d arguments, but its op needs %d", Name{n}, have, need)
		}
	}
	r.findCosts(r.all)
	r.findNorms()
	return r, nil
}

func emptyReader(access stock.Access) *Reader {
	return &Reader{
		Access: access, ops: map[*G.Node]*stock.Op{}, unreadable: map[*G.Node]error{},
		valueShapes: map[*G.Node]tensor.Shape{}, weights: map[*G.Node]nearby{},
	}
}

// Op returns what n computes.
func (r *Reader) Op(n *G.Node) *stock.Op {
	if r.ops[n] != nil {
		return r.ops[n]
	}
	op, err := r.Describe(n.Op())
	if err != nil {
		op, r.unreadable[n] = stock.Op{}, err
	}
	if own, ok := n.Op().(Own); ok && own.Recipe().Product {
		op.Kind = stock.MatMul
	}
	if m, ok := n.Op().(marker); ok {
		op.Kind = m.kind
	}
	r.ops[n] = &op
	return &op
}

// All returns the nodes of the whole graph, each after its children.
func (r *Reader) All() G.Nodes { return r.all }

// IsProduct reports whether n is a matrix product or a convolution.
func (r *Reader) IsProduct(n *G.Node) bool { return kinds[r.Op(n).Kind].name == "matmul" }

// dtypeOf is n.Dtype, with the zero dtype in place of a panic.
func dtypeOf(n *G.Node) tensor.Dtype {
	defer func() { _ = recover() }()
	return n.Dtype()
}

// TypeOf returns the type that n declares: Bytes, if that is none that the kernels know.
func TypeOf(n *G.Node) mem.Type { return tensors.TypeOf(dtypeOf(n)) }
