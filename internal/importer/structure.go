package importer

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	G "gorgonia.org/gorgonia"

	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/store"
)

// Walk returns the nodes that some outputs need, each after its children.
func (r *Reader) Walk(outputs G.Nodes) (nodes G.Nodes) {
	seen := map[*G.Node]bool{}
	var visit func(n *G.Node)
	visit = func(n *G.Node) {
		if !seen[n] {
			seen[n] = true
			for _, child := range r.Children(n) {
				visit(child)
			}
			nodes = append(nodes, n)
		}
	}
	for _, n := range outputs {
		visit(n)
	}
	return nodes
}

// Structure is a digest of which ops join which weights and inputs. It leaves out all that may change
// with the batch: shapes, repeats and the values of constants. Files hold it, so it never changes.
func (r *Reader) Structure(inputs, outputs G.Nodes) string {
	return r.digests(inputs, outputs).of("", outputs, false)
}

// digests holds the structure up to each node.
type digests map[*G.Node]string

func (d digests) of(label string, nodes G.Nodes, commutes bool) string {
	var parts []string
	for _, n := range nodes {
		parts = append(parts, d[n])
	}
	if commutes {
		slices.Sort(parts)
	}
	sum := sha256.Sum256(fmt.Append(nil, label, parts))
	return fmt.Sprintf("%x", sum[:8])
}

func (r *Reader) digests(inputs, outputs G.Nodes) digests {
	d := digests{}
	for _, n := range r.Walk(outputs) {
		switch op := r.Op(n); {
		case slices.Contains(inputs, n):
			d[n] = fmt.Sprint("input ", slices.Index(inputs, n))
		case op.Kind == stock.Reshape || op.Kind == stock.Repeat:
			d[n] = d[r.Children(n)[0]]
		default:
			d[n] = d.of(r.structuralLabel(n), r.Operands(n), commutes(op))
		}
	}
	return d
}

func commutes(op *stock.Op) bool {
	return op.Kind == stock.Pointwise && (op.Fn == pw.Add || op.Fn == pw.Mul)
}

func (r *Reader) structuralLabel(n *G.Node) string {
	switch op := r.Op(n); op.Kind {
	case stock.Input:
		if TypeOf(n).IsAnyFloat() {
			return store.WithoutIDs(n.Name())
		}
		return "indices"
	case stock.Foreign:
		return fmt.Sprintf("%T", n.Op())
	case stock.Pointwise:
		return op.Fn.String()
	default:
		s := op.Sliding
		return fmt.Sprint(kindName(op), layoutNames[op.Kind], op.Axes, op.OtherAxes, op.TransA, op.TransB, op.Log, s.Size, s.Stride, s.Dilation, s.Before)
	}
}

// Dialect is equal for releases of gorgonia that build their layers from the same ops. Only then can
// two structures be compared.
var Dialect = sync.OnceValue(func() string {
	x := G.NewTensor(G.NewGraph(), G.Float32, 4, G.WithShape(2, 2, 2, 2))
	weight := func(name string) *G.Node { return StandIn(x.Graph(), x, name) }
	var r *Reader
	var outputs G.Nodes
	if err := Guarded(func() (err error) {
		normed, _, _, _, err := G.BatchNorm(x, weight("scale"), weight("bias"), 0.1, 0.1)
		if err != nil {
			return err
		}
		outputs = G.Nodes{normed, G.Must(G.Dropout(x, 0.5)), G.Must(G.SoftMax(G.Must(G.Reshape(x, []int{4, 4}))))}
		r, err = NewReader(x.Graph())
		return err
	}); err != nil {
		return ""
	}
	return r.Structure(G.Nodes{x}, outputs)
})

// FoldsFirstAxis names a node that reduces or normalises a first axis of size 1 in what follows from the
// inputs, or is empty.
func (r *Reader) FoldsFirstAxis(inputs, outputs G.Nodes) string {
	varies := map[*G.Node]bool{}
	for _, n := range r.Walk(outputs) {
		op := r.Op(n)
		varies[n] = slices.Contains(inputs, n) || slices.ContainsFunc(r.Operands(n), func(x *G.Node) bool { return varies[x] })
		if !varies[n] || op.Kind != stock.Reduce && op.Kind != stock.Softmax {
			continue
		}
		shape := r.Children(n)[0].Shape()
		isFirst := func(axis int) bool { return axis == 0 || axis == -len(shape) }
		if len(shape) > 0 && shape[0] == 1 && (len(op.Axes) == 0 || slices.ContainsFunc(op.Axes, isFirst)) {
			return r.mention(n)
		}
	}
	return ""
}
