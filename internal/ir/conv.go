package ir

import "github.com/ampgorgonia/amp/internal/mem"

// fewChannels is the most that an image may have to be convolved where it lies, channel after channel.
const fewChannels = 4

// Conv convolves channel-last images with a filter of shape [row, column, in, out].
func (b *Builder) Conv(x, filter *Value, s Sliding) *Value {
	if x.Op == Transpose && x.Shape[3] > fewChannels {
		x = b.Add(Value{Op: Place, Args: []*Value{x}, Ints: NewBox(4), Shape: x.Shape})
	}
	return b.composite(ConvLayer, s.ints(), b.conv(b.Window(x, s), filter, mem.F32), x, filter)
}

// conv leaves the windows a view: the product's packing gathers them, a block at a time.
func (b *Builder) conv(windows, filter *Value, round mem.Type) *Value {
	depth, out := mem.Count(filter.Shape[:3]), filter.Shape[3]
	product := b.MatMul(b.Reshape(windows, windows.Count()/depth, depth), b.Reshape(filter, depth, out), round)
	return b.Reshape(product, windows.Shape[0], windows.Shape[1], windows.Shape[2], out)
}

func convGradient(b *Builder, v, grad *Value) []*Value {
	x, filter, product := v.Args[1], v.Args[2], v.Base()
	grad = b.Operand(grad, product.Round)
	// This comes first, so that the kernel that makes the gradient also writes its padded copy.
	ofImage := b.imageGradient(grad, filter, slidingOf(v.Ints), product.Round, x.Shape)
	// A row for each output channel is nearly how gorgonia stores a filter.
	ofFilter := b.SwapLast(b.MatMul(b.SwapLast(b.Reshape(grad, product.Shape...)), product.Args[0], product.Round))
	return []*Value{ofImage, b.Reshape(ofFilter, filter.Shape...)}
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
			parts = append(parts, b.conv(b.Window(padded, back), b.SwapLast(taps), round))
			boxes = append(boxes, Box{0, row.start, col.start, 0, 1, s.Stride[0], s.Stride[1], 1})
		}
	}
	return b.Place(parts, boxes, shape...)
}
