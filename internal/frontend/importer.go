// Package frontend translates the forward nodes of a gorgonia graph into the compiler's values.
package frontend

import (
	"cmp"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/compat"
	_ "github.com/ampgorgonia/amp/dtypes" // registers the half dtypes
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Reader knows the nodes of one graph.
type Reader struct {
	stock.Access
	ops map[*G.Node]*stock.Op
	costs
}

// NewReader returns a reader for the nodes of g and the graph that it was cut from.
func NewReader(g *G.ExprGraph) (*Reader, error) {
	access, err := compat.Open()
	if err != nil {
		return nil, err
	}
	r := &Reader{Access: access, ops: map[*G.Node]*stock.Op{}}
	if nodes := g.AllNodes(); len(nodes) > 0 && nodes[0].Graph() != nil {
		r.findCosts(nodes[0].Graph().AllNodes())
	}
	return r, nil
}

// failure carries an error up through the recursion, to Catch.
type failure struct{ error }

func fail(n *G.Node, format string, args ...any) {
	panic(failure{fmt.Errorf("node %v: %w", Name{n}, fmt.Errorf(format, args...))})
}

// Catch runs f, and returns the error of any Reader or Importer method that failed in it.
func Catch(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default: // a graph that was built by hand can hold anything
			err = fmt.Errorf("the graph is malformed: %v", r)
		}
	}()
	f()
	return nil
}

// Name prints a node in messages.
type Name struct{ *G.Node }

func (n Name) String() string { return fmt.Sprintf("%q", n.Name()) }

// Op returns what n computes.
func (r *Reader) Op(n *G.Node) *stock.Op {
	if r.ops[n] == nil {
		op, err := r.Describe(n.Op())
		if err != nil {
			fail(n, "%w", err)
		}
		if own, ok := n.Op().(Own); ok {
			op.Kind = own.Kind()
		}
		r.ops[n] = &op
	}
	return r.ops[n]
}

// Own is an op of this module, which translates itself.
type Own interface {
	// Kind is MatMul for a product, and otherwise Foreign.
	Kind() stock.Kind
	Import(im *Importer, n *G.Node, args []*ir.Value) *ir.Value
}

// Settings is what an import depends on besides the graph.
type Settings struct {
	Policy Policy
	// Eval is the mode of the dropout and batch-norm nodes that Modes does not hold.
	Eval bool
	// Modes holds the mode that the user has set on a node's op by hand: true for training.
	Modes  map[*G.Node]bool
	Frozen map[*G.Node]bool
}

// Importer builds the values of nodes. Its methods must be called within Catch.
type Importer struct {
	*Reader
	*ir.Builder
	Settings
	// Inputs and Norms say what to bind before a run, and what to do after one.
	Inputs []*Input
	Norms  []*Norm
	// KeyPort takes the two words from which a run draws its random numbers.
	KeyPort int

	values  map[*G.Node]*ir.Value
	sources map[*G.Node]G.Nodes
	tapped  map[*G.Node]bool
	watches []watch
	// serving is the foreign node whose gradient is being imported.
	serving *G.Node
	ports   int
	streams int
}

// New returns an importer with an empty builder.
func New(r *Reader, s Settings) *Importer {
	return &Importer{
		Reader: r, Builder: new(ir.Builder), Settings: s, ports: 1,
		values: map[*G.Node]*ir.Value{}, sources: map[*G.Node]G.Nodes{}, tapped: map[*G.Node]bool{},
	}
}

// NewPort returns the number of an unused port.
func (im *Importer) NewPort() int {
	im.ports++
	return im.ports - 1
}

// Prepare must see every node that will be imported, before the first one is.
func (im *Importer) Prepare(nodes G.Nodes) {
	seen := map[*G.Node]bool{}
	var visit func(n *G.Node)
	visit = func(n *G.Node) {
		if seen[n] {
			return
		}
		seen[n] = true
		if of, cost := im.GradientOf(n); cost != nil {
			im.tapped[of] = im.Op(of).Kind != stock.Input
			visit(cost)
			visit(cost.Deriv())
			return
		}
		for _, child := range im.Children(n) {
			visit(child)
		}
	}
	for _, n := range nodes {
		visit(n)
	}
}

// Imported returns the value of n, or nil if none was needed.
func (im *Importer) Imported(n *G.Node) *ir.Value { return im.values[n] }

// Define makes v the value of n.
func (im *Importer) Define(n *G.Node, v *ir.Value) { im.values[n] = v }

// Value returns the value of n.
func (im *Importer) Value(n *G.Node) *ir.Value {
	if v, ok := im.values[n]; ok {
		return v
	}
	var v *ir.Value
	if of, cost := im.GradientOf(n); cost != nil {
		v = im.gradient(cost, of)
	} else {
		v = im.translate(n)
	}
	if shape := shapeOf(n); v.Count() == mem.Count(shape) {
		v = im.Reshape(v, shape...)
	} else {
		fail(n, "its shape is %v, but its op gives %v", n.Shape(), v.Shape)
	}
	if class, ok := im.Policy.Nodes[n]; ok && !v.Base().Op.IsLeaf() {
		v.Base().Origin.Class = class
	}
	if im.tapped[n] {
		v = im.Tap(v)
	}
	im.values[n] = v
	return v
}

// Total returns the sum of the elements of n.
func (im *Importer) Total(n *G.Node) *ir.Value {
	v := im.Value(n)
	im.begin(n, "sum")
	return im.Reduce(pointwise.Add, v, ir.Axes(len(v.Shape))...)
}

// GradientFor returns the gradient of an input. Where its cost is in doubt, that is gorgonia's own
// backward nodes, computed as they are written.
func (im *Importer) GradientFor(param *G.Node) *ir.Value {
	if cost := im.CostOf(param); cost != nil {
		return im.gradient(cost, param)
	}
	return im.fit(param, im.Value(param.Deriv()))
}

func (im *Importer) gradient(cost, of *G.Node) *ir.Value {
	x, total := im.Value(of), im.Value(cost)
	if seed := im.Value(cost.Deriv()); seed.Op != ir.Constant || seed.Number != 1 || total.Count() > 1 {
		// G.Backpropagate takes a seed of the user's own.
		im.begin(cost, "sum")
		total = im.Weighted(total, im.Broadcast(seed, total.Shape...))
	}
	im.begin(of, "gradient")
	return im.Gradient(total, x)
}

// begin gives the values that follow their origin.
func (im *Importer) begin(n *G.Node, kind string) {
	im.Origin = &ir.Origin{Node: Name{cmp.Or(im.serving, n)}, Kind: kind, Class: im.Policy.class(kind)}
}

func shapeOf(n *G.Node) []int {
	shape := tensors.Shape(DtypeOf(n), n.Shape())
	if slices.ContainsFunc(shape, func(size int) bool { return size < 1 }) {
		fail(n, "its shape %v is empty", n.Shape())
	}
	if t, ok := n.Type().(G.TensorType); ok && t.Dims > 0 && len(shape) == 0 && n.Op() == nil {
		fail(n, "it has no shape; give it one with G.WithShape")
	}
	return shape
}

// NodeOf returns the node that a value serves.
func NodeOf(v *ir.Value) *G.Node { return v.Origin.Node.(Name).Node }
