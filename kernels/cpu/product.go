package cpu

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// A task computes one block of the result. For each stretch of the summed axis it packs its part of
// B, which stays in the second-level cache, and passes slabs of A over it. The stretches depend on
// the shape alone, so the bits do not depend on how the result is cut into blocks.
const slabRows = 32

// product runs a fused step that starts with a matrix product.
type product struct {
	*code
	packer
	sums        columns
	batch, m, n int
	terms       []term
	stretches   []stretch
	// depth is that of all terms.
	depth   int
	streams bool
	// bandRows is the height of a band of sums, and divides slabRows.
	bandRows int

	cut
	sharing
}

type term struct {
	kernel.Term
	a, b           matrix // both with the summed axis as columns
	aBatch, bBatch mem.Layout
	aBase, bBase   *byte
	// inPieces says that the tiles read A where it lies, run after run.
	inPieces bool
	// frozenPitch is the distance between the panels of a frozen B.
	frozenPitch int
}

// left and right return where a batch element's A and B start.
func (t *term) left(batch int) *byte  { return advance(t.aBase, t.aBatch.At(batch)*t.a.size) }
func (t *term) right(batch int) *byte { return advance(t.bBase, t.bBatch.At(batch)*t.b.size) }

type stretch struct {
	*term
	first, depth int
	// These are its places in what the threads share.
	sharedA, sharedB int
}

func newProduct(device *backend, f *kernel.Fused) *product {
	spec, set := f.Product, device.set
	packer := newPacker(set, spec.Round)
	p := &product{
		code: newCode(device, f, block{rows: spec.M, cols: min(spec.N, packer.Blocks.Cols)}), packer: packer,
		batch: spec.Batch, m: spec.M, n: spec.N,
		terms: make([]term, len(spec.Terms)), streams: spec.M <= kernel.FewRows,
	}
	// A block of whole rows can be cut only between bands.
	for p.bandRows = slabRows; p.perRow && p.bandRows > p.Rows && p.batch*p.m < manyTasks*p.bandRows; {
		p.bandRows /= 2
	}
	p.sums = newColumns(p.code, 1, p.batch*ceilDiv(p.m, p.bandRows))
	for i, source := range spec.Terms {
		t := &p.terms[i]
		a, _ := source.A.Layout.Split(p.batch, p.m, source.K)
		*t = term{Term: source, a: matrixOf(set, source.A.Type, a[1], a[2]), aBatch: a[0], frozenPitch: p.frozenPitch(source.K)}
		if p.liesInPanels(source) {
			t.Packed, t.Frozen, t.frozenPitch = true, true, p.words(t.K)*p.frozenVector()
		}
		if !t.Packed {
			b, _ := t.B.Layout.Split(p.batch, t.K, p.n)
			t.b, t.bBatch = matrixOf(set, t.B.Type, b[2], b[1]), b[0]
		}
		t.inPieces = p.readsPieces(&t.a) && (!t.Frozen || !p.fetches(p.m))
		p.streams = p.streams && p.canStream(t)
		depth := roundUp(ceilDiv(t.K, ceilDiv(t.K, p.Blocks.Depth*p.PerWord)), 32)
		for k := 0; k < t.K; k += depth {
			p.stretches = append(p.stretches, stretch{term: t, first: k, depth: min(depth, t.K-k)})
		}
		p.depth += t.K
	}
	return p
}

func (p *product) run(w *worker, slots kernel.Slots) error {
	if w.threads != p.threads {
		p.chooseCut(w.threads)
	}
	p.bindTerms(slots)
	defer p.unbindTerms()
	if p.packings != nil {
		p.common = borrowCommon(p.batch * p.batchBytes / 4)
		defer func() {
			giveBackCommon(p.common)
			p.common = nil
		}()
		w.parallel((*sharer)(p), p.batch*len(p.packings))
	}
	w.parallel(p, p.batch*ceilDiv(p.m, p.blockRows)*ceilDiv(p.n, p.blockCols))
	p.sums.join(w)
	return nil
}

func (p *product) bindTerms(slots kernel.Slots) {
	p.bind(slots)
	for i := range p.terms {
		t := &p.terms[i]
		t.aBase = address(slots[t.A.Slot], t.A.Type, t.A.Layout.Offset)
		t.bBase = address(slots[t.B.Slot], t.B.Type, t.B.Layout.Offset)
	}
}

func (p *product) unbindTerms() {
	p.unbind()
	for i := range p.terms {
		p.terms[i].aBase, p.terms[i].bBase = nil, nil
	}
}

func (p *product) task(s *scratch, index int) {
	across, down := ceilDiv(p.n, p.blockCols), ceilDiv(p.m, p.blockRows)
	batch, row, col := index/across/down, index/across%down*p.blockRows, index%across*p.blockCols
	b := block{row, min(p.blockRows, p.m-row), col, min(p.blockCols, p.n-col)}
	if p.streams {
		p.stream(s, batch, b)
		return
	}
	p.multiplyBlock(s, batch, b, func(c []float32, pitch int, slab block) { p.finish(s, c, pitch, batch, slab) })
}

// multiplyBlock calls finish with each slab of the result.
func (p *product) multiplyBlock(s *scratch, batch int, b block, finish func(c []float32, pitch int, slab block)) {
	pitch := roundUp(b.cols, p.Lanes)
	// With a single stretch, each slab is finished before the next begins and they share memory.
	rowsKept, slabPitch := slabRows, 0
	if len(p.stretches) > 1 {
		rowsKept, slabPitch = roundUp(b.rows, p.Rows), pitch
	}
	c := s.c.floats(rowsKept * pitch)
	for i := range p.stretches {
		st := &p.stretches[i]
		panels, ahead := p.panelsOfB(s, st, batch, b)
		base := st.left(batch)
		for r := 0; r < b.rows; r += slabRows {
			rows, out := min(slabRows, b.rows-r), c[r*slabPitch:]
			part := block{b.row + r, rows, st.first, st.depth}
			switch {
			case st.inPieces && b.row%p.Rows == 0 && b.rows%p.Rows == 0:
				p.multiplyPieces(out, pitch, &st.a, base, part, panels, b.cols, i > 0)
			case p.sharesA && p.common != nil:
				p.multiply(out, pitch, p.sharedSlab(st, batch, part.row), panels, block{rows: rows, cols: b.cols}, st.depth, i > 0, ahead)
			default:
				p.multiply(out, pitch, p.slabOfA(s, &st.a, base, part), panels, block{rows: rows, cols: b.cols}, st.depth, i > 0, ahead)
			}
			if i == len(p.stretches)-1 {
				finish(out, pitch, block{b.row + r, rows, b.col, b.cols})
			}
		}
	}
}

// finish runs the rest of the step on a slab of the product.
func (p *product) finish(s *scratch, c []float32, pitch, batch int, b block) {
	p.finishBands(s, &p.sums, p.bandRows, c, pitch, batch, b)
}

// finishBands takes a block that starts with a band of the given height.
func (p *product) finishBands(s *scratch, sums *columns, height int, c []float32, pitch, batch int, b block) {
	if len(sums.reductions) == 0 {
		p.finishInto(s, nil, c, pitch, batch, b)
		return
	}
	for r := 0; r < b.rows; r += height {
		band := block{b.row + r, min(height, b.rows-r), b.col, b.cols}
		p.finishInto(s, sums.start(sums.band(batch*ceilDiv(p.m, height)+band.row/height), band), c[r*pitch:], pitch, batch, band)
	}
}

func (p *product) finishInto(s *scratch, sums, c []float32, pitch, batch int, b block) {
	p.code.run(frame{scratch: s, product: c, pitch: pitch, sums: sums}, block{batch*p.m + b.row, b.rows, b.col, b.cols})
}

func (p *product) panelsOfB(s *scratch, st *stretch, batch int, b block) (packed, *fetch) {
	switch {
	case st.Frozen:
		return p.frozenPanels(s, st, b)
	case st.Packed:
		pitch := p.pitch(st.K)
		return packed{p.from(packed{st.bBase, pitch}, st.first, b.col), pitch}, nil
	case p.sharesB && p.common != nil:
		all := p.sharedPanels(st, batch)
		return packed{p.from(all, 0, b.col), all.pitch}, nil
	}
	panels := packed{s.b.bytes(p.packedSize(st.depth, b.cols)), p.pitch(st.depth)}
	p.panels(s, panels.data, panels.pitch, &st.b, st.right(batch), block{b.col, b.cols, st.first, st.depth})
	return panels, nil
}
