package mem

import (
	"slices"
	"sync"
)

// Order is a layout that picks each element of a buffer once.
type Order Layout

// OrderOf returns l if it is an order of so many elements.
func OrderOf(l Layout, count int) (Order, bool) {
	o := Order(l.Simplify())
	return o, l.Offset == 0 && l.Count() == count && Layout(o).Permute(o.Axes()).IsDense()
}

// Axes returns those of o as they lie in the buffer, the outermost first.
func (o Order) Axes() []int {
	axes := make([]int, len(o.Shape))
	for i := range axes {
		axes[i] = i
	}
	slices.SortFunc(axes, func(i, j int) int { return o.Strides[j] - o.Strides[i] })
	return axes
}

// Inverse returns the order that undoes o.
func (o Order) Inverse() Order { return Order(Dense(o.Shape...).Permute(o.Axes())) }

// Pick copies elements of two or four bytes from src to dst in the order o, bit for bit, on so many threads.
func (o Order) Pick(dst, src Buffer, threads int) {
	if src.Type.Size() == 2 {
		pick(As[uint16](dst), As[uint16](src), Layout(o), threads)
	} else {
		pick(As[uint32](dst), As[uint32](src), Layout(o), threads)
	}
}

// blocked returns where each block of l starts, and the offsets within one. A block has a few elements
// along each axis, so that it has whole cache lines in any order.
func (l Layout) blocked() (starts Layout, offsets []int) {
	const mostAlong, mostInBlock = 16, 4096
	starts, block := Layout{Shape: slices.Clone(l.Shape), Strides: slices.Clone(l.Strides)}, l
	block.Shape = slices.Repeat([]int{1}, len(l.Shape))
	for axis, size := range slices.Backward(l.Shape) {
		side := min(mostAlong, mostInBlock/block.Count())
		for size%side != 0 {
			side--
		}
		block.Shape[axis], starts.Shape[axis], starts.Strides[axis] = side, size/side, l.Strides[axis]*side
	}
	for i := range block.Count() {
		offsets = append(offsets, block.At(i))
	}
	return starts, offsets
}

func pick[T any](dst, src []T, l Layout, threads int) {
	dstStarts, dstOffsets := Dense(l.Shape...).blocked()
	srcStarts, srcOffsets := l.blocked()
	var done sync.WaitGroup
	for thread := range threads {
		done.Add(1)
		go func() {
			defer done.Done()
			for block := thread * srcStarts.Count() / threads; block < (thread+1)*srcStarts.Count()/threads; block++ {
				to, from := dst[dstStarts.At(block):], src[srcStarts.At(block):]
				for i, offset := range srcOffsets {
					to[dstOffsets[i]] = from[offset]
				}
			}
		}()
	}
	done.Wait()
}

// Borrow returns memory for a short while. Where it can, release gives it back to the system at once.
func Borrow(size int) (data []byte, release func(), err error) {
	if data, release, err = mapMemory(size); err == nil {
		preferHugePages(data)
	}
	return data, release, err
}
