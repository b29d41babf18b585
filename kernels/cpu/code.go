package cpu

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// tileSize is the number of elements that one instruction handles at a time: enough to hide the
// call, and few enough that a handful of registers stay in the first-level cache.
const tileSize = 1024

// code interprets the instructions of a fused step, a tile at a time.
type code struct {
	*backend
	cols      int
	instrs    []instr
	registers int
	// tileCols is the widest tile. It is cols wherever the code looks at whole rows.
	tileCols int
	// tileRows, unless 0, is the height of every tile.
	tileRows int
	perRow   bool
}

type instr struct {
	kernel.Instr
	register int
	// steady says that the value is the same in every row, so that it is computed once a task.
	steady bool
	// direct is the index of a store whose memory can stand in for the register, or 0.
	direct int
	// copies says that a load must not leave its value where it lies, since a store comes before its last use.
	copies bool
	matrix matrix
	base   *byte
	sum    int // which of the column sums, or of a tiled step's row reductions, this is
}

func newCode(b *backend, f *kernel.Fused) code {
	c := code{backend: b, cols: f.Cols, tileCols: min(f.Cols, tileSize)}
	for _, source := range f.Code {
		in := instr{Instr: source, steady: source.Op == kernel.Constant}
		c.perRow = c.perRow || in.PerRow
		switch in.Op {
		case kernel.Load, kernel.Store, kernel.AddTo, kernel.ReduceColumns:
			width := f.Cols
			if in.PerRow {
				width = f.Rows
			}
			in.matrix = gridOf(b.set, in.At.Type, in.At.Layout, width)
			in.steady = in.Op == kernel.Load && !in.PerRow && in.matrix.folded == 0 && in.matrix.rows.repeats()
		case kernel.Map:
			in.steady = !slices.ContainsFunc(in.Args(), func(arg int) bool { return !c.instrs[arg].steady })
		}
		c.instrs = append(c.instrs, in)
	}
	c.shareMemory(kernel.LastUses(f.Code))
	if c.perRow {
		c.tileCols = f.Cols
	}
	var of []int
	of, c.registers = kernel.Registers(f.Code, func(i int) bool { return c.instrs[i].steady })
	for i, register := range of {
		c.instrs[i].register = register
	}
	return c
}

// shareMemory decides where an operand's memory may stand in for a register.
func (c *code) shareMemory(lastUse []int) {
	for s, store := range c.instrs {
		if store.Op != kernel.Store || store.At.Type != mem.F32 {
			continue
		}
		direct := !c.instrs[store.X].steady
		for l := range c.instrs[:s] {
			if load := &c.instrs[l]; load.Op == kernel.Load && load.At.Slot == store.At.Slot {
				load.copies = load.copies || lastUse[l] > s
				direct = direct && lastUse[l] <= store.X
			}
		}
		if direct {
			c.instrs[store.X].direct = s
		}
	}
}

func (c *code) bind(slots kernel.Slots) {
	for i := range c.instrs {
		if in := &c.instrs[i]; in.At.Layout.Shape != nil {
			in.base = address(slots[in.At.Slot], in.At.Type, in.At.Layout.Offset)
		}
	}
}

// unbind forgets the addresses, which would keep alive the memory that was lent for the run.
func (c *code) unbind() {
	for i := range c.instrs {
		c.instrs[i].base = nil
	}
}

// frame is what the code needs to run on one thread.
type frame struct {
	*scratch
	// product holds the block's share of the matrix product, in rows pitch apart.
	product []float32
	pitch   int
	// sums holds a row for each ReduceColumns.
	sums []float32
	// lane is nil but in a tiled step.
	lane *lane
	// width is that of the block.
	width int
}

// run computes a block that is at most tileCols wide.
func (c *code) run(f frame, b block) {
	rows := min(b.rows, cmp.Or(c.tileRows, max(1, tileSize/b.cols)))
	size := roundUp(rows*b.cols, mem.Alignment/4)
	registers := f.registers.floats(c.registers * size)
	f.width = b.cols
	f.values = resized(f.values, len(c.instrs))
	for r := 0; r < b.rows; r += rows {
		tile := block{b.row + r, min(rows, b.rows-r), b.col, b.cols}
		for i := range c.instrs {
			in := &c.instrs[i]
			if in.steady && r > 0 {
				continue
			}
			at := tile
			if in.PerRow {
				at = block{0, 1, tile.row, tile.rows}
			}
			dst := registers[in.register*size:][:at.count()]
			if in.direct != 0 {
				store := &c.instrs[in.direct]
				if p, ok := store.matrix.dense(store.base, at); ok {
					dst = floatsAt(p, len(dst))
				}
			}
			f.values[i] = c.execute(&f, in, dst, at, r)
		}
	}
	clear(f.values)
}

// execute runs one instruction on the tile that starts at row r of the block.
func (c *code) execute(f *frame, in *instr, dst []float32, at block, r int) []float32 {
	x := f.values[in.X]
	switch in.Op {
	case kernel.Map:
		if in.Fn.Arity() == 1 {
			c.set.Unary[in.Fn](dst, x)
		} else {
			c.set.Binary[in.Fn](dst, x, f.values[in.Y])
		}
	case kernel.Load:
		if !in.copies {
			return in.matrix.read(f.scratch, dst, in.base, at)
		}
		in.matrix.load(f.scratch, dst, at.cols, in.base, at)
	case kernel.AddTo:
		in.matrix.addTo(in.base, at, x)
	case kernel.Store:
		if p, _ := in.matrix.dense(in.base, at); p != start(x) {
			in.matrix.store(f.scratch, in.base, at, x)
		}
	case kernel.Result:
		if f.pitch == at.cols {
			return f.product[r*f.pitch:][:len(dst)]
		}
		c.set.Widen[mem.F32](start(dst), start(f.product[r*f.pitch:]), at.rows, at.cols, 4*at.cols, 4*f.pitch)
	case kernel.Constant:
		c.set.Spread(dst, unsafe.Slice(&in.Value, 1), len(dst))
	case kernel.Uniform:
		c.uniform(in, dst, at)
	case kernel.Round:
		narrow := f.column.bytes(len(dst) * in.At.Type.Size())
		c.set.Narrow[in.At.Type](narrow, start(x), 1, len(dst), 0, 0)
		c.set.Widen[in.At.Type](start(dst), narrow, 1, len(dst), 0, 0)
	case kernel.ReduceRows:
		if in.Fn == pointwise.Max {
			c.set.RowMax(dst, x, f.width)
		} else {
			c.set.RowSum(dst, x, f.width)
		}
		if f.lane != nil {
			f.lane.noteRows(in, at, dst)
		}
	case kernel.Spread:
		c.set.Spread(dst, x[:at.rows], f.width)
	case kernel.ReduceColumns:
		sums, row := f.sums[in.sum*c.cols+at.col:][:at.cols], foldRows(c.set, in.Fn, dst, x, at.rows, at.cols)
		if r == 0 {
			copy(sums, row)
		} else {
			c.set.Binary[in.Fn](sums, sums, row)
		}
	case kernel.Multiplied, kernel.Scattered, kernel.Keep, kernel.Pick:
		return f.lane.execute(f.scratch, in, dst, x, at)
	case kernel.Check:
		if x = x[:len(dst)]; !c.set.Finite(x) {
			atomic.OrUint32((*uint32)(unsafe.Pointer(in.base)), fault(x))
		}
	}
	return dst
}

// streamKeys is the first part of kernel.Random.
func streamKeys(key unsafe.Pointer, stream uint32) (key0, key1 uint32) {
	words := (*[2]uint32)(key)
	return words[0] + stream*0x9e3779b9, words[1] ^ stream*0x7f4a7c15
}

func (c *code) uniform(in *instr, dst []float32, at block) {
	key0, key1 := streamKeys(unsafe.Pointer(in.base), in.Stream)
	switch {
	case in.PerRow:
		c.set.Uniform(dst, uint32(at.col), key0, key1)
	case at.cols == c.cols:
		c.set.Uniform(dst, uint32(at.row*c.cols), key0, key1)
	default:
		for r := range at.rows {
			c.set.Uniform(dst[r*at.cols:][:at.cols], uint32((at.row+r)*c.cols+at.col), key0, key1)
		}
	}
}

// foldRows combines the rows of x by halves, working in dst.
func foldRows(set *simd.Set, fn pointwise.Fn, dst, x []float32, rows, cols int) []float32 {
	for ; rows > 1; rows, x = (rows+1)/2, dst {
		pairs, upper := rows/2*cols, (rows+1)/2*cols
		set.Binary[fn](dst[:pairs], x, x[upper:])
		copy(dst[pairs:upper], x[pairs:upper])
	}
	return x[:cols]
}

func fault(x []float32) (bits uint32) {
	for _, v := range x {
		if v != v {
			bits |= kernel.SawNaN
		} else if math.IsInf(float64(v), 0) {
			bits |= kernel.SawInf
		}
	}
	return bits
}
