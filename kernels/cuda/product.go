package cuda

import (
	"reflect"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// piece is what one GEMM does of a product: some rows, and a part of their sums.
type piece struct {
	left, right side
	firstRow    int
	// adds says that an earlier piece has begun those sums.
	adds bool
}

// product lets cuBLAS multiply, and returns what is left of the step, if anything.
func (p *planner) product(f *kernel.Fused) (rest *kernel.Fused, err error) {
	pieces, err := p.pieces(sidesOf(f.Product))
	if err != nil {
		return nil, err
	}
	c, rest, adds := p.sumInPlace(f, pieces)
	if !adds {
		c, rest = p.result(f, pieces)
	}
	for _, piece := range pieces {
		g := gemm{c: c.from(0, piece.firstRow, 0), batch: f.Product.Batch, m: piece.left.shape[1], n: f.Product.N, k: piece.left.depth(), adds: adds || piece.adds}
		if g.a, err = p.joined(piece.left); err != nil {
			return nil, err
		}
		if g.b, err = p.joined(piece.right); err != nil {
			return nil, err
		}
		p.multiply(g)
	}
	return rest, nil
}

func sidesOf(spec *kernel.Product) (left, right side) {
	left = side{shape: [3]int{spec.Batch, spec.M, 0}, summed: 2, round: spec.Round}
	right = side{shape: [3]int{spec.Batch, 0, spec.N}, summed: 1, round: spec.Round}
	for _, term := range spec.Terms {
		if term.Packed {
			term.B = packed(term.B.Slot, term.K, spec.N, spec.Round)
			term.B.Layout = mem.Join(0, mem.Layout{Shape: []int{spec.Batch}, Strides: []int{0}}, term.B.Layout)
		}
		left.operands, right.operands = append(left.operands, term.A), append(right.operands, term.B)
		left.depths = append(left.depths, term.K)
	}
	right.depths = left.depths
	return left, right
}

// pieces makes one of all the terms, unless copying those side by side takes too much room or time.
func (p *planner) pieces(left, right side) (all []piece, err error) {
	if !p.needsBands(left) && !p.needsBands(right) && !p.addsFaster(left, right) {
		return []piece{{left: left, right: right}}, nil
	}
	for term := range left.operands {
		bands, err := p.bands(piece{left: left.term(term), right: right.term(term), adds: term > 0})
		if err != nil {
			return nil, err
		}
		all = append(all, bands...)
	}
	return all, nil
}

// addsFaster reports whether a GEMM for each term, where it lies, moves fewer bytes than a copy of them all.
func (p *planner) addsFaster(left, right side) bool {
	const launchBytes = 4 << 20 // which could be moved in the time of a launch
	for term := range left.operands {
		_, hasLeft := p.inPlace(left.term(term))
		if _, hasRight := p.inPlace(right.term(term)); !hasLeft || !hasRight {
			return false
		}
	}
	batch, m, n := left.shape[0], left.shape[1], right.shape[2]
	adding := (len(left.operands) - 1) * (2*batch*m*n*mem.F32.Size() + launchBytes)
	return adding < 2*batch*(m+n)*left.depth()*left.round.Size()
}

func firstOf(code []kernel.Instr, op kernel.Op) int {
	return slices.IndexFunc(code, func(in kernel.Instr) bool { return in.Op == op })
}

// takes describes an operand that all the pieces can write. Only fp32 is added to.
func (p *planner) takes(o kernel.Operand, spec *kernel.Product, pieces []piece) (matrix, bool) {
	c, fits := p.asResult(o, spec.Round, spec.Batch, spec.M, spec.N)
	return c, fits && !slices.ContainsFunc(pieces, func(piece piece) bool {
		return piece.adds && o.Type != mem.F32 || !p.suits(c.from(0, piece.firstRow, 0), spec.Round)
	})
}

// sumInPlace reports whether a step only adds its product to fp32 memory, as for a gradient, and perhaps checks the
// sum. Then cuBLAS adds, and rest is the check.
func (p *planner) sumInPlace(f *kernel.Fused, pieces []piece) (c matrix, rest *kernel.Fused, ok bool) {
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
	c, ok = p.takes(to, f.Product, pieces)
	return c, rest, ok
}

// result returns where cuBLAS writes, and what is left of the step, if anything.
func (p *planner) result(f *kernel.Fused, pieces []piece) (matrix, *kernel.Fused) {
	spec, last := f.Product, f.Code[len(f.Code)-1]
	if len(f.Code) == 2 && last.Op == kernel.Store {
		if c, fits := p.takes(last.At, spec, pieces); fits {
			return c, nil
		}
	}
	t := mem.F32
	if spec.MayRound && !slices.ContainsFunc(pieces, func(piece piece) bool { return piece.adds }) {
		t = spec.Round
	}
	c := p.newMatrix(t, spec.Batch, spec.M, spec.N, false)
	rest := &kernel.Fused{Rows: f.Rows, Cols: f.Cols, Segment: f.Segment, Code: slices.Clone(f.Code)}
	rest.Code[firstOf(f.Code, kernel.Result)] = kernel.Instr{Op: kernel.Load, At: c.Operand}
	return c, rest
}
