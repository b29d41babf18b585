package wide

import (
	"unsafe"

	"gonum.org/v1/gonum/floats"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

const (
	// A block of the result, and the parts of the operands that are packed for it, stay in the second-level cache.
	blockRows, blockCols, blockDepth = 256, 192, 128
	// Blocks are halved until there are enoughBlocks, for as long as each has leastWork multiplications.
	enoughBlocks, leastWork = 8, 1 << 17
	// Rows of the left operand are read where they lie, if so many of their elements are neighbours.
	longRun = 32
	// fewRows multiply faster without packing.
	fewRows = 3
)

// product runs a fused step that has one. A task computes a block, and runs the code on it.
type product struct {
	code
	start                func(parts int)
	terms                []term
	batch, m, n          int
	rows, width          int // of a block
	rowBlocks, colBlocks int
}

type term struct {
	depth int
	a, b  matrix
}

func newProduct(f *kernel.Fused, set *simd.Double, threads Threads) *product {
	shape := f.Product
	p := &product{code: newCode(f, set), batch: shape.Batch, m: shape.M, n: shape.N}
	depth := 0
	for _, t := range shape.Terms {
		p.terms = append(p.terms, term{t.K, newMatrix(t.A, p.batch, p.m, t.K), newMatrix(t.B, p.batch, t.K, p.n)})
		depth += t.K
	}
	p.cut(depth)
	p.cutColumns(1, p.batch*p.rowBlocks)
	p.start = threads(p.task)
	return p
}

func (p *product) cut(depth int) {
	panel := simd.MaxPanels * p.set.Lanes
	p.rowBlocks, p.colBlocks = ceilDiv(p.m, blockRows), ceilDiv(p.n, blockCols)
	if p.wholeRows || p.m <= fewRows {
		p.colBlocks = 1
	}
	for p.batch*p.rowBlocks*p.colBlocks < enoughBlocks && p.m*p.n*depth/(p.rowBlocks*p.colBlocks) >= 2*leastWork {
		rows, cols := p.m/p.rowBlocks, p.n/p.colBlocks
		if cols > rows && cols >= 2*panel && !p.wholeRows {
			p.colBlocks *= 2
		} else if rows >= 2*p.set.Rows {
			p.rowBlocks *= 2
		} else {
			break
		}
	}
	p.rows, p.width = roundUp(ceilDiv(p.m, p.rowBlocks), p.set.Rows), roundUp(ceilDiv(p.n, p.colBlocks), panel)
	p.rowBlocks, p.colBlocks = ceilDiv(p.m, p.rows), ceilDiv(p.n, p.width)
}

func (p *product) run(slots kernel.Slots) error {
	p.slots = slots
	p.start(p.batch * p.rowBlocks * p.colBlocks)
	p.columns.join(p.set, slots)
	p.slots = nil
	return nil
}

func (p *product) task(s *Scratch, index int) {
	band := index / p.colBlocks
	batch, row, col := band/p.rowBlocks, band%p.rowBlocks*p.rows, index%p.colBlocks*p.width
	b := block{row, min(p.rows, p.m-row), col, min(p.width, p.n-col)}
	pitch := roundUp(b.cols, p.set.Lanes)
	result := s.c.take(roundUp(b.rows, p.set.Rows) * pitch)
	clear(result)
	for i := range p.terms {
		if t := &p.terms[i]; p.m <= fewRows && t.b.hasNeighbours() {
			p.stream(s, result, pitch, t, batch, b)
		} else {
			p.multiply(s, result, pitch, t, batch, b)
		}
	}
	b.row += batch * p.m
	p.code.run(s, b, band, result, pitch)
}

// multiply adds a block of a term to result.
func (p *product) multiply(s *Scratch, result []float64, pitch int, t *term, batch int, b block) {
	const size = int(unsafe.Sizeof(float64(0)))
	left, right := t.a.start(p.slots, batch), t.b.start(p.slots, batch)
	s.rows, s.cols = offsets(s.rows, t.a.rows, b.row, b.rows), offsets(s.cols, t.b.cols, b.col, b.cols)
	panel, height := simd.MaxPanels*p.set.Lanes, p.set.Rows
	for first := 0; first < t.depth; first += len(s.depth) {
		s.depth = offsets(s.depth, t.a.cols, first, min(blockDepth, t.depth-first))
		var a slabs
		if run := neighbours(s.depth); left.Type == mem.F64 && run >= min(longRun, len(s.depth)) {
			s.depth = s.depth[:run]
			a = left.inPlace(s.starts, s.rows, s.depth, height)
		} else {
			a = left.packRows(s.a.take(roundUp(b.rows, height)*len(s.depth)), s.starts, s.rows, s.depth, height)
		}
		s.starts = a.starts
		depth := len(s.depth)
		packedB := s.b.take(pitch * depth)
		s.depth = offsets(s.depth, t.b.rows, first, depth)
		for col := 0; col < b.cols; col += panel {
			width := min(panel, pitch-col)
			right.pack(packedB[col*depth:][:width*depth], s.depth, s.cols[col:min(col+panel, b.cols)], width)
		}
		for row := 0; row < b.rows; row += height {
			for col := 0; col < b.cols; col += panel {
				tile := p.set.Tiles[min(panel, pitch-col)/p.set.Lanes-1]
				tile(&result[row*pitch+col], a.first, &packedB[col*depth], &a.starts[row], depth, pitch*size, a.step*size)
			}
		}
	}
}

// stream is multiply for few rows. It reads the right operand where it lies.
func (p *product) stream(s *Scratch, result []float64, pitch int, t *term, batch int, b block) {
	left, right := s.a.take(b.rows*t.depth), t.b.start(p.slots, batch)
	move(load, left, p.slots, &t.a.Operand, (batch*p.m+b.row)*t.depth)
	down, across := t.b.rows.Strides[0], t.b.cols.Strides[0]
	numbers := func(at, count int) []float64 { return mem.As[float64](mem.Buffer(right).Slice(at, count)) }
	if across == 1 && p.n > 1 {
		for k := range t.depth {
			for row := range b.rows {
				floats.AddScaled(result[row*pitch:][:b.cols], left[row*t.depth+k], numbers(k*down+b.col, b.cols))
			}
		}
		return
	}
	for col := range b.cols {
		for row := range b.rows {
			result[row*pitch+col] += floats.Dot(left[row*t.depth:][:t.depth], numbers((b.col+col)*across, t.depth))
		}
	}
}
