package cpu

import "github.com/ampgorgonia/amp/kernels/cpu/internal/simd"

// slab is rows of A as a tile reads them. Each Lanes rows start groupPitch after the last.
type slab struct {
	data                    *byte
	pitch, step, groupPitch int
}

func (p packer) slabOfA(s *scratch, m *matrix, base *byte, b block) slab {
	if !runsAlong(m) {
		pitch := p.pitch(b.cols)
		data := s.a.bytes(ceilDiv(b.rows, p.Lanes) * pitch)
		p.panels(s, data, pitch, m, base, b)
		return slab{data, 4, p.vector(), pitch}
	}
	data, whole := m.whole(base, b)
	pitch := m.rows.stride
	// Rows that are a multiple of 4096 bytes apart would all fall in one cache set.
	if !whole || m.typ != p.round || m.typ != p.Native || b.rows%p.Rows != 0 || b.cols%p.PerWord != 0 || pitch%4096 == 0 {
		data, pitch = p.rows(s, &s.a, m, base, b)
	}
	return slab{data, pitch, 4, p.Lanes * pitch}
}

// multiply computes a block of the given size into c, which must have room for whole tiles.
func (p packer) multiply(c []float32, pitch int, a slab, b packed, size block, depth int, accumulate bool, f *fetch) {
	count, words := ceilDiv(size.cols, p.Lanes), p.words(depth)
	for r := 0; r < size.rows; r += p.Rows {
		at := advance(a.data, r/p.Lanes*a.groupPitch+r%p.Lanes*a.pitch)
		for panel := 0; panel < count; {
			take := min(simd.MaxPanels, count-panel)
			if count-panel == simd.MaxPanels+1 {
				take-- // a single panel would be left, and its tile is the slowest
			}
			out, panels := start(c[r*pitch+panel*p.Lanes:]), advance(b.data, panel*b.pitch)
			switch {
			case f == nil:
				p.Tiles[take-1](out, at, panels, words, 4*pitch, a.pitch, a.step, b.pitch, accumulate)
			case size.rows == 1:
				p.OneRow[take-1](out, at, panels, words, 4*pitch, a.pitch, a.step, b.pitch, f.ahead, f.step, accumulate)
			default:
				p.Fetching[take-1](out, at, panels, words, 4*pitch, a.pitch, a.step, b.pitch, f.ahead, f.step, accumulate)
			}
			panel += take
		}
		if f != nil {
			f.ahead += words * f.step
		}
	}
}

// times multiplies a part of m by the columns of b from col on, into c. Its stretches end at the same
// depths wherever the part starts, so leaving out zeros changes no bit.
func (p packer) times(s *scratch, c []float32, pitch int, m *matrix, base *byte, part block, b packed, col, cols int) {
	stretch := maxDepth * p.PerWord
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
	native := m.typ == p.round && m.typ == p.Native && m.cols.stride == m.size
	return native && len(m.cols.starts.Shape) > 0 && m.cols.run%p.PerWord == 0 && p.words(m.cols.run) >= minWords &&
		m.rows.run%p.Rows == 0 && m.rows.stride%4096 != 0
}

func (p packer) multiplyPieces(c []float32, pitch int, m *matrix, base *byte, part block, b packed, cols int, accumulate bool) {
	m.pieces(base, part, func(at *byte, piece block) {
		a, panels := slab{at, m.rows.stride, 4, p.Lanes * m.rows.stride}, packed{p.from(b, piece.col, 0), b.pitch}
		p.multiply(c[piece.row*pitch:], pitch, a, panels, block{rows: piece.rows, cols: cols}, piece.cols, accumulate || piece.col > 0, nil)
	})
}
