package lower

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// This file spares a kernel.Stager copies.

// ShareRounded rounds an input once for all the products that read it, turned or not, as both passes do a weight.
func ShareRounded(g *ir.Graph) *ir.Graph {
	type rounding struct {
		input *ir.Value
		to    mem.Type
	}
	read, rounded := map[rounding]int{}, map[rounding]*ir.Value{}
	for _, v := range g.Values {
		for _, arg := range v.Args {
			if canShare(v, arg) {
				read[rounding{arg.Base(), v.Round}] += arg.Count()
			}
		}
	}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		for i, arg := range v.Args {
			key := rounding{arg.Base(), v.Round}
			if !canShare(v, arg) || read[key] < 2*key.input.Count() {
				continue
			}
			if rounded[key] == nil {
				rounded[key] = b.Copy(args[i].Base(), v.Round)
			}
			args[i] = b.View(rounded[key], arg.Where(), arg.Shape...)
		}
		return b.Like(v, args...)
	})
}

func canShare(product, x *ir.Value) bool {
	if product.Op != ir.MatMul || !product.Round.IsHalf() || product.Origin.Wide {
		return false
	}
	return x.Base().Op == ir.Input && !x.Base().Frozen && x.Type != product.Round && x.Type.IsFloat() && isPlain(x)
}

// isPlain reports whether x is a matrix, turned or not, whose rows would be aligned in half precision.
func isPlain(x *ir.Value) bool {
	const aligned = 8
	layout, ok := x.Where().Reshape(x.Shape)
	if !ok || len(x.Shape) != 2 {
		return false
	}
	least, most := slices.Min(layout.Strides), slices.Max(layout.Strides)
	return least == 1 && most%aligned == 0 && layout.Offset%aligned == 0
}

// inReadersOrder stores a batch of products as a reshape of it lies, where strides cannot serve, as when attention joins
// its heads. It returns nil for any other view.
func (a addresser) inReadersOrder(v, x *ir.Value) *ir.Value {
	product := x.Base()
	if a.reordered == nil || v.Op != ir.Reshape || !isBatchOfProducts(product) || x.Count() != product.Count() {
		return nil
	}
	if stored := a.reordered[x]; stored != nil {
		return a.View(stored, stored.Where(), v.Shape...)
	}
	layout := x.Where().Simplify()
	order := ir.Axes(len(layout.Shape))
	slices.SortFunc(order, func(i, j int) int { return layout.Strides[j] - layout.Strides[i] })
	if _, isStrided := layout.Reshape(v.Shape); isStrided || !layout.Permute(order).IsDense() {
		return nil
	}
	blank := a.Add(ir.Value{Op: ir.Blank, Type: product.Type, Shape: v.Shape})
	put := a.Add(ir.Value{Op: ir.Put, Args: []*ir.Value{product, blank}, Shape: product.Shape, Layout: mem.Dense(layout.Shape...).Permute(order).Simplify()})
	a.reordered[x] = a.Add(ir.Value{Op: ir.Filled, Args: []*ir.Value{blank, put}, Type: blank.Type, Shape: v.Shape})
	return a.reordered[x]
}

func isBatchOfProducts(v *ir.Value) bool {
	if v.IsCast() {
		v = v.Args[0]
	}
	return v.Op == ir.MatMul && len(v.Shape) > 2 && !v.Origin.Wide
}
