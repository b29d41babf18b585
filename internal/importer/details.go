package importer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Detail is what Structure leaves out of a node, since it may change with the batch. Files hold these names.
type Detail struct {
	Shape []int `json:"shape,omitempty"`
	// Numbers is a scalar constant, where a slice starts and its step, or an op's settings. It is text, since JSON has no Inf.
	Numbers []string `json:"numbers,omitempty"`
	// Digest is that of the elements of a constant tensor.
	Digest string `json:"digest,omitempty"`

	node    string
	isSlice bool
}

// Details returns those of the inputs, and then of the other nodes in an order that the structure fixes.
func (r *Reader) Details(inputs, outputs G.Nodes) (all []Detail) {
	digests, seen := r.digests(inputs, outputs), map[*G.Node]bool{}
	for _, n := range inputs {
		all, seen[n] = append(all, Detail{Shape: n.Shape().Clone(), node: r.mention(n)}), true
	}
	var visit func(n *G.Node)
	visit = func(n *G.Node) {
		op := r.Op(n)
		if seen[n] || op.Kind == stock.Size {
			return
		}
		seen[n] = op.Kind != stock.Constant // whether two are one node depends on their values
		operands := slices.Clone(r.Operands(n))
		if commutes(op) {
			slices.SortStableFunc(operands, func(a, b *G.Node) int { return strings.Compare(digests[a], digests[b]) })
		}
		for _, operand := range operands {
			visit(operand)
		}
		if op.Kind != stock.Reshape && op.Kind != stock.Repeat {
			all = append(all, r.detail(n))
		}
	}
	for _, n := range outputs {
		visit(n)
	}
	return all
}

func (r *Reader) detail(n *G.Node) Detail {
	d := Detail{Shape: n.Shape().Clone(), node: r.mention(n)}
	var numbers []float64
	switch op := r.Op(n); op.Kind {
	case stock.Constant, stock.Input:
		if op.Kind == stock.Input && TypeOf(n).IsAnyFloat() || tensors.IsNil(n.Value()) {
			break // a weight, which the file has
		}
		switch x := n.Value().(type) {
		case *G.F32:
			numbers = []float64{float64(*x)}
		case *G.F64:
			numbers = []float64{float64(*x)}
		default:
			if view, err := tensors.View(x); err == nil && view.Layout.IsDense() {
				d.Digest = fmt.Sprintf("%.8x", sha256.Sum256(mem.As[byte](view.Slice(0, view.Layout.Count()))))
			}
		}
	case stock.Slice:
		d.isSlice = true
		if slice := *op.Slice; slice != nil {
			numbers = []float64{float64(slice.Start()), float64(max(1, slice.Step()))}
		}
	case stock.BatchNorm, stock.GroupNorm:
		numbers = op.Numbers[:1]
	case stock.Uniform, stock.Gaussian, stock.Binomial:
		numbers = op.Numbers[:]
	}
	for _, x := range numbers {
		d.Numbers = append(d.Numbers, strconv.FormatFloat(x, 'g', -1, 64))
	}
	return d
}

// CompareDetails returns an error unless two graphs of one structure differ only as their batches do. Both
// lists start with so many inputs.
func CompareDetails(saved, now []Detail, inputs int) error {
	var b batches
	for i := range min(inputs, len(saved)) {
		for axis, side := range saved[i].Shape[:min(len(saved[i].Shape), len(now[i].Shape))] {
			if side != now[i].Shape[axis] {
				b = append(b, [2]int{side, now[i].Shape[axis]})
			}
		}
	}
	if len(saved) != len(now) {
		return errors.New("this one has another number of nodes")
	}
	for i, old := range saved {
		switch d := now[i]; {
		case !b.fitsShape(old.Shape, d.Shape):
			return fmt.Errorf("node %s has the shape %v, not %v", d.node, d.Shape, old.Shape)
		case !slices.Equal(old.Numbers, d.Numbers) && (!d.isSlice || !slices.EqualFunc(old.Numbers, d.Numbers, b.fitsPlace)):
			return fmt.Errorf("node %s has the numbers %v, not %v", d.node, d.Numbers, old.Numbers)
		case slices.Equal(old.Shape, d.Shape) && old.Digest != d.Digest && old.Digest != "" && d.Digest != "":
			return fmt.Errorf("the constant %s has other elements", d.node)
		}
	}
	return nil
}

// batches holds the old and the new side of each axis along which the inputs differ.
type batches [][2]int

// fits reports whether a number is the same, or has grown with the batch.
func (b batches) fits(old, now int) bool {
	return old == now || slices.ContainsFunc(b, func(sides [2]int) bool { return old*sides[1] == now*sides[0] })
}

func (b batches) fitsShape(old, now []int) bool {
	if len(old) != len(now) { // gorgonia drops some axes of size 1
		return b.fits(mem.Count(old), mem.Count(now))
	}
	return slices.EqualFunc(old, now, b.fits)
}

func (b batches) fitsPlace(oldText, nowText string) bool {
	old, _ := strconv.ParseFloat(oldText, 64)
	now, _ := strconv.ParseFloat(nowText, 64)
	return b.fits(int(old), int(now))
}
