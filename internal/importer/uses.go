package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/stock"
)

// Uses returns how the graph reads each of its inputs. The first reader counts, since the backward pass comes later.
func (r *Reader) Uses() map[*G.Node]state.Use {
	uses, firstReaders := map[*G.Node]state.Use{}, r.firstReaders()
	for _, n := range r.all {
		if r.Op(n).Kind == stock.Input {
			uses[n] = r.useOf(n, firstReaders)
		}
	}
	return uses
}

func (r *Reader) useOf(weight *G.Node, firstReaders map[*G.Node]*G.Node) state.Use {
	// axes holds the weight's own axis for each of the last two of n, while that is known.
	axes := []int{0, 1}
	isSquare := state.IsSquare(weight.Shape())
	lastTwo := func(n *G.Node) []int { return n.Shape()[max(0, len(n.Shape())-2):] }
	for n, reader := weight, firstReaders[weight]; reader != nil; n, reader = reader, firstReaders[reader] {
		op, rank := r.Op(reader), len(n.Shape())
		_, isOwn := reader.Op().(Own)
		switch {
		case r.IsProduct(reader):
			return r.factorUse(reader, n, axes, weight.Shape())
		case isSquare && axes != nil && slices.Contains([]stock.Kind{stock.Pointwise, stock.Dropout, stock.Concat}, op.Kind):
			// It may be masked or adapted on its way to a product.
		case op.Kind == stock.Pointwise:
			return state.Use{Kind: state.Elementwise}
		case op.Kind == stock.ByIndices:
			return state.Use{Kind: state.Lookup}
		case op.Kind == stock.Transpose && rank >= 2 && slices.Equal(op.Axes[rank-2:], []int{rank - 1, rank - 2}):
			slices.Reverse(axes)
		case op.Kind == stock.Slice && len(reader.Shape()) == rank, op.Kind == stock.Convert, isOwn:
		case op.Kind == stock.Reshape || op.Kind == stock.Repeat || op.Kind == stock.Transpose || op.Kind == stock.Slice:
			if !slices.Equal(lastTwo(n), lastTwo(reader)) {
				axes = nil
			}
		default:
			return state.Use{}
		}
	}
	return state.Use{}
}

// factorUse takes the operand of a product that a weight of some shape has become.
func (r *Reader) factorUse(product, operand *G.Node, axes, shape []int) state.Use {
	op, isFirst := r.Op(product), r.Children(product)[0] == operand
	switch {
	case len(shape) == 1 && op.Kind != stock.Outer:
		return state.Use{Kind: state.Factor}
	case state.MatrixSides(shape) == nil || axes == nil:
		return state.Use{}
	case op.Kind == stock.Tensordot && len(op.Axes) == 1 && len(operand.Shape()) == 2:
		summed := map[bool][]int{true: op.Axes, false: op.OtherAxes}[isFirst][0]
		return state.Use{Kind: state.Factor, Summed: axes[summed&1]}
	case op.Kind != stock.MatMul && op.Kind != stock.MatVec:
		return state.Use{}
	case isFirst && !op.TransA || !isFirst && op.TransB:
		return state.Use{Kind: state.Factor, Summed: axes[1]}
	}
	return state.Use{Kind: state.Factor, Summed: axes[0]}
}
