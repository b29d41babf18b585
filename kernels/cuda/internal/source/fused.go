package source

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Fused returns the kernels of a step that has no product: one, and perhaps another that finishes its
// column reductions. Only if it HasJoin may there be tails: steps that map those results, which that kernel runs too.
func Fused(f *kernel.Fused, memory Memory, tails ...*kernel.Fused) ([]*Kernel, error) {
	if err := checkSizes(f); err != nil {
		return nil, err
	}
	g := newGrid(f, anyWay)
	if !HasJoin(f) {
		return []*Kernel{newFuser(g, memory, nil).write(f.Code, nil)}, nil
	}
	code, join := slices.Clone(f.Code), &kernel.Fused{Rows: g.segments * g.bands, Cols: g.cols, Segment: g.bands}
	for i, in := range code {
		if in.Op == kernel.ReduceColumns {
			code[i].At, in.X = memory.Temporary(mem.F32, join.Rows*join.Cols), len(join.Code)
			join.Code = append(join.Code, kernel.Instr{Op: kernel.Load, At: code[i].At}, in)
		}
	}
	return []*Kernel{newFuser(g, memory, nil).write(code, nil), newFuser(newGrid(join, oneBand), memory, nil).write(join.Code, tails)}, nil
}

// HasJoin reports whether a step takes a second kernel.
func HasJoin(f *kernel.Fused) bool {
	g := newGrid(f, anyWay)
	return g.bands > 1 && g.turns > 1
}

func checkSizes(f *kernel.Fused) error {
	largest := f.Rows * f.Cols
	for _, o := range f.Operands() {
		largest = max(largest, o.Layout.End())
	}
	return checkCount(largest)
}

// fuser writes instruction i as the array vi, which has one element if it is PerRow.
type fuser struct {
	writer
	grid
	instrs []kernel.Instr
	memory Memory
	// tile is nil unless the grid is a part of a larger one.
	tile *Tile
}

func newFuser(g grid, memory Memory, tile *Tile) *fuser {
	return &fuser{grid: g, memory: memory, tile: tile}
}

func (f *fuser) write(code []kernel.Instr, tails []*kernel.Fused) *Kernel {
	g := f.grid
	f.noteOperands(append([]*kernel.Fused{{Code: code}}, tails...))
	f.line("constexpr unsigned COLS = %d, WIDTH = %d, HELD = %d, LANES = %d, GROUPS = %d;", g.cols, g.width, g.held(), g.lanes, g.groups)
	if slices.ContainsFunc(code, func(in kernel.Instr) bool { return in.PerRow || in.Op == kernel.ReduceColumns }) {
		f.folds = true
		f.line("__shared__ float shared[LANES * GROUPS];")
		f.line("const auto add = [](float x, float y) { return %s; };", pointwise.Add.C())
		f.line("const auto max = [](float x, float y) { return %s; };", pointwise.Max.C())
	}
	f.line("const unsigned lane = threadIdx.x %% LANES, group = threadIdx.x / LANES;")
	f.line("const unsigned strip = block %% %du, band = block / %du;", g.strips, g.strips)
	f.line("const auto col = [=](unsigned e) { return strip * LANES * HELD + (e / WIDTH * LANES + lane) * WIDTH + e %% WIDTH; };")
	f.line("const auto inside = [=](unsigned e) { return %t || col(e / WIDTH * WIDTH) < COLS; };", g.cols == g.strips*g.lanes*g.held())
	for i, in := range code {
		if in.Op == kernel.ReduceColumns {
			f.line("float v%d[HELD]; EACH(e, HELD) v%[1]d[e] = %s;", i, neutral[in.Fn])
		}
	}
	f.line("for (unsigned turn = 0; turn < %d; turn++) {", g.turns)
	f.line("const unsigned down = (band %% %du * %d + turn) * GROUPS + group, row = band / %[1]du * %[3]d + down;", g.bands, g.turns, g.segment)
	f.line("const bool live = %t || down < %d;", g.segment == g.bands*g.turns*g.groups, g.segment)
	if f.tile != nil {
		f.line("const unsigned gridRow = row + %s;", f.number(f.tile.FirstRow))
	}
	f.instructions(code)
	f.line("}")
	f.rows = g.segments * g.bands // of the columns' results
	for i, in := range code {
		if in.Op == kernel.ReduceColumns {
			f.line("EACH(e, HELD) v%d[e] = foldColumn<LANES, GROUPS>(v%[1]d[e], %s, shared);", i, in.Fn)
			f.onColumns(func() { f.store(i, in.At) })
		}
	}
	for _, tail := range tails {
		f.onColumns(func() { f.instructions(tail.Code) })
	}
	return f.kernel(g.segments*g.bands*g.strips, g.lanes*g.groups)
}

// noteOperands counts an operand once as written, and once as read unless it has been written before.
func (f *fuser) noteOperands(steps []*kernel.Fused) {
	var seen []kernel.Operand
	for _, step := range steps {
		kernel.Visit(step, func(o kernel.Operand, written bool) {
			if written || !slices.ContainsFunc(seen, func(other kernel.Operand) bool { return reflect.DeepEqual(o, other) }) {
				f.bytes += f.tile.bytesOf(o)
			}
			if written {
				f.written = append(f.written, o.Slot)
			}
			seen = append(seen, o)
		})
	}
	if f.tile != nil {
		f.written = append(f.written, f.tile.pickedSlots()...)
	}
}

// onColumns writes code for the threads that hold the folded columns.
func (f *fuser) onColumns(write func()) {
	f.line("{ const unsigned row = band; const bool live = group == 0;")
	write()
	f.line("}")
}

func (f *fuser) instructions(code []kernel.Instr) {
	f.instrs = code
	for i, in := range code {
		f.instruction(i, in)
	}
}

// neutral is what a reduction starts from.
var neutral = map[pointwise.Fn]string{pointwise.Add: "-0.0f", pointwise.Max: "__uint_as_float(0xff800000u)"}

func (f *fuser) instruction(i int, in kernel.Instr) {
	row, _ := f.rowOf(in.At)
	count, live, index := "HELD", "live && inside(e)", row+" * COLS + col(e)"
	if in.PerRow {
		count, live, index = "1", "live && lane == 0", row
	}
	define := func(format string, args ...any) {
		f.line("float v%d[%s]; EACH(e, %[2]s) v%[1]d[e] = %[3]s;", i, count, fmt.Sprintf(format, args...))
	}
	switch in.Op {
	case kernel.Load:
		f.load(i, in, define)
	case kernel.Constant:
		define("__uint_as_float(%#xu)", math.Float32bits(in.Value))
	case kernel.Uniform:
		define("uniform(%s, %du, %s)", f.pointer(in.At), in.Stream, index)
	case kernel.Map:
		args := in.Args()
		f.line("float v%d[%s]; EACH(e, %[2]s) { const float x = v%[3]d[e], y = v%d[e]; v%[1]d[e] = %[5]s; }", i, count, args[0], args[len(args)-1], in.Fn.C())
	case kernel.Round:
		define("rounded<%s>(v%d[e])", typeNames[in.At.Type], in.X)
	case kernel.Spread:
		define("v%d[0]", in.X)
	case kernel.ReduceRows:
		f.line("float v%d[1] = {%s}; EACH(e, HELD) if (inside(e)) v%[1]d[0] = %[3]s(v%[1]d[0], v%[4]d[e]);", i, neutral[in.Fn], in.Fn, in.X)
		f.line("v%d[0] = foldRow<LANES>(v%[1]d[0], %s, shared);", i, in.Fn)
	case kernel.ReduceColumns:
		f.line("EACH(e, HELD) if (live) v%d[e] = %s(v%[1]d[e], v%[3]d[e]);", i, in.Fn, in.X)
	case kernel.Store:
		if in.PerRow {
			f.line("if (%s) narrow(%s, v%d[0]);", live, f.element(in), in.X)
		} else {
			f.store(in.X, in.At)
		}
	case kernel.AddTo:
		f.line("EACH(e, %s) if (%s) %s += v%d[e];", count, live, f.element(in), in.X)
	case kernel.Check:
		f.line("{ unsigned seen = 0; EACH(e, %s) if (%s) seen |= faults(v%d[e]);", count, live, in.X)
		f.line("if (seen) atomicOr((unsigned *)%s, seen); }", f.pointer(in.At))
	case kernel.Scattered:
		define("0")
		f.eachOfLookup(in.Index, "v%d[e] += widen(*value);", i)
	case kernel.Pick:
		f.eachOfLookup(in.Index, "narrow(*value, v%d[e]);", in.X)
	}
}

// rowOf returns the name of the thread's row in an operand, and how many rows that has.
func (f *fuser) rowOf(o kernel.Operand) (name string, rows int) {
	if f.tile.holds(o) {
		return "row", f.rows
	}
	return "gridRow", f.tile.allRows()
}

// element returns the expression for element e of an instruction's operand.
func (f *fuser) element(in kernel.Instr) string {
	if in.PerRow {
		row, _ := f.rowOf(in.At)
		return fmt.Sprintf("%s[%s]", f.pointer(in.At), offset(in.At.Layout, row))
	}
	return f.at(in.At, "e")
}

// at is element for an operand that fills the grid.
func (f *fuser) at(o kernel.Operand, e string) string {
	row, rows := f.rowOf(o)
	col := "col(" + e + ")"
	if axes, splits := o.Layout.Split(rows, f.cols); splits {
		return fmt.Sprintf("%s[%s + %s]", f.pointer(o), offset(axes[0], row), offset(axes[1], col))
	}
	return fmt.Sprintf("%s[%s]", f.pointer(o), offset(o.Layout, "("+row+" * COLS + "+col+")"))
}

// innermost returns the stride within each vector of o, if they all have one.
func (f *fuser) innermost(o kernel.Operand) (stride int, even bool) {
	l := o.Layout.Simplify()
	last := len(l.Shape) - 1
	return l.Strides[last], f.width == 4 && l.Shape[last]%4 == 0
}

// inVectors reports whether each four elements of o can move in one instruction.
func (f *fuser) inVectors(o kernel.Operand) bool {
	stride, even := f.innermost(o)
	strides := o.Layout.Simplify().Strides
	isOdd := func(stride int) bool { return stride%4 != 0 }
	return even && stride == 1 && o.Type.Size() <= 4 && !slices.ContainsFunc(strides[:len(strides)-1], isOdd) && f.memory.IsAligned(o, 4*o.Type.Size())
}

func (f *fuser) load(i int, in kernel.Instr, define func(format string, args ...any)) {
	stride, even := f.innermost(in.At)
	switch stored := f.storedBefore(i); {
	case stored >= 0:
		define("rounded<%s>(v%d[e])", typeNames[in.At.Type], stored)
	case in.PerRow && slices.Contains(f.written, in.At.Slot):
		// The first lane writes there, so it alone may read.
		define("foldRow<LANES>(live && lane == 0 ? widen(%s) : %s, max, shared)", f.element(in), neutral[pointwise.Max])
	case in.PerRow:
		define("live ? widen(%s) : 0", f.element(in))
	case f.inVectors(in.At):
		f.line("float v%d[HELD]; EACH(k, HELD / 4) loadFour(v%[1]d + 4 * k, &%s, live && inside(4 * k));", i, f.at(in.At, "4 * k"))
	case even && stride == 0:
		define("live && inside(e) ? widen(%s) : 0", f.at(in.At, "e / 4 * 4"))
	default:
		define("live && inside(e) ? widen(%s) : 0", f.element(in))
	}
}

// storedBefore returns the value that an earlier instruction has stored where the load i reads, or -1.
func (f *fuser) storedBefore(i int) int {
	for _, in := range slices.Backward(f.instrs[:i]) {
		if in.Op == kernel.Store && in.PerRow == f.instrs[i].PerRow && reflect.DeepEqual(in.At, f.instrs[i].At) {
			return in.X
		}
	}
	return -1
}

func (f *fuser) store(value int, o kernel.Operand) {
	if f.inVectors(o) {
		f.line("EACH(k, HELD / 4) if (live && inside(4 * k)) storeFour(&%s, v%d + 4 * k);", f.at(o, "4 * k"), value)
	} else {
		f.line("EACH(e, HELD) if (live && inside(e)) narrow(%s, v%d[e]);", f.at(o, "e"), value)
	}
}
