package cpu

import (
	"cmp"
	"sync/atomic"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/loop"
)

// tileSize is about the number of elements that go from one stage to the next: enough to hide the
// calls, and few enough to stay in the first-level cache.
const tileSize = 2048

// code runs the instructions of a fused step. Most steps are one loop. A step has more stages where
// it needs a whole row before it can go on, or has an instruction that no loop takes. It then goes
// through them a tile at a time.
type code struct {
	*backend
	cols   int
	instrs []instr
	stages []stage
	// buffers counts those in which values pass between stages.
	buffers int
	// checks and rowLoads are the instructions that need a look after a block, and before a tile.
	checks, rowLoads []*instr
	// tileRows, unless 0, is the height of every tile.
	tileRows int
	perRow   bool
}

type instr struct {
	kernel.Instr
	matrix matrix
	base   *byte
	reach  reach
	// buffer is none for a value that stays within its loop.
	buffer int
	// number says which of the checks, row loads, column sums, or a tiled step's row reductions this is.
	number int
}

const none = -1

// reach says how a loop gets at an instruction's memory.
type reach uint8

const (
	inPlace   reach = iota
	byRow           // through a buffer that holds one row, which the next rows repeat
	byElement       // through a buffer that holds the tile
)

// newCode takes the size of the largest block that it will be given.
func newCode(b *backend, f *kernel.Fused, largest block) *code {
	c := &code{backend: b, cols: f.Cols, instrs: make([]instr, len(f.Code))}
	for i, source := range f.Code {
		in := &c.instrs[i]
		in.Instr, in.buffer = source, none
		c.perRow = c.perRow || in.PerRow
		switch in.Op {
		case kernel.Load, kernel.Store, kernel.AddTo, kernel.ReduceColumns:
			width := f.Cols
			if in.PerRow {
				width = f.Rows
			}
			in.matrix = gridOf(b.set, in.At.Type, in.At.Layout, width)
		case kernel.Check:
			in.number, c.checks = len(c.checks), append(c.checks, in)
		}
	}
	if c.perRow {
		largest.cols = f.Cols
	}
	c.plan(f, largest)
	return c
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
	// sums holds a row for each ReduceColumns, to which the block's rows are added.
	sums []float32
	// lane is nil but in a tiled step.
	lane *lane

	// The rest is set by run. The buffers lie size apart.
	firstRow int
	buffers  []float32
	size     int
}

func (f *frame) buffer(in *instr) []float32 { return f.buffers[in.buffer*f.size:][:f.size] }

// run computes a block, which has whole rows if the code looks at those.
func (c *code) run(f frame, b block) {
	height := b.rows
	if c.buffers > len(c.rowLoads) {
		height = min(b.rows, cmp.Or(c.tileRows, roundUp(ceilDiv(tileSize, b.cols), min(4, ceilDiv(2*tileSize, b.cols)))))
		f.size = height * b.cols
	}
	f.size = roundUp(max(f.size, b.cols), mem.Alignment/4) | mem.Alignment/4 // an odd number of cache lines
	f.firstRow, f.buffers = b.row, f.registers.floats(c.buffers*f.size)
	f.flags, f.loadedRows = resized(f.flags, len(c.checks)), resized(f.loadedRows, len(c.rowLoads))
	clear(f.flags)
	clear(f.loadedRows)
	for r := 0; r < b.rows; {
		tile := c.loadRows(&f, block{b.row + r, min(height, b.rows-r), b.col, b.cols})
		for i := range c.stages {
			c.runStage(&f, &c.stages[i], tile)
		}
		r += tile.rows
	}
	f.loop.Unbind()
	for i, in := range c.checks {
		if f.flags[i] != 0 {
			atomic.OrUint32((*uint32)(unsafe.Pointer(in.base)), f.flags[i])
		}
	}
}

// loadRows fills the buffers that hold one row, and returns the part of the tile that they serve.
func (c *code) loadRows(f *frame, tile block) block {
	for i, in := range c.rowLoads {
		_, left := in.matrix.rows.at(tile.row)
		if end := tile.row + left; f.loadedRows[i] != end {
			in.matrix.load(f.scratch, f.buffer(in), tile.cols, in.base, block{tile.row, 1, tile.col, tile.cols})
			f.loadedRows[i] = end
		}
		tile.rows = min(tile.rows, left)
	}
	return tile
}

func (c *code) runStage(f *frame, s *stage, tile block) {
	at := tile
	if s.perRow {
		at = block{0, 1, tile.row, tile.rows}
	}
	if s.loop == nil {
		c.runAlone(f, s.alone, at)
		return
	}
	// A piece is evenly spaced in every operand.
	for piece := at; piece.rows > 0; {
		next := piece
		for i, o := range s.operands {
			c.bindOperand(f, i, o, at, &next)
		}
		s.loop.Run(&f.loop, next.rows, next.cols)
		if piece.col, piece.cols = piece.col+next.cols, piece.cols-next.cols; piece.cols == 0 {
			piece = block{piece.row + next.rows, piece.rows - next.rows, at.col, at.cols}
		}
	}
	if f.lane != nil {
		for _, in := range s.rowReductions {
			f.lane.noteRows(in, tile, f.buffer(in))
		}
	}
}

// bindOperand gives a loop the start of a piece of a tile, and shrinks that to what is evenly spaced.
func (c *code) bindOperand(f *frame, number int, o operand, tile block, piece *block) {
	in, row, col := o.instr, piece.row-tile.row, piece.col-tile.col
	var at *byte
	pitch := 0
	switch o.kind {
	case ownMemory:
		rowAt, rows := in.matrix.rows.at(piece.row)
		colAt, cols := in.matrix.cols.at(piece.col)
		at, pitch = advance(in.base, rowAt+colAt), in.matrix.rows.stride
		piece.rows, piece.cols = min(piece.rows, rows), min(piece.cols, cols)
	case tileBuffer:
		at, pitch = start(f.buffer(in)[row*tile.cols+col:]), 4*tile.cols
	case rowBuffer:
		at = start(f.buffer(in)[col:])
	case columnBuffer:
		at, pitch = start(f.buffer(in)[row:]), 4
	case productTile:
		at, pitch = start(f.product[(piece.row-f.firstRow)*f.pitch+col:]), 4*f.pitch
	case laneTile:
		at, pitch = f.lane.locate(in, *piece)
	case columnSums:
		at = start(f.sums[in.number*c.cols+piece.col:])
	case flagWord:
		at = (*byte)(unsafe.Pointer(&f.flags[in.number]))
	case positions:
		pitch = c.cols
	case randomStream:
		key := (*[2]uint32)(unsafe.Pointer(in.base))
		f.streams = append(f.streams, make([]loop.Stream, max(0, len(c.instrs)-len(f.streams)))...)
		f.streams[in.number] = loop.Stream{First: uint32(piece.row*c.cols + piece.col), Key0: key[0] + in.Stream*0x9e3779b9, Key1: key[1] ^ in.Stream*0x7f4a7c15}
		at = (*byte)(unsafe.Pointer(&f.streams[in.number]))
	}
	f.loop.Bind(number, at, pitch)
}

// runAlone runs an instruction that no loop takes, from buffer to buffer.
func (c *code) runAlone(f *frame, in *instr, at block) {
	buffer := func(in *instr) []float32 { return f.buffer(in)[:at.count()] }
	x := &c.instrs[in.X]
	switch in.Op {
	case kernel.Load:
		in.matrix.load(f.scratch, buffer(in), at.cols, in.base, at)
	case kernel.Store:
		in.matrix.store(f.scratch, in.base, at, buffer(x))
	case kernel.AddTo:
		in.matrix.addTo(in.base, at, buffer(x))
	case kernel.Map:
		c.set.Unary[in.Fn](buffer(in), buffer(x))
	case kernel.Scattered:
		f.lane.lookups[in.Index].scatter(c.set, f.scratch, buffer(in), at)
	case kernel.Pick:
		f.lane.lookups[in.Index].pick(c.set, buffer(x), at)
	}
}

// routines names the machine code of the loops.
func (c *code) routines() (names []string) {
	for _, s := range c.stages {
		if s.loop != nil && s.loop.Name() != "" {
			names = append(names, s.loop.Name())
		}
	}
	return names
}
