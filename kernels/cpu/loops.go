package cpu

import (
	"os"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/loop"
)

// operand is memory that a loop reads or writes for an instruction.
type operand struct {
	kind  operandKind
	instr *instr
}

type operandKind uint8

const (
	ownMemory    operandKind = iota
	tileBuffer               // has an element for each of the tile's
	rowBuffer                // has one for each column
	columnBuffer             // has one for each row
	productTile
	laneTile
	columnSums
	flagWord
	positions
	randomStream
)

// loopBuilder makes the loop of a turn.
type loopBuilder struct {
	planner
	turn           int
	largest        block
	followsProduct bool
	stage          stage
	instrs         []loop.Instr
	// made is the loop's instruction for each value that it has.
	made map[int]int
}

func (b *loopBuilder) add(in loop.Instr) int {
	b.instrs = append(b.instrs, in)
	return len(b.instrs) - 1
}

func (b *loopBuilder) operand(kind operandKind, in *instr) int {
	b.stage.operands = append(b.stage.operands, operand{kind, in})
	return len(b.stage.operands) - 1
}

// memory returns the operand of a load or a store, and an offset. Shifted views of a tensor share one.
func (b *loopBuilder) memory(in *instr) (operand int, offset int32) {
	for i, o := range b.stage.operands {
		at, other := in.At, o.instr.At
		distance := (at.Layout.Offset - other.Layout.Offset) * at.Type.Size()
		if o.kind == ownMemory && at.Slot == other.Slot && at.Type == other.Type && max(distance, -distance) < maxOffset &&
			slices.Equal(at.Layout.Shape, other.Layout.Shape) && slices.Equal(at.Layout.Strides, other.Layout.Strides) {
			return i, int32(distance)
		}
	}
	return b.operand(ownMemory, in), 0
}

// maxOffset is in bytes. Two of them fit an instruction.
const maxOffset = 1 << 29

// value returns the loop's instruction for one of the step's.
func (b *loopBuilder) value(i int) int {
	if made, ok := b.made[i]; ok {
		return made
	}
	if b.repeatable[i] {
		b.made[i] = b.add(b.translate(i))
	} else {
		b.made[i] = b.add(loop.Instr{Op: kernel.Load, Operand: b.operand(tileBuffer, &b.code.instrs[i])})
	}
	return b.made[i]
}

func (b *loopBuilder) member(i int) {
	in := &b.code.instrs[i]
	b.made[i] = b.add(b.translate(i))
	if in.Op == kernel.ReduceRows {
		b.stage.rowReductions = append(b.stage.rowReductions, in)
	} else if b.lastRead[i] != none {
		b.add(loop.Instr{Op: kernel.Store, X: b.made[i], Operand: b.operand(tileBuffer, in)})
	}
}

func (b *loopBuilder) translate(i int) loop.Instr {
	in := &b.code.instrs[i]
	if in.Op == kernel.Spread {
		return loop.Instr{Op: kernel.Load, Single: true, Operand: b.operand(columnBuffer, &b.code.instrs[in.X])}
	}
	out := loop.Instr{Op: in.Op, Fn: in.Fn, Value: in.Value}
	if args := in.Args(); args != nil {
		out.X, out.Y = b.value(args[0]), b.value(args[len(args)-1])
	}
	switch in.Op {
	case kernel.Load, kernel.Store:
		if in.reach == byRow {
			out.Steady, out.Operand = true, b.operand(rowBuffer, in)
			break
		}
		out.Type = in.At.Type
		out.Operand, out.Offset = b.memory(in)
		out.Single, out.Steady = in.matrix.cols.stride == 0, in.matrix.rows.stride == 0
		out.Ahead = b.ahead(in)
	case kernel.Round:
		out.Type = in.At.Type
	case kernel.Uniform:
		in.number, out.Operand = i, b.operand(positions, in)
		b.operand(randomStream, in)
	case kernel.Result:
		out.Op, out.Operand = kernel.Load, b.operand(productTile, in)
	case kernel.Multiplied:
		out.Op, out.Operand = kernel.Load, b.operand(laneTile, in)
	case kernel.Keep:
		out.Op, out.Type, out.Operand = kernel.Store, in.At.Type, b.operand(laneTile, in)
	case kernel.ReduceRows:
		out.Operand = b.operand(columnBuffer, in)
	case kernel.ReduceColumns:
		out.Operand = b.operand(columnSums, in)
	case kernel.Check:
		out.Operand = b.operand(flagWord, in)
	}
	out.Flushed = out.Type == mem.BF16 && out.Op != kernel.Load && b.isFlushed(in.X)
	return out
}

// isFlushed reports whether a value comes from arithmetic, which gives no subnormal number.
func (c *code) isFlushed(i int) bool {
	in := &c.instrs[i]
	if in.Op != kernel.Map {
		return in.Op == kernel.Result || in.Op == kernel.Multiplied
	}
	switch in.Fn {
	case pw.Add, pw.Sub, pw.Mul, pw.Div, pw.Square, pw.Exp, pw.Tanh, pw.Sigmoid, pw.TanhGrad, pw.SigmoidGrad:
		return true
	case pw.Neg, pw.Abs, pw.Relu, pw.ReluGrad:
		return c.isFlushed(in.X)
	}
	return false
}

// ahead returns how far past its own elements an instruction asks the cache for more. A turn of a
// loop is too long for the processor to look far enough ahead by itself.
func (b *loopBuilder) ahead(in *instr) int32 {
	const distance, leastBytes = 1024, 64 << 10
	m := &in.matrix
	if in.PerRow || m.cols.stride == 0 || m.rows.stride == 0 || in.At.Layout.Count()*m.size < leastBytes {
		return 0
	}
	if b.largest.cols > loop.WidestDown {
		return distance
	}
	if !b.followsProduct {
		return 0 // the rows follow each other, which the hardware's prefetcher sees
	}
	return int32(max(0, min(slabRows/2*m.rows.stride, maxOffset)))
}

// minGenerated is the fewest elements for which a step gets machine code. Making that takes as long
// as a thousand runs of a smaller one.
const minGenerated = 256

// generates reports whether loops over so many elements get machine code. With the word "interpret"
// in AMP_DEBUG none do, and with "generate" all.
func generates(elements int) bool {
	debug := os.Getenv("AMP_DEBUG")
	return !strings.Contains(debug, "interpret") && (elements >= minGenerated || strings.Contains(debug, "generate"))
}

func (b *loopBuilder) finish(f *kernel.Fused) stage {
	spec := loop.Spec{Code: b.instrs, Rows: b.largest.rows, Cols: b.largest.cols, Unit: f.Cols}
	for _, o := range b.stage.operands {
		if m := &o.instr.matrix; o.kind == ownMemory {
			spec.Rows, spec.Cols, spec.Unit = min(spec.Rows, m.rows.run), min(spec.Cols, m.cols.run), gcd(spec.Unit, m.cols.run)
		}
	}
	b.stage.perRow = b.turn%turnsInRound == rowTurn
	if b.stage.perRow {
		spec.Rows, spec.Cols, spec.Unit = 1, 1, 1
	}
	b.stage.loop = loop.New(b.set, spec)
	if generates(f.Rows * f.Cols) {
		b.stage.loop.Generate()
	}
	return b.stage
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
