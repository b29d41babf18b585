package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
)

// This file is for graphs whose batch or lengths may change after the import.

// findOpenSizes notes the nodes of G.SizeOf that may count rows. The divisor of a mean does not: if its
// axis were the batch, its sum would mix the rows.
func (im *importer) findOpenSizes(request Request) {
	nodes := im.Walk(request.Values)
	varies, sums := map[*G.Node]bool{}, map[*G.Node][]*stock.Op{}
	for _, n := range nodes {
		varies[n] = request.Inputs.Contains(n) || slices.ContainsFunc(im.Operands(n), func(x *G.Node) bool { return varies[x] })
		if op := im.Op(n); op.Kind == stock.Reduce {
			sums[im.Children(n)[0]] = append(sums[im.Children(n)[0]], op)
		}
	}
	// A state or a class token follows the batch too, if the outputs read it.
	isRead := map[*G.Node]bool{}
	for _, n := range slices.Backward(nodes) {
		for _, x := range im.Operands(n) {
			isRead[x] = isRead[x] || isRead[n] || request.Values.Contains(n)
		}
	}
	im.followsInputs, im.openSizes = varies, map[*G.Node]bool{}
	im.findPaired(nodes)
	for _, n := range nodes {
		if im.Op(n).Kind != stock.Size {
			continue
		}
		x, axis := im.Children(n)[0], im.Op(n).Axes[0]
		folds := func(sum *stock.Op) bool { return len(sum.Axes) == 0 || slices.Contains(sum.Axes, axis) }
		im.openSizes[n] = (varies[x] || isRead[x]) && axis < len(x.Shape()) && !slices.ContainsFunc(sums[x], folds)
	}
}

// number is the value of a node that is read as such, and not as the count of a repeat.
func (im *importer) number(n *G.Node) *ir.Value {
	if !im.openSizes[n] && !im.isLength(n) {
		return im.value(n)
	}
	x := im.value(im.Children(n)[0])
	im.begin(n, "layout")
	if !im.openSizes[n] {
		return im.Terms(x, im.Op(n).Axes[0])
	}
	return im.Size(x, im.Op(n).Axes[0])
}

// isLength reports whether n is a size that may vary.
func (im *importer) isLength(n *G.Node) bool {
	op := im.Op(n)
	return im.Varying && op.Kind == stock.Size && op.Axes[0] < len(im.Children(n)[0].Shape())
}

// findPaired notes the nodes whose readers all show how long they are, as in BroadcastAdd.
func (im *importer) findPaired(nodes G.Nodes) {
	im.isPaired = map[*G.Node]bool{}
	isLoose := map[*G.Node]bool{}
	for _, n := range slices.Backward(nodes) {
		im.isPaired[n] = im.isPaired[n] && !isLoose[n]
		children, kind := im.Operands(n), im.Op(n).Kind
		isPair := kind == stock.Pointwise && len(children) == 2 && children[0] != children[1] && !children[0].IsScalar() && !children[1].IsScalar()
		for _, child := range children {
			im.isPaired[child] = true
			isLoose[child] = isLoose[child] || !isPair && (kind != stock.Repeat || !im.isPaired[n])
		}
	}
}

// markRepeat notes whose length a repeat of x has, unless its readers show that. A mark would keep the builder from merging it.
func (im *importer) markRepeat(n *G.Node, x, repeated *ir.Value) *ir.Value {
	count, axis := im.Children(n)[1], im.Op(n).Axes[0]
	if !im.isLength(count) || im.isPaired[n] {
		return repeated
	}
	if axis < len(x.Shape) && x.Shape[axis] > 1 {
		axis++
	}
	origin := im.Origin
	other := im.value(im.Children(count)[0])
	im.Origin = origin
	return im.RepeatedLike(repeated, axis, other, im.Op(count).Axes[0])
}

// tiling is a value that is made of copies of another, along an axis.
type tiling struct {
	of   *ir.Value
	axis int
}

// tiled returns parts that are all copies of one value as a broadcast, which can be made for any batch. It is nil for others.
func (im *importer) tiled(parts []*ir.Value, axis int, shape []int) *ir.Value {
	var x *ir.Value
	for _, part := range parts {
		if earlier, ok := im.tilings[part]; ok && earlier.axis == axis {
			part = earlier.of
		}
		if x != nil && part != x {
			return nil
		}
		x = part
	}
	outer, inner := mem.Count(shape[:axis]), mem.Count(x.Shape[axis:])
	v := im.Reshape(im.Broadcast(im.Reshape(x, outer, 1, inner), outer, shape[axis]/x.Shape[axis], inner), shape...)
	im.tilings[v] = tiling{x, axis}
	return v
}

// refuseVarying is for gradients, whose rules bake in the sizes.
func (im *importer) refuseVarying(n *G.Node) {
	if im.Varying {
		fail(n, "the model holds a gradient here, so its sizes cannot vary")
	}
}
