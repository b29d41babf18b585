package loop

import (
	"math"
	"slices"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/asm"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// tileSize is the number of elements that one instruction handles at a time: enough to hide the
// call, and few enough that a handful of registers stay in the first-level cache.
const tileSize = 1024

type interpreter struct {
	Spec
	set       *simd.Set
	registers []int
	count     int
	// steady marks the values that are the same in every row, and so are computed once.
	steady []bool
	// inPlace marks the loads that may leave their value where it lies: no store comes before its last use.
	inPlace   []bool
	wholeRows bool
}

func newInterpreter(set *simd.Set, spec Spec) *interpreter {
	n := len(spec.Code)
	p := &interpreter{Spec: spec, set: set, steady: make([]bool, n), inPlace: make([]bool, n), wholeRows: spec.has(kernel.ReduceRows)}
	flow := make([]kernel.Instr, n)
	for i, in := range spec.Code {
		flow[i] = kernel.Instr{Op: in.Op, Fn: in.Fn, X: in.X, Y: in.Y}
		varies := slices.ContainsFunc(flow[i].Args(), func(arg int) bool { return !p.steady[arg] })
		p.steady[i] = in.Op == kernel.Constant || in.Op == kernel.Load && in.Steady || in.Op == kernel.Map && !varies
	}
	for i, last := range kernel.LastUses(flow) {
		stores := slices.ContainsFunc(spec.Code[i:max(i, last)], func(in Instr) bool { return in.Op == kernel.Store })
		p.inPlace[i] = spec.Code[i].Type == mem.F32 && !spec.Code[i].Single && !p.steady[i] && !stores
	}
	p.registers, p.count = kernel.Registers(flow, func(i int) bool { return p.steady[i] })
	return p
}

// tile is a part of the rectangle.
type tile struct{ row, rows, col, cols int }

func (p *interpreter) interpret(f *Frame, rows, cols int) {
	width := min(cols, tileSize)
	if p.wholeRows {
		width = cols
	}
	height := min(rows, max(1, tileSize/width))
	const line = mem.Alignment / 4
	size := (height*width + line - 1) / line * line
	room := f.floats((p.count + 1) * size)
	spare := room[p.count*size:]
	f.values = slices.Grow(f.values[:0], len(p.Code))[:len(p.Code)]
	for col := 0; col < cols; col += width {
		for row := 0; row < rows; row += height {
			t := tile{row, min(height, rows-row), col, min(width, cols-col)}
			for i := range p.Code {
				if row == 0 || !p.steady[i] {
					f.values[i] = p.execute(f, i, room[p.registers[i]*size:][:t.rows*t.cols], spare, t)
				}
			}
		}
	}
	clear(f.values)
}

func start(x []float32) *byte { return (*byte)(unsafe.Pointer(unsafe.SliceData(x))) }

func floatsAt(p *byte, n int) []float32 { return unsafe.Slice((*float32)(unsafe.Pointer(p)), n) }

// locate returns where a row and a column of an instruction's operand are, and its pitch.
func (f *Frame) locate(in *Instr, row, col int) (*byte, int) {
	o := f.args[asm.FirstOperand+in.Operand]
	return (*byte)(unsafe.Add(unsafe.Pointer(o.Address), int(in.Offset)+row*o.Pitch+col*in.Type.Size())), o.Pitch
}

// execute runs instruction i, and returns its value, which is mostly in dst.
func (p *interpreter) execute(f *Frame, i int, dst, spare []float32, t tile) []float32 {
	in, set := &p.Code[i], p.set
	x := f.values[in.X]
	switch in.Op {
	case kernel.Map:
		if in.Fn.Arity() == 1 {
			set.Unary[in.Fn](dst, x)
		} else {
			set.Binary[in.Fn](dst, x, f.values[in.Y])
		}
	case kernel.Load:
		return p.load(f, i, dst, spare, t)
	case kernel.Store:
		at, pitch := f.locate(in, t.row, t.col)
		if pitch == t.cols*in.Type.Size() {
			t.rows, t.cols = 1, len(dst)
		}
		set.Narrow[in.Type](at, start(x), t.rows, t.cols, pitch, 4*t.cols)
	case kernel.Constant:
		set.Spread(dst, unsafe.Slice(&in.Value, 1), len(dst))
	case kernel.Uniform:
		step, s := f.args[asm.FirstOperand+in.Operand].Pitch, (*Stream)(unsafe.Pointer(f.args[asm.FirstOperand+in.Operand+1].Address))
		for r := range t.rows {
			set.Uniform(dst[r*t.cols:][:t.cols], s.First+uint32((t.row+r)*step+t.col), s.Key0, s.Key1)
		}
	case kernel.Round:
		set.Narrow[in.Type](start(spare), start(x), 1, len(dst), 0, 0)
		set.Widen[in.Type](start(dst), start(spare), 1, len(dst), 0, 0)
	case kernel.ReduceRows:
		if in.Fn == pointwise.Max {
			set.RowMax(spare[:t.rows], x, t.cols)
		} else {
			set.RowSum(spare[:t.rows], x, t.cols)
		}
		for r, result := range spare[:t.rows] {
			at, _ := f.locate(in, t.row+r, 0)
			floatsAt(at, 1)[0] = result
		}
	case kernel.ReduceColumns:
		at, _ := f.locate(in, 0, t.col)
		totals := floatsAt(at, t.cols)
		for r := range t.rows {
			set.Binary[in.Fn](totals, totals, x[r*t.cols:])
		}
	case kernel.Check:
		if x = x[:len(dst)]; !set.Finite(x) {
			at, _ := f.locate(in, 0, 0)
			*(*uint32)(unsafe.Pointer(at)) |= faults(x)
		}
	}
	return dst
}

func (p *interpreter) load(f *Frame, i int, dst, spare []float32, t tile) []float32 {
	in := &p.Code[i]
	widen := p.set.Widen[in.Type]
	if in.Single {
		at, pitch := f.locate(in, t.row, 0)
		if pitch == 0 {
			t.rows, t.cols = 1, len(dst)
		}
		widen(start(spare), at, t.rows, 1, 4, pitch)
		p.set.Spread(dst, spare[:t.rows], t.cols)
		return dst
	}
	at, pitch := f.locate(in, t.row, t.col)
	if t.rows == 1 || pitch == t.cols*in.Type.Size() {
		if p.inPlace[i] {
			return floatsAt(at, len(dst))
		}
		t.rows, t.cols = 1, len(dst)
	}
	widen(start(dst), at, t.rows, t.cols, 4*t.cols, pitch)
	return dst
}

func faults(x []float32) (bits uint32) {
	for _, v := range x {
		if v != v {
			bits |= kernel.SawNaN
		} else if math.IsInf(float64(v), 0) {
			bits |= kernel.SawInf
		}
	}
	return bits
}

var zero, lowest = []float32{0}, []float32{float32(math.Inf(-1))}

// Identity returns the one number that a reduction with fn starts from.
func Identity(fn pointwise.Fn) []float32 {
	if fn == pointwise.Max {
		return lowest
	}
	return zero
}
