package cpu

import (
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// packer rounds blocks of an operand and lays them out for the tiles. Its matrices have the summed
// axis as their columns, whichever side of the product they stand on.
type packer struct {
	*simd.Gemm
	set   *simd.Set
	round mem.Type
}

func newPacker(set *simd.Set, round mem.Type) packer { return packer{&set.Gemm[round], set, round} }

func (p packer) words(elements int) int { return ceilDiv(elements, p.PerWord) }

// word and vector are sizes in bytes.
func (p packer) word() int   { return p.PerWord * p.Native.Size() }
func (p packer) vector() int { return p.word() * p.Lanes }

// pitch is the distance between panels. The extra cache line keeps them in different cache sets.
func (p packer) pitch(depth int) int { return p.words(depth)*p.vector() + mem.Alignment }

// runsAlong reports whether m is best read along the summed axis.
func runsAlong(m *matrix) bool {
	return m.rows.stride != m.size || m.cols.stride == m.size && m.cols.run >= m.rows.run
}

// rowPitch is the distance between packed rows. A packed piece is filled up with zeros, which the
// next piece overwrites or this slack takes.
func (p packer) rowPitch(depth int) int { return oddLines((depth + p.Lanes) * p.Native.Size()) }

// rows packs b row by row, and fills the last Lanes rows up.
func (p packer) rows(s *scratch, dst *byte, pitch int, m *matrix, base *byte, b block) {
	element := p.Native.Size()
	if along := p.Along[m.typ]; along != nil && m.cols.stride == m.size {
		m.pieces(base, b, func(at *byte, piece block) {
			along(advance(dst, piece.row*pitch+piece.col*element), at, piece.rows, piece.cols, pitch, m.rows.stride, p.Lanes*element)
		})
	} else {
		gathered := s.gathered.floats(b.count())
		m.load(s, gathered, b.cols, base, b)
		p.Along[mem.F32](dst, start(gathered), b.rows, b.cols, pitch, 4*b.cols, p.Lanes*element)
	}
	if spare := roundUp(b.cols, p.PerWord) - b.cols; spare > 0 {
		for r := range b.rows {
			clear(unsafe.Slice(advance(dst, r*pitch+b.cols*element), spare*element))
		}
	}
	// Spare rows are computed and dropped. Stale bits there could be slow subnormals.
	clear(unsafe.Slice(advance(dst, b.rows*pitch), (roundUp(b.rows, p.Lanes)-b.rows)*pitch))
}

// panels packs b into panels of Lanes rows, pitch apart.
func (p packer) panels(s *scratch, dst *byte, pitch int, m *matrix, base *byte, b block) {
	if runsAlong(m) {
		p.turnedPanels(s, dst, pitch, m, base, b)
		return
	}
	t := m.transposed()
	// Short runs keep the gathered rows in the first-level cache.
	const gatherDepth = 16
	for k := 0; k < b.cols; {
		part := block{b.col + k, b.cols - k, b.row, b.rows}
		if _, left := t.rows.at(part.row); left < part.rows {
			part.rows = max(p.PerWord, left-left%p.PerWord)
		}
		out := advance(dst, p.words(k)*p.vector())
		if across := p.Across[m.typ]; across != nil && p.fillsPanels(&t, part) {
			t.pieces(base, part, func(at *byte, piece block) {
				across(advance(out, piece.col/p.Lanes*pitch), at, piece.rows, piece.cols, p.vector(), t.rows.stride, pitch)
			})
		} else {
			part.rows = min(b.cols-k, gatherDepth)
			gathered := s.gathered.floats(part.count())
			t.load(s, gathered, part.cols, base, part)
			p.Across[mem.F32](out, start(gathered), part.rows, part.cols, p.vector(), 4*part.cols, pitch)
		}
		k += part.rows
	}
}

// fillsPanels reports whether b has evenly spaced rows, in which each run of neighbours starts a panel.
func (p packer) fillsPanels(m *matrix, b block) bool {
	_, rows := m.rows.at(b.row)
	_, cols := m.cols.at(b.col)
	return m.cols.stride == m.size && rows >= b.rows && (cols >= b.cols || cols%p.Lanes == 0 && m.cols.run%p.Lanes == 0)
}

func (p packer) turnedPanels(s *scratch, dst *byte, pitch int, m *matrix, base *byte, b block) {
	words, rowPitch := p.words(b.cols), p.rowPitch(b.cols)
	rows := s.rows.floats(p.Lanes * rowPitch / 4)
	for r := 0; r < b.rows; r += p.Lanes {
		p.rows(s, start(rows), rowPitch, m, base, block{b.row + r, min(p.Lanes, b.rows-r), b.col, b.cols})
		if panel := advance(dst, r/p.Lanes*pitch); p.Turn != nil {
			p.Turn(panel, start(rows), words, rowPitch)
		} else {
			turn(p.set, floatsAt(panel, words*p.Lanes), p.Lanes, rows, rowPitch/4, p.Lanes, words)
		}
	}
}

func (p packer) packedSize(k, n int) int { return ceilDiv(n, p.Lanes) * p.pitch(k) }

func (b *backend) PackedSize(k, n int, round mem.Type, frozen bool) int {
	p := newPacker(b.set, round)
	if frozen {
		return ceilDiv(n, p.Lanes) * p.frozenPitch(k)
	}
	return p.packedSize(k, n)
}

// packed is a whole right operand, as panels.
type packed struct {
	data  *byte
	pitch int
}

// from returns the part of b that starts at a depth and a column.
func (p packer) from(b packed, k, col int) *byte {
	return advance(b.data, col/p.Lanes*b.pitch+p.words(k)*p.vector())
}

// parts cuts a matrix that has n rows of k, and is packed as a whole, into blocks of rows×depth.
type parts struct{ k, n, rows, depth int }

// partElements returns how many of those that some threads pack together a task should have.
func partElements(total, threads int) int {
	const least, most = 4096, 32768
	return min(max(total/(2*threads), least), most)
}

func newParts(k, n, elements int) parts {
	const rows, unit = 128, 32
	return parts{k, n, rows, min(256, roundUp(ceilDiv(elements, min(n, rows)), unit))}
}

func (p parts) count() int { return ceilDiv(p.n, p.rows) * ceilDiv(p.k, p.depth) }

func (p parts) part(number int) block {
	strips := ceilDiv(p.n, p.rows)
	row, first := number%strips*p.rows, number/strips*p.depth
	return block{row, min(p.rows, p.n-row), first, min(p.depth, p.k-first)}
}

func (p packer) packPart(s *scratch, dst packed, m *matrix, base *byte, part block) {
	p.panels(s, p.from(dst, part.col, part.row), dst.pitch, m, base, part)
}

func (b *backend) preparePack(step *kernel.Pack) runner {
	p := newPacker(b.set, step.Round)
	axes, _ := step.Src.Layout.Split(step.K, step.N)
	m := matrixOf(b.set, step.Src.Type, axes[1], axes[0])
	dst := packed{pitch: p.pitch(step.K)}
	pack := p.packPart
	if step.Frozen && p.narrowsFrozen() {
		dst.pitch, pack = p.frozenPitch(step.K), p.packNarrowPart
	}
	var src *byte
	var cut parts
	task := taskFunc(func(s *scratch, index int) { pack(s, dst, &m, src, cut.part(index)) })
	return func(w *worker, slots kernel.Slots) error {
		dst.data, src = (*byte)(slots[step.Dst.Slot]), address(slots[step.Src.Slot], step.Src.Type, step.Src.Layout.Offset)
		cut = newParts(step.K, step.N, partElements(step.K*step.N, w.threads))
		w.parallel(task, cut.count())
		dst.data, src = nil, nil
		return nil
	}
}
