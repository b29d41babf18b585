package cuda

import (
	"reflect"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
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
	c, rest, adds := p.sumInPlace(f)
	if !adds {
		c, rest = p.result(f)
	}
	p.add(func() error { return p.gemm(spec, depth, a, b, c, adds) }, a.Operand, b.Operand, c.Operand)
	if rest == nil {
		return nil
	}
	return p.launch(source.Fused(rest, p))
}

func firstOf(code []kernel.Instr, op kernel.Op) int {
	return slices.IndexFunc(code, func(in kernel.Instr) bool { return in.Op == op })
}

// asResult describes an operand that cuBLAS can write.
func (p *planner) asResult(o kernel.Operand, spec *kernel.Product) (matrix, bool) {
	c, fits := asMatrix(o, spec.Batch, spec.M, spec.N)
	apart := spec.Batch == 1 || c.stride >= (spec.M-1)*c.lead+spec.N
	return c, fits && !c.turned && apart && p.suits(c, spec.Round)
}

// sumInPlace reports whether a step only adds its product to fp32 memory, as for a gradient, and perhaps checks the
// sum. Then cuBLAS adds, and rest is the check.
func (p *planner) sumInPlace(f *kernel.Fused) (c matrix, rest *kernel.Fused, ok bool) {
	place := func(op kernel.Op) int { return firstOf(f.Code, op) }
	result, load, sum, store, check := place(kernel.Result), place(kernel.Load), place(kernel.Map), place(kernel.Store), place(kernel.Check)
	if min(result, load, sum, store) < 0 || len(f.Code) != 4 && (len(f.Code) != 5 || check < 0 || f.Code[check].X != sum) {
		return c, nil, false
	}
	add, to := f.Code[sum], f.Code[store].At
	isSum := add.Fn == pointwise.Add && add.X != add.Y && f.Code[store].X == sum
	if !isSum || to.Type != mem.F32 || f.Code[load].PerRow || !reflect.DeepEqual(f.Code[load].At, to) {
		return c, nil, false
	}
	if check >= 0 {
		rest = &kernel.Fused{Rows: f.Rows, Cols: f.Cols, Code: []kernel.Instr{f.Code[load], {Op: kernel.Check, At: f.Code[check].At}}}
	}
	c, ok = p.asResult(to, f.Product)
	return c, rest, ok
}

// result returns where cuBLAS writes, and what is left of the step, if anything.
func (p *planner) result(f *kernel.Fused) (matrix, *kernel.Fused) {
	spec, last := f.Product, f.Code[len(f.Code)-1]
	if len(f.Code) == 2 && last.Op == kernel.Store && (last.At.Type == mem.F32 || last.At.Type == spec.Round) {
		if c, fits := p.asResult(last.At, spec); fits {
			return c, nil
		}
	}
	t := mem.F32
	if spec.MayRound {
		t = spec.Round
	}
	c := p.newMatrix(t, spec.Batch, spec.M, spec.N, false)
	rest := &kernel.Fused{Rows: f.Rows, Cols: f.Cols, Segment: f.Segment, Code: slices.Clone(f.Code)}
	rest.Code[firstOf(f.Code, kernel.Result)] = kernel.Instr{Op: kernel.Load, At: c.Operand}
	return c, rest
}

// gemm computes the transpose of c, as the transpose of b times that of a.
func (s *sequence) gemm(p *kernel.Product, k int, a, b, c matrix, adds bool) error {
	alpha, beta, format, m, n := float32(1), float32(0), blasTypes[p.Round], int32(p.M), int32(p.N)
	if adds {
		beta = 1
	}
	if p.Batch == 1 {
		return checkBlas("multiplying", s.Gemm(s.cublas, b.op(), a.op(), n, m, int32(k), &alpha,
			s.addressOf(b.Operand), format, int32(b.lead), s.addressOf(a.Operand), format, int32(a.lead), &beta,
			s.addressOf(c.Operand), blasTypes[c.Type], int32(c.lead), compute32F, gemmDefault))
	}
	return checkBlas("multiplying", s.GemmBatched(s.cublas, b.op(), a.op(), n, m, int32(k), &alpha,
		s.addressOf(b.Operand), format, int32(b.lead), int64(b.stride), s.addressOf(a.Operand), format, int32(a.lead), int64(a.stride), &beta,
		s.addressOf(c.Operand), blasTypes[c.Type], int32(c.lead), int64(c.stride), int32(p.Batch), compute32F, gemmDefault))
}
