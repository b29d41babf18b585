package importer

import (
	"cmp"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// importer fills a module. Its methods run within catch.
type importer struct {
	*Reader
	*ir.Builder
	*Module
	Settings

	// tapped holds the computed nodes whose gradients are asked for.
	tapped map[*G.Node]bool
	// statistics is the outputs of the batch norms.
	statistics []ir.Output
	// made is the origins so far.
	made []*ir.Origin
	// serving is the node on whose behalf those of another graph are being imported.
	serving        *G.Node
	ports, streams int
	// followsInputs marks the nodes that are computed from what a run is given.
	followsInputs map[*G.Node]bool
	openSizes     map[*G.Node]bool
	// isPaired marks the repeats that meet an operand of their shape.
	isPaired map[*G.Node]bool
	tilings  map[*ir.Value]tiling
}

func newImporter(r *Reader, s Settings) *importer {
	return &importer{
		Reader: r, Builder: &ir.Builder{MarksLayers: s.Converting}, Settings: s, ports: ir.FirstFreePort,
		tapped: map[*G.Node]bool{}, tilings: map[*ir.Value]tiling{},
		Module: &Module{values: map[*G.Node]*ir.Value{}, sources: map[*G.Node]G.Nodes{}},
	}
}

func (im *importer) newPort() int {
	im.ports++
	return im.ports - 1
}

// findTaps must see every node that will be imported, before the first one is.
func (im *importer) findTaps(nodes G.Nodes) {
	seen := map[*G.Node]bool{}
	var visit func(n *G.Node)
	visit = func(n *G.Node) {
		if seen[n] || im.values[n] != nil {
			return
		}
		seen[n] = true
		if of, cost := im.GradientOf(n); cost != nil {
			im.tapped[of] = im.Op(of).Kind != stock.Input
			visit(cost)
			visit(cost.Deriv())
			return
		}
		if im.Op(n).Kind == stock.Derivative {
			x := im.Children(n)[1]
			im.tapped[x] = im.Op(x).Kind != stock.Input
		}
		for _, child := range im.Children(n) {
			visit(child)
		}
	}
	for _, n := range nodes {
		visit(n)
	}
}

func (im *importer) value(n *G.Node) *ir.Value {
	if v, ok := im.values[n]; ok {
		return v
	}
	var v *ir.Value
	like := n
	if of, cost := im.GradientOf(n); cost != nil {
		v, like = im.gradient(cost, of), im.Shaped(n)
	} else {
		v = im.translate(n)
	}
	if shape := shapeOf(like); v.Count() == mem.Count(shape) {
		v = im.Reshape(v, shape...)
	} else {
		fail(n, "its shape is %v, but its op gives %v", n.Shape(), v.Shape)
	}
	if class, ok := im.Policy.Nodes[n]; ok && !v.Base().Op.IsLeaf() {
		v.Base().Origin.Class, v.Base().Origin.Asked = class, true
	}
	if im.tapped[n] {
		v = im.Tap(v)
	}
	im.values[n] = v
	return v
}

// total returns the sum of the elements of n.
func (im *importer) total(n *G.Node) *ir.Value {
	v := im.value(n)
	im.begin(n, "sum")
	return im.Reduce(pointwise.Add, v, ir.Axes(len(v.Shape))...)
}

// gradientFor returns the gradient of an input. Where its cost is in doubt, that is gorgonia's own
// backward nodes, computed as they are written.
func (im *importer) gradientFor(param *G.Node) *ir.Value {
	if cost := im.CostOf(param); cost != nil {
		return im.gradient(cost, param)
	}
	return im.fit(param, im.value(param.Deriv()))
}

func (im *importer) gradient(cost, of *G.Node) *ir.Value {
	im.refuseVarying(of)
	x, total := im.value(of), im.value(cost)
	if seed := im.value(cost.Deriv()); seed.Op != ir.Constant || seed.Number != 1 || total.Count() > 1 {
		// G.Backpropagate takes a seed of the user's own.
		im.begin(cost, "sum")
		total = im.Weighted(total, im.Broadcast(seed, total.Shape...))
	}
	im.begin(of, "gradient")
	return im.Gradient(total, x)
}

// begin gives the values that follow their origin.
func (im *importer) begin(n *G.Node, kind string) {
	n = cmp.Or(im.serving, n)
	im.Origin = &ir.Origin{Node: len(im.origins), Name: im.mention(n), Kind: kind, Class: im.Policy.class(kind)}
	_, im.Origin.Asked = im.Policy.Ops[kind]
	im.Origin.Float64 = im.declaresFloat64(n)
	im.origins, im.made = append(im.origins, n), append(im.made, im.Origin)
}

// onBehalfOf runs f, which imports nodes of another graph for n, given the values of some of them.
func (im *importer) onBehalfOf(n *G.Node, given map[*G.Node]*ir.Value, f func()) {
	values, serving := im.values, im.serving
	defer func() { im.values, im.serving = values, serving }()
	im.values, im.serving = given, n
	f()
}

func shapeOf(n *G.Node) []int {
	if dtypeOf(n).Type == nil {
		fail(n, "it has no dtype")
	}
	shape := tensors.Shape(n.Dtype(), n.Shape())
	if slices.ContainsFunc(shape, func(size int) bool { return size < 1 }) {
		fail(n, "its shape %v is empty", n.Shape())
	}
	if t, ok := n.Type().(G.TensorType); ok && t.Dims > 0 && len(shape) == 0 && n.Op() == nil {
		fail(n, "it has no shape; give it one with G.WithShape")
	}
	return shape
}
