package wide

import (
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// matrix is an operand of a product. The place of an element is the sum of its places in the three layouts.
type matrix struct {
	kernel.Operand
	batch, rows, cols mem.Layout
}

func newMatrix(o kernel.Operand, batch, rows, cols int) matrix {
	parts, _ := o.Layout.Split(batch, rows, cols) // which a Term promises
	o.Layout = o.Layout.Simplify()
	return matrix{o, parts[0], parts[1], parts[2]}
}

// hasNeighbours reports whether the rows or the columns are slices of float64.
func (m *matrix) hasNeighbours() bool {
	if m.Type != mem.F64 || len(m.rows.Shape) > 1 || len(m.cols.Shape) > 1 {
		return false
	}
	return m.rows.IsDense() || m.cols.IsDense() && m.cols.Count() > 1
}

// source is the memory of one matrix of a batch.
type source mem.Buffer

func (m *matrix) start(slots kernel.Slots, batch int) source {
	return source(mem.Buffer{Data: slots[m.Slot], Type: m.Type}.Slice(m.Layout.Offset+m.batch.At(batch), 0))
}

// offsets returns the places of some elements of a layout, in the memory of into.
func offsets(into []int, l mem.Layout, first, count int) []int {
	into = into[:0]
	last := len(l.Shape) - 1
	for len(into) < count {
		at, n := l.At(first), min(count-len(into), l.Shape[last]-first%l.Shape[last])
		for i := range n {
			into = append(into, at+i*l.Strides[last])
		}
		first += n
	}
	return into
}

// slabs is some rows of a left operand, as a tile reads them.
type slabs struct {
	first *float64
	// starts holds where each row begins, up to a whole slab, and step is from one column to the next.
	starts []int
	step   int
}

// inPlace takes neighbouring columns. It repeats the last row to fill a slab.
func (s source) inPlace(starts, rows, cols []int, height int) slabs {
	starts = starts[:0]
	for row := range roundUp(len(rows), height) {
		starts = append(starts, rows[min(row, len(rows)-1)]-rows[0])
	}
	return slabs{(*float64)(mem.Buffer(s).Slice(rows[0]+cols[0], 1).Data), starts, 1}
}

// packRows packs slabs of the given height, each in the order in which its elements lie.
func (s source) packRows(dst []float64, starts, rows, cols []int, height int) slabs {
	starts = starts[:0]
	if neighbours(rows) <= neighbours(cols) {
		s.pack(dst, rows, cols, len(cols))
		for row := range roundUp(len(rows), height) {
			starts = append(starts, row*len(cols))
		}
		return slabs{&dst[0], starts, 1}
	}
	for row := 0; row < len(rows); row += height {
		s.pack(dst[row*len(cols):][:height*len(cols)], cols, rows[row:min(row+height, len(rows))], height)
		for i := range height {
			starts = append(starts, row*len(cols)+i)
		}
	}
	return slabs{&dst[0], starts, height}
}

// neighbours counts the first places that follow each other.
func neighbours(places []int) (count int) {
	for count < len(places) && places[count] == places[0]+count {
		count++
	}
	return count
}

// pack writes a row of dst for each of the outer places, and zeros in the rest of it.
func (s source) pack(dst []float64, outer, inner []int, pitch int) {
	if len(outer)*len(inner) < len(dst) {
		clear(dst)
	}
	switch {
	case s.Type == mem.F64 && neighbours(inner) == len(inner):
		for i, at := range outer {
			copy(dst[i*pitch:], mem.As[float64](mem.Buffer(s).Slice(at+inner[0], len(inner))))
		}
	case s.Type == mem.F64:
		packAs[float64](dst, s.Data, outer, inner, pitch)
	case s.Type == mem.F32:
		packAs[float32](dst, s.Data, outer, inner, pitch)
	default:
		for i, at := range outer {
			for j, further := range inner {
				dst[i*pitch+j] = read(s.Type, mem.Buffer(s).Slice(at+further, 1).Data)
			}
		}
	}
}

func packAs[T float32 | float64](dst []float64, base unsafe.Pointer, outer, inner []int, pitch int) {
	size := int(unsafe.Sizeof(T(0)))
	for i, at := range outer {
		row := dst[i*pitch:][:len(inner)]
		for j, further := range inner {
			row[j] = float64(*(*T)(unsafe.Add(base, (at+further)*size)))
		}
	}
}
