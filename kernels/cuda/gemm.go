package cuda

import (
	"github.com/ampgorgonia/amp/internal/mem"
)

var blasTypes = [...]int32{mem.F32: realF32, mem.BF16: realBF16, mem.F16: realF16}

// gemm is one call of cuBLAS: c (batch×m×n) gets a (batch×m×k) times b (batch×k×n), or has that added.
type gemm struct {
	a, b, c        matrix
	batch, m, n, k int
	adds           bool
}

func (p *planner) multiply(g gemm) {
	if g.c.turned {
		g.a, g.b, g.c, g.m, g.n = g.b.transposed(), g.a.transposed(), g.c.transposed(), g.n, g.m
	}
	table := -1
	if g.batch > 1 && (!g.a.isStrided() || !g.b.isStrided() || !g.c.isInTurn(g.m, g.n)) {
		table = len(p.tabled)
		for _, m := range []matrix{g.a, g.b, g.c} {
			for i := range g.batch {
				p.tabled = append(p.tabled, m.start(i))
			}
		}
	}
	s := p.sequence
	p.add(func() error { return checkBlas("multiplying", s.gemm(g, table)) }, g.a.Operand, g.b.Operand, g.c.Operand)
}

// gemm computes the transpose of c, as the transpose of b times that of a. table is where their addresses start in the
// sequence's, or -1.
func (s *sequence) gemm(g gemm, table int) int32 {
	alpha, beta := float32(1), float32(0)
	if g.adds {
		beta = 1
	}
	a, b, c, m, n, k := g.a, g.b, g.c, int32(g.m), int32(g.n), int32(g.k)
	format, result := blasTypes[a.Type], blasTypes[c.Type]
	first := func(m matrix) address { return s.addressOf(m.start(0)) }
	stride := func(m matrix) int64 { return int64(m.batch.Strides[0]) }
	list := func(which int) address { return at(s.table.Slice(table+which*g.batch, 0)) }
	switch {
	case g.batch == 1:
		return s.Gemm(s.cublas, b.op(), a.op(), n, m, k, &alpha, first(b), format, int32(b.lead), first(a), format, int32(a.lead),
			&beta, first(c), result, int32(c.lead), compute32F, gemmDefault)
	case table < 0:
		return s.GemmStrided(s.cublas, b.op(), a.op(), n, m, k, &alpha, first(b), format, int32(b.lead), stride(b), first(a), format, int32(a.lead), stride(a),
			&beta, first(c), result, int32(c.lead), stride(c), int32(g.batch), compute32F, gemmDefault)
	}
	return s.GemmTabled(s.cublas, b.op(), a.op(), n, m, k, &alpha, list(1), format, int32(b.lead), list(0), format, int32(a.lead),
		&beta, list(2), result, int32(c.lead), int32(g.batch), compute32F, gemmDefault)
}
