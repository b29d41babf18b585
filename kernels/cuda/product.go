package cuda

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

var blasTypes = [...]int32{mem.F32: realF32, mem.BF16: realBF16, mem.F16: realF16}

// matrix is a batch of row-major matrices. cuBLAS is column-major, so it sees their transposes.
type matrix struct {
	kernel.Operand
	op, lead int32
	stride   int64
}

// asMatrix describes an operand to cuBLAS, if its layout allows.
func asMatrix(o kernel.Operand, batch, rows, cols int) (matrix, bool) {
	axes, _ := o.Layout.Split(batch, rows, cols)
	if slices.ContainsFunc(axes, func(axis mem.Layout) bool {
		return len(axis.Shape) > 1 || axis.Strides[0] < 0 || axis.Strides[0] > math.MaxInt32
	}) {
		return matrix{}, false
	}
	m, down, across := matrix{Operand: o, stride: int64(axes[0].Strides[0])}, axes[1].Strides[0], axes[2].Strides[0]
	switch {
	case across == 1 && (down >= cols || rows == 1):
		m.op, m.lead = opN, int32(max(down, cols))
	case down == 1 && (across >= rows || cols == 1):
		m.op, m.lead = opT, int32(max(across, rows))
	default:
		return m, false
	}
	return m, true
}

// operand returns a matrix in the product's format: where it lies, or else in the workspace.
func (s *sequence) operand(o kernel.Operand, round mem.Type, batch, rows, cols int) (matrix, error) {
	m, fits := asMatrix(o, batch, rows, cols)
	if fits && o.Type == round {
		return m, nil
	}
	copied := s.temporary(round, batch*rows*cols)
	view := copied
	if fits && m.op == opT {
		// Keeping the order in which it lies makes the copy read neighbours.
		axes, _ := o.Layout.Split(batch, rows, cols)
		o.Layout, view.Layout = mem.Join(o.Layout.Offset, axes[0], axes[2], axes[1]), mem.Dense(batch, cols, rows).Permute([]int{0, 2, 1})
		view.Layout.Offset = copied.Layout.Offset
	}
	m, _ = asMatrix(view, batch, rows, cols)
	return m, s.convert(copied, o)
}

// product lets cuBLAS sum the terms in fp32, and then runs the rest of the step on that.
func (s *sequence) product(f *kernel.Fused) error {
	p, last := f.Product, f.Code[len(f.Code)-1]
	onlyStored := len(f.Code) == 2 && last.Op == kernel.Store && last.At.Layout.IsDense() &&
		(last.At.Type == mem.F32 || last.At.Type == p.Round && len(p.Terms) == 1)
	result := last.At
	if !onlyStored {
		result = s.temporary(mem.F32, f.Rows*f.Cols)
	}
	kept := s.used
	for i, term := range p.Terms {
		if term.Packed {
			term.B = kernel.Operand{Slot: term.B.Slot, Type: p.Round, Layout: mem.Dense(term.K * p.N)}
		}
		a, err := s.operand(term.A, p.Round, p.Batch, p.M, term.K)
		if err != nil {
			return err
		}
		b, err := s.operand(term.B, p.Round, p.Batch, term.K, p.N)
		if err != nil {
			return err
		}
		s.add(func() error { return s.gemm(p, term.K, a, b, result, float32(min(i, 1))) })
		s.used = kept
	}
	if onlyStored {
		return nil
	}
	rest := kernel.Fused{Rows: f.Rows, Cols: f.Cols, Segment: f.Segment, Code: slices.Clone(f.Code)}
	rest.Code[slices.IndexFunc(f.Code, func(in kernel.Instr) bool { return in.Op == kernel.Result })] = kernel.Instr{Op: kernel.Load, At: result}
	return s.fused(&rest)
}

// gemm computes the transpose of c, as the transpose of b times that of a.
func (s *sequence) gemm(p *kernel.Product, k int, a, b matrix, c kernel.Operand, beta float32) error {
	alpha, format, m, n := float32(1), blasTypes[p.Round], int32(p.M), int32(p.N)
	if p.Batch == 1 {
		return checkBlas("multiplying", s.Gemm(s.blas, b.op, a.op, n, m, int32(k), &alpha, s.addressOf(b.Operand), format, b.lead,
			s.addressOf(a.Operand), format, a.lead, &beta, s.addressOf(c), blasTypes[c.Type], n, compute32F, gemmDefault))
	}
	return checkBlas("multiplying", s.GemmBatched(s.blas, b.op, a.op, n, m, int32(k), &alpha, s.addressOf(b.Operand), format, b.lead, b.stride,
		s.addressOf(a.Operand), format, a.lead, a.stride, &beta, s.addressOf(c), blasTypes[c.Type], n, int64(p.M*p.N), int32(p.Batch), compute32F, gemmDefault))
}
