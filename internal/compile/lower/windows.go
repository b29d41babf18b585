package lower

import (
	"reflect"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// FindConvolutions rewrites those that a program has built from Im2Col itself, such as depthwise and grouped
// ones. Im2Col has the taps of a window innermost, and so lies across a channel-last image.
func FindConvolutions(g *ir.Graph) *ir.Graph {
	if !slices.ContainsFunc(g.Values, func(v *ir.Value) bool { return v.Op == ir.Transpose && v.Args[0].Op == ir.Window }) {
		return g
	}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		var found *ir.Value
		switch {
		case v.Pinned:
		case v.Op == ir.Reduce && v.Fn == pointwise.Add && v.Shape[2] == 1:
			found = sumOfTaps(b, v, args[0])
		case v.Op == ir.MatMul:
			found = productOfWindows(b, v, args[0], args[1])
		}
		if found == nil {
			return b.Like(v, args...)
		}
		return b.Reshape(found, v.Shape...)
	})
}

// layoutBelow returns the first value under the views of x that is wanted, and where x has its elements.
func layoutBelow(x *ir.Value, isWanted func(*ir.Value) bool) (*ir.Value, mem.Layout) {
	switch {
	case isWanted(x):
		return x, mem.Dense(x.Count())
	case !x.Op.IsView():
		return nil, mem.Layout{}
	}
	found, layout := layoutBelow(x.Args[0], isWanted)
	if found == nil {
		return nil, layout
	}
	layout, ok := x.Look(layout)
	if !ok {
		return nil, layout
	}
	return found, layout.Simplify()
}

// windowsIn returns those that x shows as Im2Col would, but group after group of their channels.
func windowsIn(x *ir.Value, groups int) *ir.Value {
	windows, layout := layoutBelow(x, func(v *ir.Value) bool { return v.Op == ir.Window })
	if windows == nil {
		return nil
	}
	pixels, taps, channels := mem.Count(windows.Shape[:3]), mem.Count(windows.Shape[3:5]), windows.Shape[5]
	if taps == 1 || channels == 1 || channels%groups != 0 {
		return nil
	}
	if !reflect.DeepEqual(layout, mem.Dense(pixels, taps, groups, channels/groups).Permute([]int{2, 0, 3, 1}).Simplify()) {
		return nil
	}
	return windows
}

func withoutReshapes(x *ir.Value) *ir.Value {
	for x.Op == ir.Reshape {
		x = x.Args[0]
	}
	return x
}

// sumOfTaps takes the terms of a sum. If they are windows times a filter, it returns their depthwise convolution.
func sumOfTaps(b *ir.Builder, sum, terms *ir.Value) *ir.Value {
	product := withoutReshapes(terms)
	if product.Op != ir.Map || product.Fn != pointwise.Mul || product.Pinned || product.Origin.Wide != sum.Origin.Wide {
		return nil
	}
	for i, factor := range product.Args {
		windows, repeated := windowsIn(factor, 1), withoutReshapes(product.Args[1-i])
		if windows == nil || repeated.Op != ir.Broadcast || terms.Shape[1] != mem.Count(windows.Shape[3:5]) {
			continue
		}
		filter, channels, taps := repeated.Args[0], windows.Shape[5], terms.Shape[1]
		axes, ok := mem.Dense(filter.Shape...).Broadcast(repeated.Shape).Split(mem.Count(windows.Shape[:3]), channels, taps)
		isRepeated := func(l mem.Layout) bool { return slices.Equal(l.Strides, []int{0}) }
		if !ok || !axes[2].IsDense() || filter.Count() != taps && (filter.Count() != channels*taps || !isRepeated(axes[0]) && axes[0].Count() > 1) {
			continue
		}
		byTaps := b.Copy(b.SwapLast(b.Reshape(filter, filter.Count()/taps, taps)), mem.F32)
		return depthwise(b, windows, byTaps, product.Origin, sum.Type)
	}
	return nil
}

// depthwise multiplies shifted images by the rows of a filter, and adds them up in one kernel.
func depthwise(b *ir.Builder, windows, filter *ir.Value, ofProducts *ir.Origin, t mem.Type) (sum *ir.Value) {
	ofSum, s := b.Origin, windows.WindowSliding()
	shape := []int{windows.Shape[0], s.Out[0], s.Out[1], windows.Shape[5]}
	for tap, image := range b.Shifts(windows.Args[0], s) {
		row := b.Reshape(b.Slice(filter, ir.Box{tap, 0, 1, 1}, 1, filter.Shape[1]), 1, 1, 1, filter.Shape[1])
		b.Origin = ofProducts
		term := b.Map(pointwise.Mul, image, b.Broadcast(row, shape...))
		if b.Origin = ofSum; sum != nil {
			term = b.Map(pointwise.Add, sum, term)
		}
		sum = term
	}
	return b.Cast(sum, t)
}

// productOfWindows returns x·y as a convolution, if x is windows. A batch is its groups.
func productOfWindows(b *ir.Builder, v, x, y *ir.Value) *ir.Value {
	last := len(v.Shape) - 1
	groups, outputs := mem.Count(v.Shape[:last-1]), v.Shape[last]
	windows := windowsIn(x, groups)
	if windows == nil || x.Shape[last-1] != mem.Count(windows.Shape[:3]) {
		return nil
	}
	taps, inputs := mem.Count(windows.Shape[3:5]), windows.Shape[5]/groups
	filter := b.Transpose(b.Reshape(y, groups, inputs, taps, outputs), 2, 1, 0, 3)
	var images *ir.Value
	if inputs == 1 && outputs == 1 {
		rounded := b.Like(windows, roundedTo(b, windows.Args[0], v.Round))
		images = depthwise(b, rounded, roundedTo(b, b.Copy(b.Reshape(filter, taps, groups), mem.F32), v.Round), v.Origin, v.Type)
	} else {
		images = b.GroupedConv(windows, b.Reshape(filter, windows.Shape[3], windows.Shape[4], inputs, groups*outputs), v.Round, v.Type)
	}
	return b.Transpose(b.Reshape(images, x.Shape[last-1], groups, outputs), 1, 0, 2)
}

// roundedTo returns x as a product would take it.
func roundedTo(b *ir.Builder, x *ir.Value, format mem.Type) *ir.Value {
	isStored := x.Op == ir.Input || x.Op == ir.Place || x.Op == ir.Gather
	switch {
	case !format.IsHalf() || isStored && x.Type == format:
		return x
	case x.Op.IsView() && x.Op != ir.Slice:
		return b.Like(x, roundedTo(b, x.Args[0], format))
	}
	return b.Pin(x, format)
}
