package cpu

import (
	"reflect"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// A frozen operand comes from main memory in every run. So its panels are in half precision even
// where the tiles work in fp32, and a product of few rows fetches one stretch while it computes another.

// narrowsFrozen reports whether frozen panels are narrower than those that the tiles read.
func (p packer) narrowsFrozen() bool { return p.round != p.Native }

func (p packer) frozenVector() int { return p.Lanes * p.PerWord * p.round.Size() }

func (p packer) frozenPitch(depth int) int { return p.words(depth)*p.frozenVector() + mem.Alignment }

// Panels implements kernel.Paneler. They are frozen ones with no room between them.
func (b *backend) Panels(k, n int, t mem.Type) (mem.Layout, bool) {
	if t > mem.F16 {
		return mem.Layout{}, false
	}
	g := &b.set.Gemm[t]
	fits := g.OneRow != nil && k%g.PerWord == 0 && n%g.Lanes == 0 && n > g.Lanes && k > g.PerWord
	return mem.Dense(n/g.Lanes, k/g.PerWord, g.Lanes, g.PerWord).Permute([]int{1, 3, 0, 2}), fits
}

// liesInPanels reports whether a product's B is such.
func (p *product) liesInPanels(t kernel.Term) bool {
	panels, ok := p.Panels(t.K, p.n, t.B.Type)
	return ok && !t.Packed && t.B.Type == p.round && p.batch == 1 && reflect.DeepEqual(panels.Simplify(), t.B.Layout.Simplify())
}

// frozenAt is the offset of a depth and a column, in bytes.
func (p packer) frozenAt(pitch, k, col int) int {
	return col/p.Lanes*pitch + p.words(k)*p.frozenVector()
}

func (p packer) packNarrowPart(s *scratch, dst packed, m *matrix, base *byte, part block) {
	wide := packed{s.b.bytes(p.packedSize(part.cols, part.rows)), p.pitch(part.cols)}
	p.panels(s, wide.data, wide.pitch, m, base, part)
	at := advance(dst.data, p.frozenAt(dst.pitch, part.col, part.row))
	p.set.Narrow[p.round](at, wide.data, ceilDiv(part.rows, p.Lanes), part.cols*p.Lanes, dst.pitch, wide.pitch)
}

// fetches reports whether so many rows are too few to hide the wait for a frozen operand.
func (p packer) fetches(rows int) bool {
	const fewRows, fewNativeRows = 32, 256
	return p.OneRow != nil && rows == 1 || p.Fetching != nil && (rows <= fewRows || rows <= fewNativeRows && !p.narrowsFrozen())
}

// fetch is what the tiles ask the cache for. Each pass over the panels asks for the next share.
type fetch struct{ ahead, step int }

// frozenPanels returns a stretch of B for a block, and nil unless fetching tiles are to read it.
func (p *product) frozenPanels(s *scratch, st *stretch, b block) (packed, *fetch) {
	pitch := st.frozenPitch
	at := p.frozenAt(pitch, st.first, b.col)
	panels := packed{advance(st.bBase, at), pitch}
	switch {
	case p.fetches(p.m):
		next := p.frozenAt(pitch, st.first+st.depth, b.col)
		if st.first+st.depth == st.K {
			next = p.frozenAt(pitch, 0, b.col+b.cols)
		}
		s.fetch = fetch{next - at, ceilDiv(p.frozenVector(), ceilDiv(b.rows, p.Rows))}
		return panels, &s.fetch
	case p.narrowsFrozen():
		wide := packed{s.b.bytes(p.packedSize(st.depth, b.cols)), p.pitch(st.depth)}
		p.set.Widen[p.round](wide.data, panels.data, ceilDiv(b.cols, p.Lanes), st.depth*p.Lanes, wide.pitch, pitch)
		return wide, nil
	}
	return panels, nil
}
