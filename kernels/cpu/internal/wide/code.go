package wide

import (
	"math"
	"slices"
	"sync/atomic"
	"unsafe"

	"gonum.org/v1/gonum/floats"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// tileSize is the elements that one instruction works on at a time, unless a row is longer and must stay whole.
const tileSize = 512

// code is the instructions of a fused step.
type code struct {
	set       *simd.Double
	instrs    []instr
	registers int
	cols      int
	// wholeRows says that an instruction has one value a row.
	wholeRows bool
	columns   columns
	slots     kernel.Slots
}

type instr struct {
	kernel.Instr
	register int
	// steady says that all its elements are equal, so that its register is filled only once.
	steady bool
	// inPlace says that it need not copy its elements.
	inPlace bool
}

// block is a part of the grid.
type block struct{ row, rows, col, cols int }

func newCode(f *kernel.Fused, set *simd.Double) code {
	c := code{set: set, cols: f.Cols}
	_, written := kernel.Access(f)
	lastUses := kernel.LastUses(f.Code)
	for i, original := range f.Code {
		in := instr{Instr: original, steady: original.Op == kernel.Constant}
		in.At.Layout = in.At.Layout.Simplify()
		if in.Op == kernel.Load {
			_, writtenMeanwhile := kernel.Access(&kernel.Fused{Code: f.Code[i : max(i, lastUses[i])+1]})
			in.steady = slices.Equal(in.At.Layout.Strides, []int{0}) && !slices.Contains(written, in.At.Slot)
			in.inPlace = in.At.Type == mem.F64 && in.At.Layout.IsDense() && !slices.Contains(writtenMeanwhile, in.At.Slot)
		}
		if in.Op == kernel.AddTo {
			in.inPlace = in.At.Layout.IsDense()
		}
		if in.Op == kernel.Map && in.Fn.Arity() == 1 {
			in.Y = in.X
		}
		c.instrs, c.wholeRows = append(c.instrs, in), c.wholeRows || in.PerRow
	}
	registers, count := kernel.Registers(f.Code, func(i int) bool { return c.instrs[i].steady })
	for i := range c.instrs {
		c.instrs[i].register = registers[i]
	}
	c.registers = count
	return c
}

// frame runs code on one block.
type frame struct {
	*code
	memory []float64
	values [][]float64
	// size is that of a register.
	size int
	// result holds the block's elements of the product, with rows that are pitch apart.
	result []float64
	pitch  int
	// sums holds a row for each reduction of columns, and begun says that they have taken in a tile.
	sums  []float64
	begun bool
}

// run computes a block, which is all of a band of its columns.
func (c *code) run(s *Scratch, b block, band int, result []float64, pitch int) {
	rows := min(b.rows, max(1, tileSize/b.cols))
	if len(s.values) < len(c.instrs) {
		s.values = make([][]float64, len(c.instrs))
	}
	defer clear(s.values[:len(c.instrs)])
	f := frame{code: c, values: s.values, size: roundUp(rows*b.cols, 8), result: result, pitch: pitch}
	f.memory, f.sums = s.registers.take(f.size*c.registers), s.sums.take(len(c.columns.instrs)*b.cols)
	for i := range c.instrs {
		if in := &c.instrs[i]; in.steady {
			fill(f.register(in)[:rows*b.cols], c.steadyValue(in))
		}
	}
	for first := 0; first < b.rows; first += rows {
		f.runTile(block{b.row + first, min(rows, b.rows-first), b.col, b.cols}, first)
		f.begun = true
	}
	c.columns.finishBand(c.slots, f.sums, b, band)
}

func (c *code) steadyValue(in *instr) float64 {
	if in.Op == kernel.Constant {
		return in.Exact
	}
	return read(in.At.Type, element(c.slots, in.At, 0))
}

func (f *frame) register(in *instr) []float64 { return f.memory[in.register*f.size:][:f.size] }

// runTile takes the number of the tile's first row within its block.
func (f *frame) runTile(t block, firstRow int) {
	sums := f.sums
	for i := range f.instrs {
		in := &f.instrs[i]
		dst := f.register(in)[:t.rows*t.cols]
		if in.PerRow {
			dst = dst[:t.rows]
		}
		switch x := f.values[in.X]; in.Op {
		case kernel.Load:
			dst = f.load(dst, in, t)
		case kernel.Uniform:
			f.draw(dst, in, t)
		case kernel.Result:
			for row := range t.rows {
				copy(dst[row*t.cols:][:t.cols], f.result[(firstRow+row)*f.pitch:])
			}
		case kernel.Map:
			f.set.Map[in.Fn](dst, x, f.values[in.Y])
		case kernel.Round:
			for j := range dst {
				dst[j] = rounded(in.At.Type, x[j])
			}
		case kernel.ReduceRows:
			for row := range dst {
				dst[row] = foldRow(in.Fn, x[row*t.cols:][:t.cols])
			}
		case kernel.Spread:
			for row, value := range x {
				fill(dst[row*t.cols:][:t.cols], value)
			}
		case kernel.Store:
			f.move(store, x, in, t)
		case kernel.ReduceColumns:
			foldColumns(f.set, in.Fn, sums[:t.cols], x, f.begun)
			sums = sums[t.cols:]
		case kernel.Check:
			if found := flags(x); found != 0 {
				atomic.OrUint32((*uint32)(f.slots.Buffer(in.At).Data), found)
			}
		case kernel.AddTo:
			sum := f.load(dst, in, t)
			f.set.Map[pointwise.Add](sum, sum, x)
			if &sum[0] == &dst[0] {
				f.move(store, sum, in, t)
			}
		}
		f.values[i] = dst
	}
}

// stretch returns the index of a tile's first element, and whether the others follow it without a gap.
func (f *frame) stretch(in *instr, t block) (first int, unbroken bool) {
	if in.PerRow {
		return t.row, true
	}
	return t.row*f.cols + t.col, t.rows == 1 || t.cols == f.cols
}

func (f *frame) load(dst []float64, in *instr, t block) []float64 {
	if first, unbroken := f.stretch(in, t); in.inPlace && unbroken {
		return unsafe.Slice((*float64)(unsafe.Add(f.slots[in.At.Slot], (in.At.Layout.Offset+first)*8)), len(dst))
	}
	if !in.steady {
		f.move(load, dst, in, t)
	}
	return dst
}

func (f *frame) move(do transfer, numbers []float64, in *instr, t block) {
	first, unbroken := f.stretch(in, t)
	if unbroken {
		move(do, numbers, f.slots, &in.At, first)
		return
	}
	for row := range t.rows {
		move(do, numbers[row*t.cols:][:t.cols], f.slots, &in.At, first+row*f.cols)
	}
}

func (f *frame) draw(dst []float64, in *instr, t block) {
	key := [2]uint32(mem.As[uint32](f.slots.Buffer(in.At)))
	first, unbroken := f.stretch(in, t)
	width := t.cols
	if unbroken {
		width = len(dst)
	}
	for row := range slices.Chunk(dst, width) {
		for i := range row {
			row[i] = float64(kernel.Random(key, in.Stream, uint32(first+i)))
		}
		first += f.cols
	}
}

// flags returns kernel.SawInf and kernel.SawNaN, as far as the numbers hold those.
func flags(numbers []float64) (found uint32) {
	if sum := floats.Sum(numbers); sum-sum == 0 {
		return 0
	}
	for _, x := range numbers {
		switch {
		case math.IsNaN(x):
			found |= kernel.SawNaN
		case math.IsInf(x, 0):
			found |= kernel.SawInf
		}
	}
	return found
}
