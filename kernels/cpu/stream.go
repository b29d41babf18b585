package cpu

import "github.com/ampgorgonia/amp/internal/mem"

// streamBytes is how much of B one row of A passes over before the next row takes its turn, while
// that part is still in the cache.
const streamBytes = 64 << 10

// canStream reports whether the term's B can be read in place.
func (p *product) canStream(t *term) bool {
	if t.Packed || len(t.b.rows.starts.Shape)+len(t.b.cols.starts.Shape) > 0 {
		return false
	}
	return p.code.set.Streams[p.round][t.b.typ].Dot != nil && (t.b.rows.stride == t.b.size || t.b.cols.stride == t.b.size)
}

// stream computes a block of a product with few rows. Memory bounds it, so packing B would only
// add to the cost.
func (p *product) stream(s *scratch, batch int, b block) {
	set := p.code.set
	c := s.c.floats(b.count())
	clear(c)
	for i := range p.terms {
		t := &p.terms[i]
		a := s.a.floats(b.rows * t.K)
		t.a.load(s, a, t.K, t.left(batch), block{b.row, b.rows, 0, t.K})
		if p.round != mem.F32 && t.a.typ != p.round {
			narrow := s.rows.bytes(2 * len(a))
			set.Narrow[p.round](narrow, start(a), 1, len(a), 0, 0)
			set.Widen[p.round](start(a), narrow, 1, len(a), 0, 0)
		}
		routines := set.Streams[p.round][t.b.typ]
		base := advance(t.right(batch), b.col*t.b.rows.stride)
		if runsAlong(&t.b) {
			for n, step := 0, roundUp(ceilDiv(streamBytes, t.K*t.b.size), 4); n < b.cols; n += step {
				for r := range b.rows {
					out := c[r*b.cols+n:][:min(step, b.cols-n)]
					routines.Dot(out, a[r*t.K:][:t.K], advance(base, n*t.b.rows.stride), t.b.rows.stride)
				}
			}
			continue
		}
		for k, step := 0, roundUp(ceilDiv(streamBytes, b.cols*t.b.size), 4); k < t.K; k += step {
			for r := range b.rows {
				in := a[r*t.K+k:][:min(step, t.K-k)]
				routines.Axpy(c[r*b.cols:][:b.cols], in, advance(base, k*t.b.cols.stride), t.b.cols.stride)
			}
		}
	}
	p.finish(s, c, b.cols, batch, b)
}
