package ir

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// fewChannels is the most that an image may have to be convolved where it lies, channel after channel.
// Packing then reads along its rows, which a stride would break up.
const fewChannels = 4

// Conv convolves channel-last images with a filter of shape [row, column, in, out].
func (b *Builder) Conv(x, filter *Value, s Sliding) *Value {
	if x.Op == Transpose && (x.Shape[3] > fewChannels || s.Stride[1] > 1) {
		x = b.Add(Value{Op: Place, Args: []*Value{x}, Ints: NewBox(4), Shape: x.Shape})
	}
	return b.composite(ConvLayer, s.ints(), b.conv(b.Window(x, s), filter, mem.F32, mem.F32), x, filter)
}

// GroupedConv convolves windows that exist, into a type. If the filter has fewer inputs than they have
// channels, each group of so many has its own share of the outputs.
func (b *Builder) GroupedConv(windows, filter *Value, round, t mem.Type) *Value {
	x, s := windows.Args[0], windows.WindowSliding()
	// The padding needs no gradient.
	if x.Op == Place && len(x.Args) == 1 {
		box, image := x.Boxes()[0], x.Args[0]
		if slices.Equal(box.Step(), NewBox(4).Step()) && image.Shape[0] == x.Shape[0] && image.Shape[3] == x.Shape[3] {
			x, s.Before = image, [2]int(box.Start()[1:])
		}
	}
	return b.composite(groupedConv, s.ints(), b.conv(windows, filter, round, t), x, filter)
}

// byGroups returns a matrix for each group of the columns of x, which are the last of three axes.
// The middle one joins them.
func (b *Builder) byGroups(x *Value, groups, rows, middle int) *Value {
	cols := x.Count() / rows / middle / groups
	if groups == 1 {
		return b.Reshape(x, rows, middle*cols)
	}
	return b.Reshape(b.Transpose(b.Reshape(x, rows, middle, groups, cols), 2, 0, 1, 3), groups, rows, middle*cols)
}

// joinGroups is the reverse of byGroups, with no middle axis.
func (b *Builder) joinGroups(x *Value, shape ...int) *Value {
	if len(x.Shape) == 3 {
		x = b.Transpose(x, 1, 0, 2)
	}
	return b.Reshape(x, shape...)
}

// conv leaves the windows a view: the product's packing gathers them, a block at a time.
func (b *Builder) conv(windows, filter *Value, round, t mem.Type) *Value {
	groups, taps := windows.Shape[5]/filter.Shape[2], mem.Count(filter.Shape[:2])
	left := b.byGroups(windows, groups, mem.Count(windows.Shape[:3]), taps)
	product := b.MatMul(left, b.byGroups(filter, groups, taps*filter.Shape[2], 1), round)
	if product.Type != t {
		typed := *product
		typed.Type = t
		product = b.Add(typed)
	}
	return b.joinGroups(product, windows.Shape[0], windows.Shape[1], windows.Shape[2], filter.Shape[3])
}

func convGradient(b *Builder, v, grad *Value) []*Value {
	x, filter, product := v.Args[1], v.Args[2], v.Base()
	grad = b.Operand(grad, product.Round)
	// This comes first, so that the kernel that makes the gradient also writes its padded copy.
	ofImage := b.imageGradient(grad, filter, slidingOf(v.Ints), product.Round, x.Shape)
	// A row for each output channel is nearly how gorgonia stores a filter.
	outputs := b.SwapLast(b.byGroups(grad, x.Shape[3]/filter.Shape[2], mem.Count(v.Shape[:3]), 1))
	ofFilter := b.SwapLast(b.MatMul(outputs, product.Args[0], product.Round))
	return []*Value{ofImage, b.joinGroups(ofFilter, filter.Shape...)}
}

// reversed returns the filter that takes the outputs of each group to its inputs.
func (b *Builder) reversed(filter *Value, groups int) *Value {
	if groups == 1 {
		return b.SwapLast(filter)
	}
	rows, cols, inputs, outputs := filter.Shape[0], filter.Shape[1], filter.Shape[2], filter.Shape[3]/groups
	return b.Reshape(b.Transpose(b.Reshape(filter, rows, cols, inputs, groups, outputs), 0, 1, 4, 3, 2), rows, cols, outputs, groups*inputs)
}

// phase is the pixels along one axis that lie a stride apart, and so meet the same taps of a filter.
type phase struct {
	start, pixels          int
	lastTap, taps, tapStep int
	// The first pixel's share comes from the results at source, source+dilation and so on.
	source, dilation int
}

// phases leaves out those that meet no tap.
func (s Sliding) phases(axis, size int) (all []phase) {
	stride := s.Stride[axis]
	for start := range min(stride, size) {
		p := phase{start: start, pixels: (size - start + stride - 1) / stride, tapStep: 1, dilation: 1}
		for tap := range s.Size[axis] {
			reach := start + s.Before[axis] - tap*s.Dilation[axis]
			if reach%stride != 0 {
				continue
			}
			if p.taps > 0 {
				p.tapStep, p.dilation = tap-p.lastTap, p.source-reach/stride
			}
			p.lastTap, p.source, p.taps = tap, reach/stride, p.taps+1
		}
		if p.taps > 0 {
			all = append(all, p)
		}
	}
	return all
}

// imageGradient is a convolution for each phase, of the gradient with the flipped taps that it meets.
func (b *Builder) imageGradient(grad, filter *Value, s Sliding, round mem.Type, shape []int) *Value {
	phases, one := [2][]phase{s.phases(0, shape[1]), s.phases(1, shape[2])}, [2]int{1, 1}
	if phases[0] == nil || phases[1] == nil {
		return b.Constant(0, shape...)
	}
	margins := Sliding{Size: one, Stride: one, Dilation: one}
	for axis := range 2 {
		end := 1
		for _, p := range phases[axis] {
			margins.Before[axis], end = max(margins.Before[axis], -p.source), max(end, p.source+p.pixels+(p.taps-1)*p.dilation)
		}
		margins.Out[axis] = margins.Before[axis] + end
	}
	padded := b.pad(grad, margins)
	var parts []*Value
	var boxes []Box
	for _, row := range phases[0] {
		for _, col := range phases[1] {
			back := Sliding{
				Size: [2]int{row.taps, col.taps}, Stride: one, Dilation: [2]int{row.dilation, col.dilation},
				Before: [2]int{-row.source - margins.Before[0], -col.source - margins.Before[1]}, Out: [2]int{row.pixels, col.pixels},
			}
			flip := Box{row.lastTap, col.lastTap, 0, 0, -row.tapStep, -col.tapStep, 1, 1}
			taps := b.Slice(filter, flip, row.taps, col.taps, filter.Shape[2], filter.Shape[3])
			parts = append(parts, b.conv(b.Window(padded, back), b.reversed(taps, shape[3]/filter.Shape[2]), round, mem.F32))
			boxes = append(boxes, Box{0, row.start, col.start, 0, 1, s.Stride[0], s.Stride[1], 1})
		}
	}
	return b.Place(parts, boxes, shape...)
}
