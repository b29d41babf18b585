// Package winograd builds the transforms of Winograd's algorithm for 3×3 convolutions, as loops.
//
// A tile of results is Aᵀ[(G·filter·Gᵀ) ⊙ (Bᵀ·pixels·B)]A. The sum over the channels is taken between the
// transforms, as one matrix product for each point of the transformed tile. The filter's gradient
// exchanges the parts of A and G.
package winograd

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/loop"
)

// Matrix has a row for each point at which the polynomials are evaluated: 0, pairs of opposite numbers, and infinity.
type Matrix [][]float32

// Scheme is the algorithm for tiles of Side×Side results.
type Scheme struct {
	Side                    int
	Pixels, Filter, Results Matrix // Bᵀ, G and A
	// Divisor undoes a factor that keeps fractions out of G. So sums of small whole numbers, such as a
	// mask's, stay exact. Its inverse must be right to 25 bits in fp32, since the code multiplies by that.
	Divisor float32
}

// Points is the number of elements in a transformed tile.
func (s *Scheme) Points() int { return len(s.Pixels) * len(s.Pixels) }

// Small is F(2×2, 3×3). Each result follows from its own window alone, and is about as exact as a plain sum.
var Small = &Scheme{
	Side:    2,
	Divisor: 1,
	Pixels:  Matrix{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}},
	Filter:  Matrix{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
	Results: Matrix{{1, 0}, {1, 1}, {1, -1}, {0, 1}},
}

// Large is F(4×4, 3×3). It loses a digit of fp32's seven.
var Large = &Scheme{
	Side:    4,
	Divisor: 24 * 24,
	Pixels: Matrix{
		{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1},
	},
	Filter:  Matrix{{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 24}},
	Results: Matrix{{1, 0, 0, 0}, {1, 1, 1, 1}, {1, -1, 1, -1}, {1, 2, 4, 8}, {1, -2, 4, -8}, {0, 0, 0, 1}},
}

// The operands of a transform.
const (
	Source = iota
	Target
	Flags // of a transform that checks its results
)

// Square is where the elements of a tile lie, in bytes from its first.
type Square struct {
	Type         mem.Type
	Down, Across int
}

// Planes is the Square of a transformed tile, whose points lie a pitch apart.
func (s *Scheme) Planes(pitch int) Square { return Square{Down: len(s.Pixels) * pitch, Across: pitch} }

func (s Square) offset(row, col int) int32 { return int32(row*s.Down + col*s.Across) }

// Forward returns the code for m·x·mᵀ. It rounds x to a format, and takes it as zero past so many rows and columns.
func Forward(m Matrix, from, to Square, round mem.Type, rows, cols int) []loop.Instr {
	var b builder
	b.transform(b.times(m), len(m[0]), func(row, col int) int {
		if row >= rows || col >= cols {
			return zero
		}
		x := b.load(from, row, col)
		if round != from.Type && round != mem.F32 {
			x = b.add(loop.Instr{Op: kernel.Round, Type: round, X: x})
		}
		return x
	}, func(row, col, x int) { b.store(to, row, col, x) })
	return b.code
}

// Backward returns the code for mᵀ·x·m, over the divisor. It reports results that are not finite.
func (s *Scheme) Backward(m Matrix, from, to Square) []loop.Instr {
	var b builder
	sum := zero
	b.transform(b.transposeTimes(m), len(m), func(row, col int) int { return b.load(from, row, col) }, func(row, col, x int) {
		if s.Divisor != 1 {
			x = b.apply(pointwise.Mul, x, b.add(loop.Instr{Op: kernel.Constant, Value: 1 / s.Divisor}))
		}
		b.store(to, row, col, x)
		sum = b.plus(sum, x)
	})
	b.add(loop.Instr{Op: kernel.Check, X: sum, Operand: Flags})
	return b.code
}

// builder appends instructions. A value is the index of one, or zero.
type builder struct{ code []loop.Instr }

const zero = -1

func (b *builder) add(in loop.Instr) int {
	b.code = append(b.code, in)
	return len(b.code) - 1
}

func (b *builder) load(from Square, row, col int) int {
	return b.add(loop.Instr{Op: kernel.Load, Type: from.Type, Operand: Source, Offset: from.offset(row, col)})
}

func (b *builder) store(to Square, row, col, x int) {
	if x == zero {
		x = b.add(loop.Instr{Op: kernel.Constant})
	}
	b.add(loop.Instr{Op: kernel.Store, X: x, Operand: Target, Offset: to.offset(row, col)})
}

func (b *builder) apply(fn pointwise.Fn, x, y int) int {
	return b.add(loop.Instr{Op: kernel.Map, Fn: fn, X: x, Y: y})
}

func (b *builder) plus(x, y int) int {
	if x == zero || y == zero {
		return max(x, y)
	}
	return b.apply(pointwise.Add, x, y)
}

func (b *builder) minus(x, y int) int {
	switch {
	case y == zero:
		return x
	case x == zero:
		return b.apply(pointwise.Neg, y, y)
	}
	return b.apply(pointwise.Sub, x, y)
}

// combination returns the sum of the values, each times its factor.
func (b *builder) combination(factors []float32, values []int) int {
	sum, taken := zero, zero
	for i, x := range values {
		switch {
		case x == zero || factors[i] == 0:
		case factors[i] == 1:
			sum = b.plus(sum, x)
		case factors[i] == -1:
			taken = b.plus(taken, x)
		default:
			sum = b.plus(sum, b.apply(pointwise.Mul, x, b.add(loop.Instr{Op: kernel.Constant, Value: factors[i]})))
		}
	}
	return b.minus(sum, taken)
}

// times returns the product with m. The rows of opposite points share their even and their odd part.
func (b *builder) times(m Matrix) func(x []int) []int {
	return func(x []int) []int {
		y := []int{b.combination(m[0], x)}
		for i := 1; i < len(m)-1; i += 2 {
			even, odd := make([]float32, len(x)), make([]float32, len(x))
			for j := range x {
				even[j], odd[j] = (m[i][j]+m[i+1][j])/2, (m[i][j]-m[i+1][j])/2
			}
			p, q := b.combination(even, x), b.combination(odd, x)
			y = append(y, b.plus(p, q), b.minus(p, q))
		}
		return append(y, b.combination(m[len(m)-1], x))
	}
}

// transposeTimes returns the product with mᵀ, which needs only the sum and the difference of opposite points.
func (b *builder) transposeTimes(m Matrix) func(x []int) []int {
	return func(x []int) (y []int) {
		last := len(m) - 1
		for i := 1; i < last; i += 2 {
			x[i], x[i+1] = b.plus(x[i], x[i+1]), b.minus(x[i], x[i+1])
		}
		for j := range m[0] {
			factors := make([]float32, len(m))
			factors[0], factors[last] = m[0][j], m[last][j]
			for i := 1; i < last; i += 2 {
				factors[i], factors[i+1] = (m[i][j]+m[i+1][j])/2, (m[i][j]-m[i+1][j])/2
			}
			y = append(y, b.combination(factors, x))
		}
		return y
	}
}

// transform applies a product down the columns of a square, and then along the rows.
func (b *builder) transform(product func([]int) []int, side int, read func(row, col int) int, write func(row, col, x int)) {
	columns := make([][]int, side)
	for col := range columns {
		x := make([]int, side)
		for row := range x {
			x[row] = read(row, col)
		}
		columns[col] = product(x)
	}
	for row := range columns[0] {
		x := make([]int, side)
		for col := range x {
			x[col] = columns[col][row]
		}
		for col, y := range product(x) {
			write(row, col, y)
		}
	}
}
