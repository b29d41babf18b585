package cpu

import (
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// slab is rows of A as a tile reads them. Each Lanes rows start groupPitch after the last.
type slab struct {
	data                    *byte
	pitch, step, groupPitch int
}

func (p packer) fromRow(a slab, row int) slab {
	a.data = advance(a.data, row/p.Lanes*a.groupPitch+row%p.Lanes*a.pitch)
	return a
}

func (p packer) packsPanels(m *matrix) bool {
	return p.Left == simd.InPanels || p.Left == simd.RowsOrPanels && !runsAlong(m)
}

// isNative reports whether the elements of m need no packing.
func (p packer) isNative(m *matrix) bool {
	// Rows that are a multiple of 4096 bytes apart would all fall in one cache set.
	return m.typ == p.round && m.typ == p.Native && m.cols.stride == m.size && m.rows.stride%4096 != 0 && !p.packsPanels(m)
}

// slabOfA reads a block where it lies if it can.
func (p packer) slabOfA(s *scratch, m *matrix, base *byte, b block) slab {
	if data, whole := m.whole(base, b); whole && p.isNative(m) && b.rows%p.Rows == 0 && b.cols%p.PerWord == 0 {
		return slab{data, m.rows.stride, p.word(), p.Lanes * m.rows.stride}
	}
	a := p.packedSlab(m, b.cols)
	a.data = s.a.bytes(ceilDiv(b.rows, p.Lanes) * a.groupPitch)
	p.packSlab(s, a, m, base, b)
	return a
}

// packedSlab returns the layout that packSlab fills.
func (p packer) packedSlab(m *matrix, depth int) slab {
	switch pitch := p.pitch(depth); {
	case p.Left == simd.InPanels:
		return slab{nil, pitch, p.vector(), pitch}
	case p.packsPanels(m):
		return slab{nil, p.word(), p.vector(), pitch}
	}
	return slab{nil, p.rowPitch(depth), p.word(), p.Lanes * p.rowPitch(depth)}
}

func (p packer) packSlab(s *scratch, a slab, m *matrix, base *byte, b block) {
	switch {
	case p.packsPanels(m):
		p.panels(s, a.data, a.groupPitch, m, base, b)
	case runsAlong(m) || p.PerWord == 1:
		p.rows(s, a.data, a.pitch, m, base, b)
	default: // turning whole words moves fewer of them
		panels, words := packed{s.rows.bytes(p.packedSize(b.cols, b.rows)), p.pitch(b.cols)}, p.words(b.cols)
		p.panels(s, panels.data, panels.pitch, m, base, b)
		for r := 0; r < b.rows; r += p.Lanes {
			turn(p.set, floatsAt(p.fromRow(a, r).data, a.groupPitch/4), a.pitch/4, floatsAt(p.from(panels, 0, r), words*p.Lanes), p.Lanes, words, p.Lanes)
		}
	}
}

// multiply computes a block of the given size into c, which must have room for whole tiles.
func (p packer) multiply(c []float32, pitch int, a slab, b packed, size block, depth int, accumulate bool, f *fetch) {
	count, words := ceilDiv(size.cols, p.Lanes), p.words(depth)
	for r := 0; r < size.rows; {
		tiles, fetching, height, at := p.Tiles, p.Fetching, p.Rows, p.fromRow(a, r).data
		if f == nil && p.Tall != nil && size.rows-r > p.Rows {
			tiles, height = p.Tall, 2*p.Rows
		} else if size.rows == 1 {
			fetching = p.OneRow
		}
		widest := len(tiles)
		if f != nil {
			widest = len(fetching)
		}
		for panel := 0; panel < count; {
			take := min(widest, count-panel)
			if count-panel == widest+1 && take > 2 {
				take-- // a single panel would be left, and its tile is the slowest
			}
			out, panels := start(c[r*pitch+panel*p.Lanes:]), advance(b.data, panel*b.pitch)
			if f == nil {
				tiles[take-1](out, at, panels, words, 4*pitch, a.pitch, a.step, b.pitch, accumulate)
			} else {
				fetching[take-1](out, at, panels, words, 4*pitch, a.pitch, a.step, b.pitch, f.ahead, f.step, accumulate)
			}
			panel += take
		}
		if f != nil {
			f.ahead += words * f.step
		}
		r += height
	}
}

// times multiplies a part of m by the columns of b from col on, into c. Its stretches end at the same
// depths wherever the part starts, so leaving out zeros changes no bit.
func (p packer) times(s *scratch, c []float32, pitch int, m *matrix, base *byte, part block, b packed, col, cols int) {
	stretch := p.Blocks.Depth * p.PerWord
	for k, end := part.col, part.col+part.cols; k < end; {
		depth := min(end-k, stretch-k%stretch)
		panels := packed{p.from(b, k, col), b.pitch}
		for r := 0; r < part.rows; r += slabRows {
			rows := min(slabRows, part.rows-r)
			a := p.slabOfA(s, m, base, block{part.row + r, rows, k, depth})
			p.multiply(c[r*pitch:], pitch, a, panels, block{rows: rows, cols: cols}, depth, k > part.col, nil)
		}
		k += depth
	}
}

// readsPieces reports whether m is runs that tiles can read where they lie, such as a convolution's
// windows. Copying those would cost a narrow product a good part of its time.
func (p packer) readsPieces(m *matrix) bool {
	const minWords = 16
	return p.isNative(m) && len(m.cols.starts.Shape) > 0 && m.cols.run%p.PerWord == 0 && p.words(m.cols.run) >= minWords && m.rows.run%p.Rows == 0
}

func (p packer) multiplyPieces(c []float32, pitch int, m *matrix, base *byte, part block, b packed, cols int, accumulate bool) {
	m.pieces(base, part, func(at *byte, piece block) {
		a, panels := slab{at, m.rows.stride, p.word(), p.Lanes * m.rows.stride}, packed{p.from(b, piece.col, 0), b.pitch}
		p.multiply(c[piece.row*pitch:], pitch, a, panels, block{rows: piece.rows, cols: cols}, piece.cols, accumulate || piece.col > 0, nil)
	})
}
