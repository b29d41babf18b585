package lower

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// WidenConvolutions gives a convolution with few outputs a wider product, which fills the vectors and reads
// each pixel less often. It takes the columns of its windows as further outputs, and adds those up afterwards.
func WidenConvolutions(g *ir.Graph) *ir.Graph {
	isWidened := func(v *ir.Value) bool {
		return v.Op == ir.MatMul && len(v.Shape) == 2 && !v.Pinned && (isNarrow(v.Args[0], v.Shape[1]) || isNarrow(v.Args[1], v.Shape[0]))
	}
	if !slices.ContainsFunc(g.Values, isWidened) {
		return g
	}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		switch {
		case !isWidened(v):
			return b.Like(v, args...)
		case isNarrow(v.Args[0], v.Shape[1]):
			return b.Reshape(b.Cast(widened(b, v, args[0].Args[0], args[1]), v.Type), v.Shape...)
		}
		return b.Reshape(b.Cast(widenedGradient(b, v, args[0], args[1].Args[0]), v.Type), v.Shape...)
	})
}

// isNarrow reports whether x is a row for each window of a convolution that gains from it.
func isNarrow(x *ir.Value, outputs int) bool {
	// Small windows with more than fewOutputs have Winograd's algorithm.
	const fewOutputs, mostOutputs, leastDepth, leastPixels = 10, 16, 24, 1024
	if x.Op != ir.Reshape || x.Args[0].Op != ir.Window {
		return false
	}
	s, channels := x.Args[0].WindowSliding(), x.Args[0].Shape[5]
	margin, isSmall := (s.Size[1]-1)*s.Dilation[1], s.Size[1] <= 3 && s.Dilation[1] == 1
	return x.Shape[1] == s.Size[0]*s.Size[1]*channels && x.Shape[0] >= leastPixels && s.Size[0]*channels >= leastDepth &&
		s.Stride[1] == 1 && margin > 0 && 2*margin <= s.Out[1] && (outputs <= fewOutputs || outputs <= mostOutputs && !isSmall)
}

// columnsOf returns a row for each column of some windows.
func columnsOf(b *ir.Builder, windows *ir.Value) (columns *ir.Value, width int) {
	s := windows.WindowSliding()
	s.Out[1] += (s.Size[1] - 1) * s.Dilation[1]
	s.Size[1] = 1
	return b.Reshape(b.Window(windows.Args[0], s), windows.Shape[0]*s.Out[0]*s.Out[1], s.Size[0]*windows.Shape[5]), s.Out[1]
}

func widened(b *ir.Builder, v, windows, filter *ir.Value) *ir.Value {
	s, channels, outputs := windows.WindowSliding(), windows.Shape[5], v.Shape[1]
	columns, width := columnsOf(b, windows)
	filter = b.Transpose(b.Reshape(filter, s.Size[0], s.Size[1], channels, outputs), 0, 2, 1, 3)
	product := b.MatMul(columns, b.Reshape(filter, s.Size[0]*channels, s.Size[1]*outputs), v.Round)
	rows := product.Shape[0] / width
	terms := make([]*ir.Value, s.Size[1])
	for tap := range terms {
		terms[tap] = b.Slice(b.Reshape(product, rows, width, product.Shape[1]), ir.Box{0, tap * s.Dilation[1], tap * outputs, 1, 1, 1}, rows, s.Out[1], outputs)
	}
	return b.Reshape(sumOf(b, terms), v.Shape...)
}

// widenedGradient returns that of a filter. The gradient of the outputs has a row for each of them.
func widenedGradient(b *ir.Builder, v, gradient, windows *ir.Value) *ir.Value {
	s, outputs := windows.WindowSliding(), v.Shape[0]
	columns, width := columnsOf(b, windows)
	taps := s.Size[1]
	back := ir.Sliding{
		Size: [2]int{1, taps}, Stride: [2]int{1, 1}, Dilation: [2]int{1, s.Dilation[1]},
		Before: [2]int{0, width - s.Out[1]}, Out: [2]int{s.Out[0], width},
	}
	shifted := b.Window(b.Reshape(b.SwapLast(gradient), windows.Shape[0], s.Out[0], s.Out[1], outputs), back)
	product := b.MatMul(b.SwapLast(b.Reshape(shifted, columns.Shape[0], taps*outputs)), columns, v.Round)
	shape := []int{taps, outputs, s.Size[0], windows.Shape[5]}
	flipped := b.Slice(b.Reshape(product, shape...), ir.Box{taps - 1, 0, 0, 0, -1, 1, 1, 1}, shape...)
	return b.Transpose(flipped, 1, 2, 0, 3)
}
