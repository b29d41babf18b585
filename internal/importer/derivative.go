package importer

import (
	"errors"
	"fmt"
	"hash"
	"hash/fnv"

	"github.com/chewxy/hm"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/stock"
)

// marker is an op that only the importer can compute. Its kind is Derivative, or Stateful for the
// nodes that it gives G.Grad, whose backward nodes are never run.
type marker struct {
	kind stock.Kind
	// like is the argument whose type and shape the result has.
	like, arity int
}

// Derivative adds a node for the gradient of the sum of y, with respect to x. It leaves no mark on
// other nodes, so G.Grad still goes through them.
func Derivative(y, x *G.Node) *G.Node { return marker{stock.Derivative, 1, 2}.apply(y, x) }

func (m marker) apply(args ...*G.Node) *G.Node {
	like := args[m.like]
	return G.NewUniqueNode(G.In(like.Graph()), G.WithType(like.Type()), G.WithShape(like.Shape()...), G.WithOp(m), G.WithChildren(args))
}

func (m marker) Arity() int         { return m.arity }
func (marker) ReturnsPtr() bool     { return false }
func (marker) CallsExtern() bool    { return false }
func (marker) OverwritesInput() int { return -1 }
func (marker) String() string       { return "derivative" }

func (m marker) Type() hm.Type {
	types := []hm.Type{hm.TypeVariable('a'), hm.TypeVariable('b'), hm.TypeVariable('c')}[:m.arity]
	return hm.NewFnType(append(types, types[m.like])...)
}

func (m marker) InferShape(args ...G.DimSizer) (tensor.Shape, error) {
	shape, _ := args[m.like].(tensor.Shape)
	return shape, nil
}

func (m marker) WriteHash(h hash.Hash) { _, _ = fmt.Fprint(h, "amp derivative", m.kind, m.like) } // a Hash cannot fail

func (m marker) Hashcode() uint32 {
	h := fnv.New32a()
	m.WriteHash(h)
	return h.Sum32()
}

func (marker) Do(...G.Value) (G.Value, error) {
	return nil, errors.New("a node of ampgorgonia.Derivative runs only on ampgorgonia's machine")
}

func (marker) DiffWRT(int) []bool { return []bool{true, true} }

func (marker) SymDiff(args G.Nodes, _, grad *G.Node) (G.Nodes, error) {
	share := func(i int) *G.Node { return marker{stock.Stateful, i, 3}.apply(args[0], args[1], grad) }
	return G.Nodes{share(0), share(1)}, nil
}
