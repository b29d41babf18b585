package importer

import (
	"cmp"
	"fmt"
	"strconv"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/compat"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
)

// Name prints a node in messages.
type Name struct{ *G.Node }

func (n Name) String() string { return n.reader().mention(n.Node) }

// Label is the node's own name, or else its op and the nearest named weight, as in: matmul with "w".
// What gorgonia calls an unnamed node cannot be found in anybody's program.
func (n Name) Label() string { return n.reader().label(n.Node) }

func (Name) reader() *Reader {
	access, err := compat.Open()
	if err != nil {
		return nil
	}
	return emptyReader(access)
}

// mention adds the ID to a label, since the steps of a recurrence all have the same.
func (r *Reader) mention(n *G.Node) string {
	if r == nil || r.IsNamed(n) {
		return strconv.Quote(n.Name())
	}
	return fmt.Sprintf("%s (%%%x)", r.label(n), n.ID())
}

func (r *Reader) label(n *G.Node) string {
	if r == nil || r.IsNamed(n) {
		return n.Name()
	}
	for _, of := range n.DerivOf() {
		if of.ID() < n.ID() {
			return "gradient of " + r.label(of)
		}
	}
	switch near := r.nearestWeight(n); {
	case near.weight == nil:
		return r.opName(n)
	case near.distance <= 1:
		return fmt.Sprintf("%s with %q", r.opName(n), near.weight.Name())
	default:
		return fmt.Sprintf("%s after %q", r.opName(n), near.weight.Name())
	}
}

var layoutNames = map[stock.Kind]string{
	stock.Input: "input", stock.Constant: "constant", stock.Reshape: "reshape", stock.Transpose: "transpose", stock.Slice: "slice",
	stock.Repeat: "repeat", stock.Size: "size", stock.Im2Col: "im2col", stock.At: "element",
}

func (r *Reader) opName(n *G.Node) string {
	op, children := r.Op(n), r.Children(n)
	_, own := n.Op().(Own)
	switch {
	case own || op.Kind == stock.Foreign || op.Kind == stock.Stateful || op.Kind == stock.Pointwise && op.Fn == pw.Count || len(children) < arity(op):
		return n.Op().String()
	case op.Kind == stock.Pointwise && op.Fn == pw.Mul && r.Op(children[1]).Fn == pw.Ge && r.Children(children[1])[0] == children[0]:
		return "relu"
	case r.isConvolution(n):
		return "conv"
	}
	return cmp.Or(layoutNames[op.Kind], kindName(op))
}

// nearby is a named input that a node is computed from, and the number of ops between the two.
type nearby struct {
	weight   *G.Node
	distance int
}

// beats prefers a parameter to data, and then the nearer one.
func (a nearby) beats(b nearby) bool {
	if a.weight == nil || b.weight == nil {
		return a.weight != nil
	}
	if trained := a.weight.Deriv() != nil; trained != (b.weight.Deriv() != nil) {
		return trained
	}
	return a.distance <= b.distance // a weight is mostly the later operand
}

func (r *Reader) nearestWeight(n *G.Node) nearby {
	nearest, known := r.weights[n]
	if known {
		return nearest
	}
	if n.Op() == nil && r.IsNamed(n) {
		return nearby{weight: n}
	}
	for _, operand := range r.Operands(n) {
		if near := r.nearestWeight(operand); near.beats(nearest) {
			nearest = near
		}
	}
	if kinds[r.Op(n).Kind].name != "layout" {
		nearest.distance++
	}
	r.weights[n] = nearest
	return nearest
}

// isConvolution reports whether n is the product in a Conv2d.
func (r *Reader) isConvolution(n *G.Node) bool {
	children := r.Children(n)
	return r.Op(n).Kind == stock.MatMul && r.Op(children[0]).Kind == stock.Reshape && r.Op(r.Children(children[0])[0]).Kind == stock.Im2Col
}
