package cpu

import (
	"unsafe"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// block is a rectangle of a grid.
type block struct{ row, rows, col, cols int }

func (b block) count() int { return b.rows * b.cols }

func (b block) transposed() block { return block{b.col, b.cols, b.row, b.rows} }

// axis is the rows or the columns of a matrix: runs of evenly spaced elements.
type axis struct {
	run, stride int // stride is in bytes
	starts      mem.Layout
	// known is the offset of each run, if they are few.
	known []int
}

func newAxis(l mem.Layout, size int) axis {
	last := len(l.Shape) - 1
	a := axis{run: l.Shape[last], stride: l.Strides[last] * size, starts: l.Axes(0, last)}
	a.starts.Strides = nil
	for _, stride := range l.Strides[:last] {
		a.starts.Strides = append(a.starts.Strides, stride*size)
	}
	return a
}

// at returns the offset of element i in bytes, and how many elements from there are evenly spaced.
func (a *axis) at(i int) (offset, left int) {
	if i < a.run {
		return i * a.stride, a.run - i
	}
	run, within := i/a.run, i%a.run
	if a.known != nil {
		return a.known[run] + within*a.stride, a.run - within
	}
	return a.starts.At(run) + within*a.stride, a.run - within
}

// learn spares at the divisions that finding the start of a run takes.
func (a *axis) learn() {
	const mostRuns = 4096
	if count := a.starts.Count(); 1 < count && count <= mostRuns {
		a.known = make([]int, count)
		for run := range a.known {
			a.known[run] = a.starts.At(run)
		}
	}
}

// matrix reads and writes blocks of an operand, as fp32.
type matrix struct {
	set        *simd.Set
	typ        mem.Type
	size       int
	rows, cols axis
	// folded, unless 0, is the width of a grid at which the layout does not split. The matrix is
	// then a single row.
	folded int
}

func matrixOf(set *simd.Set, t mem.Type, rows, cols mem.Layout) matrix {
	m := matrix{set: set, typ: t, size: t.Size(), rows: newAxis(rows, t.Size()), cols: newAxis(cols, t.Size())}
	m.rows.learn()
	m.cols.learn()
	if m.cols.run == 1 {
		m.cols.stride = m.size
	}
	return m
}

// gridOf sees the elements of l as rows of the given width.
func gridOf(set *simd.Set, t mem.Type, l mem.Layout, width int) matrix {
	if parts, ok := l.Split(l.Count()/width, width); ok {
		return matrixOf(set, t, parts[0], parts[1])
	}
	m := gridOf(set, t, l, l.Count())
	m.folded = width
	return m
}

func (m *matrix) transposed() matrix {
	t := *m
	t.rows, t.cols = m.cols, m.rows
	return t
}

// isTurned reports whether neighbours in memory are in one column, not in one row.
func (m *matrix) isTurned() bool {
	return m.folded == 0 && m.rows.stride == m.size && m.rows.run > 1 && m.cols.stride != m.size && m.cols.stride != 0
}

// pieces cuts b into rectangles with even spacing. It gives each one's address, and its place in b.
func (m *matrix) pieces(base *byte, b block, visit func(at *byte, piece block)) {
	for r := 0; r < b.rows; {
		rowAt, rows, first := 0, 1, b.col+(b.row+r)*m.folded
		if m.folded == 0 {
			rowAt, rows = m.rows.at(b.row + r)
			rows = min(rows, b.rows-r)
		}
		for c := 0; c < b.cols; {
			colAt, cols := m.cols.at(first + c)
			cols = min(cols, b.cols-c)
			visit(advance(base, rowAt+colAt), block{r, rows, c, cols})
			c += cols
		}
		r += rows
	}
}

// whole returns the address of b if it is one piece with neighbouring columns.
func (m *matrix) whole(base *byte, b block) (*byte, bool) {
	if m.folded != 0 || m.cols.stride != m.size {
		return nil, false
	}
	rowAt, rows := m.rows.at(b.row)
	colAt, cols := m.cols.at(b.col)
	return advance(base, rowAt+colAt), rows >= b.rows && cols >= b.cols
}

// dense returns the address of b if all its elements are neighbours.
func (m *matrix) dense(base *byte, b block) (*byte, bool) {
	if b.rows > 1 && m.rows.stride != b.cols*m.size {
		return nil, false
	}
	return m.whole(base, b)
}

// read returns the elements of b: where they lie if it can, or else in dst.
func (m *matrix) read(s *scratch, dst []float32, base *byte, b block) []float32 {
	at, ok := m.dense(base, b)
	switch {
	case !ok:
		m.load(s, dst, b.cols, base, b)
	case m.typ == mem.F32:
		return floatsAt(at, b.count())
	default:
		m.set.Widen[m.typ](start(dst), at, 1, b.count(), 0, 0)
	}
	return dst[:b.count()]
}

// load copies b to dst, whose rows are pitch elements apart.
func (m *matrix) load(s *scratch, dst []float32, pitch int, base *byte, b block) {
	if m.isTurned() && b.rows >= turnSize {
		t, columns := m.transposed(), s.column.floats(b.count())
		t.load(s, columns, b.rows, base, b.transposed())
		turn(m.set, dst, pitch, columns, b.rows, b.cols, b.rows)
		return
	}
	widen := m.set.Widen[m.typ]
	m.pieces(base, b, func(at *byte, p block) {
		out := dst[p.row*pitch+p.col:]
		switch {
		case m.cols.stride == m.size || p.cols == 1:
			widen(start(out), at, p.rows, p.cols, 4*pitch, m.rows.stride)
		case m.cols.stride == 0:
			m.spread(s, out, pitch, at, p)
		default:
			for r := range p.rows {
				widen(start(out[r*pitch:]), advance(at, r*m.rows.stride), p.cols, 1, 4, m.cols.stride)
			}
		}
	})
}

// spread loads a piece that has one value a row.
func (m *matrix) spread(s *scratch, out []float32, pitch int, at *byte, p block) {
	column := s.column.floats(p.rows)
	m.set.Widen[m.typ](start(column), at, p.rows, 1, 4, m.rows.stride)
	if pitch == p.cols {
		m.set.Spread(out, column, p.cols)
		return
	}
	for r := range p.rows {
		m.set.Spread(out[r*pitch:], column[r:r+1], p.cols)
	}
}

// store rounds the elements of src into b.
func (m *matrix) store(s *scratch, base *byte, b block, src []float32) {
	narrow := m.set.Narrow[m.typ]
	if at, ok := m.dense(base, b); ok {
		narrow(at, start(src), 1, b.count(), 0, 0)
		return
	}
	if m.isTurned() && b.rows >= turnSize {
		t, columns := m.transposed(), s.column.floats(b.count())
		turn(m.set, columns, b.rows, src, b.cols, b.rows, b.cols)
		t.store(s, base, b.transposed(), columns)
		return
	}
	m.pieces(base, b, func(at *byte, p block) {
		in := src[p.row*b.cols+p.col:]
		if m.cols.stride == m.size {
			narrow(at, start(in), p.rows, p.cols, m.rows.stride, 4*b.cols)
			return
		}
		for r := range p.rows {
			narrow(advance(at, r*m.rows.stride), start(in[r*b.cols:]), p.cols, 1, m.cols.stride, 4)
		}
	})
}

// addTo adds the elements of src to those of b, which are fp64.
func (m *matrix) addTo(base *byte, b block, src []float32) {
	m.pieces(base, b, func(at *byte, p block) {
		for r := range p.rows {
			row := advance(at, r*m.rows.stride)
			for c, x := range src[(p.row+r)*b.cols+p.col:][:p.cols] {
				*(*float64)(unsafe.Pointer(advance(row, c*m.cols.stride))) += float64(x)
			}
		}
	})
}

// turnSize is the side of the squares that Set.Transpose turns.
const turnSize = 8

// turn writes the transpose of src, which has the given rows and columns, to dst.
func turn(set *simd.Set, dst []float32, dstPitch int, src []float32, srcPitch, rows, cols int) {
	band := min(set.Gemm[mem.F32].Lanes, turnSize)
	wholeRows, wholeCols := rows-rows%band, cols-cols%turnSize
	for r := 0; r < wholeRows && wholeCols > 0; r += band {
		set.Transpose(start(dst[r:]), start(src[r*srcPitch:]), wholeCols, 4*dstPitch, 4*srcPitch)
	}
	// What is left is narrow, so each loop runs along its long side.
	for r := wholeRows; r < rows; r++ {
		for c, x := range src[r*srcPitch:][:cols] {
			dst[c*dstPitch+r] = x
		}
	}
	for c := wholeCols; c < cols; c++ {
		column := dst[c*dstPitch:][:wholeRows]
		for r := range column {
			column[r] = src[r*srcPitch+c]
		}
	}
}

func address(data unsafe.Pointer, t mem.Type, offset int) *byte {
	return (*byte)(unsafe.Add(data, offset*t.Size()))
}
