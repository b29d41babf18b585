package cuda

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/source"
)

var blasTypes = [...]int32{mem.F32: realF32, mem.BF16: realBF16, mem.F16: realF16}

// product makes one GEMM of all the terms, and then runs the rest of the step on its result.
func (p *planner) product(f *kernel.Fused) error {
	spec := f.Product
	left := side{shape: [3]int{spec.Batch, spec.M, 0}, summed: 2, round: spec.Round}
	right := side{shape: [3]int{spec.Batch, 0, spec.N}, summed: 1, round: spec.Round}
	depth := 0
	for _, term := range spec.Terms {
		if term.Packed {
			term.B = packed(term.B.Slot, term.K, spec.N, spec.Round)
			term.B.Layout = mem.Join(0, mem.Layout{Shape: []int{spec.Batch}, Strides: []int{0}}, term.B.Layout)
		}
		left.operands, right.operands = append(left.operands, term.A), append(right.operands, term.B)
		left.depths, depth = append(left.depths, term.K), depth+term.K
	}
	right.depths = left.depths
	a, err := p.joined(left)
	if err != nil {
		return err
	}
	b, err := p.joined(right)
	if err != nil {
		return err
	}
	c, rest := p.result(f)
	p.add(func() error { return p.gemm(spec, depth, a, b, c) })
	if rest == nil {
		return nil
	}
	return p.launch(source.Fused(rest, p))
}

// result returns where cuBLAS writes, and what is left of the step, if anything.
func (p *planner) result(f *kernel.Fused) (matrix, *kernel.Fused) {
	spec, last := f.Product, f.Code[len(f.Code)-1]
	if len(f.Code) == 2 && last.Op == kernel.Store && (last.At.Type == mem.F32 || last.At.Type == spec.Round) {
		c, fits := asMatrix(last.At, spec.Batch, spec.M, spec.N)
		apart := spec.Batch == 1 || c.stride >= (spec.M-1)*c.lead+spec.N
		if fits && !c.turned && apart && p.suits(c, spec.Round) {
			return c, nil
		}
	}
	t := mem.F32
	if spec.MayRound {
		t = spec.Round
	}
	c := p.newMatrix(t, spec.Batch, spec.M, spec.N, false)
	rest := &kernel.Fused{Rows: f.Rows, Cols: f.Cols, Segment: f.Segment, Code: slices.Clone(f.Code)}
	rest.Code[slices.IndexFunc(f.Code, func(in kernel.Instr) bool { return in.Op == kernel.Result })] = kernel.Instr{Op: kernel.Load, At: c.Operand}
	return c, rest
}

// gemm computes the transpose of c, as the transpose of b times that of a.
func (s *sequence) gemm(p *kernel.Product, k int, a, b, c matrix) error {
	alpha, beta, format, m, n := float32(1), float32(0), blasTypes[p.Round], int32(p.M), int32(p.N)
	if p.Batch == 1 {
		return checkBlas("multiplying", s.Gemm(s.cublas, b.op(), a.op(), n, m, int32(k), &alpha,
			s.addressOf(b.Operand), format, int32(b.lead), s.addressOf(a.Operand), format, int32(a.lead), &beta,
			s.addressOf(c.Operand), blasTypes[c.Type], int32(c.lead), compute32F, gemmDefault))
	}
	return checkBlas("multiplying", s.GemmBatched(s.cublas, b.op(), a.op(), n, m, int32(k), &alpha,
		s.addressOf(b.Operand), format, int32(b.lead), int64(b.stride), s.addressOf(a.Operand), format, int32(a.lead), int64(a.stride), &beta,
		s.addressOf(c.Operand), blasTypes[c.Type], int32(c.lead), int64(c.stride), int32(p.Batch), compute32F, gemmDefault))
}
