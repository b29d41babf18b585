package loop

import (
	"math"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/asm"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/formula"
)

// ways is the number of totals that take turns in a row's reduction, as in simd.Set.RowSum.
const ways = 4

// WidestDown is the widest rows that are computed several at a time. The hardware's prefetcher follows
// longer ones better one by one.
const WidestDown = 512

// form is all that a routine depends on beside its instructions.
type form struct {
	lanes int
	// down says that a block has vectors of several rows. They share what is steady, and narrow rows fill it.
	down bool
	// tails says that rows may end inside a vector.
	tails       bool
	reducesRows bool
}

func formOf(spec Spec, lanes int) form {
	f := form{lanes: lanes, tails: spec.Unit%lanes != 0, reducesRows: spec.has(kernel.ReduceRows)}
	f.down = spec.Rows >= maxUnrolled && (spec.Cols < ways*lanes || !f.reducesRows && spec.Cols <= WidestDown)
	return f
}

// takes reports whether the routine can compute rows of a width.
func (f form) takes(cols int) bool {
	return (f.tails || cols&(f.lanes-1) == 0) && (!f.down || !f.reducesRows || cols < ways*f.lanes)
}

// generator writes a routine.
type generator struct {
	form
	out       asm.Assembler
	traits    asm.Traits
	code      []Instr
	constants []uint32
	// totals is the first slot of each instruction that gathers a result. Spills come after them all.
	totals            []int
	firstSpill, slots int
	// nodes is memory for one block after the other.
	nodes []node
}

func generate(out asm.Assembler, code []Instr, f form) (machineCode []byte, constants []uint32, slots int) {
	g := &generator{form: f, out: out, traits: out.Traits(), code: code, totals: make([]int, len(code)), firstSpill: asm.FirstSlot}
	for i, in := range code {
		if in.Op == kernel.ReduceRows || in.Op == kernel.Check {
			g.totals[i] = g.firstSpill
			g.firstSpill += ways
		}
	}
	unrolled := g.unrolled()
	out.Begin(f.tails)
	g.forEach(kernel.Check, unrolling{count: 1}, (*block).startCheck)
	out.Zero(asm.Row)
	if f.down && unrolled > 1 {
		out.While(asm.Row, unrolled, unrolled, func() { g.rows(unrolled, 1) })
	}
	if f.down {
		unrolled = 1
	}
	out.While(asm.Row, 1, 1, func() { g.rows(1, unrolled) })
	g.forEach(kernel.Check, unrolling{count: 1}, (*block).finishCheck)
	return out.End(), asm.Constants(g.constants), g.slots
}

// unrolled returns the most vectors whose values nearly fit the registers.
func (g *generator) unrolled() int {
	count := maxUnrolled
	for ; count > 1; count /= 2 {
		b := g.newBlock(unrolling{count: count, down: g.down})
		b.compute()
		g.nodes = b.nodes
		if pressure(b.nodes) <= g.traits.Registers*5/4 {
			break
		}
	}
	return count
}

// rows writes the code for so many rows, of which a block takes so many vectors.
func (g *generator) rows(count, across int) {
	lanes, rows := g.traits.Lanes, unrolling{count: count, down: true}
	turn, totals := across, count
	if g.reducesRows && !g.down {
		turn, totals = ways, ways
	}
	g.forEach(kernel.ReduceRows, rows, func(b *block, i int) { b.startRows(i, totals) })
	g.out.Zero(asm.Column)
	if turn > 1 {
		g.out.While(asm.Column, turn*lanes, turn*lanes, func() {
			for first := 0; first < turn; first += across {
				g.block(unrolling{count: across, first: first}, (*block).compute)
			}
		})
		g.forEach(kernel.ReduceRows, rows, (*block).joinWays)
	}
	g.out.While(asm.Column, lanes, lanes, func() { g.block(rows, (*block).compute) })
	if g.tails {
		g.out.While(asm.Column, 1, lanes, func() { g.block(unrolling{count: count, down: true, tail: true}, (*block).compute) })
	}
	g.forEach(kernel.ReduceRows, rows, (*block).finishRows)
}

func (g *generator) newBlock(u unrolling) *block {
	return &block{generator: g, unrolling: u, pointed: none, nodes: g.nodes[:0]}
}

func (g *generator) block(u unrolling, build func(*block)) {
	b := g.newBlock(u)
	build(b)
	g.nodes = b.nodes
	g.slots = max(g.slots, emit(g.out, b.nodes, g.firstSpill))
}

// forEach writes a block for each instruction of a kind.
func (g *generator) forEach(op kernel.Op, u unrolling, build func(b *block, i int)) {
	for i, in := range g.code {
		if in.Op == op {
			g.block(u, func(b *block) { build(b, i) })
		}
	}
}

func (b *block) maths() formula.Maths[bundle] { return formula.Maths[bundle]{Vectors: b} }

func (b *block) apply(fn pointwise.Fn, x, y bundle) bundle {
	result, _ := b.maths().Of(fn, x, y) // the static routines would not have been made without it
	return result
}

// compute adds the loop's instructions.
func (b *block) compute() {
	values := make([]bundle, len(b.code))
	for i, in := range b.code {
		x := values[in.X]
		switch in.Op {
		case kernel.Load:
			values[i] = b.load(in)
		case kernel.Constant:
			values[i] = b.Bits(math.Float32bits(in.Value))
		case kernel.Uniform:
			values[i] = b.uniform(in)
		case kernel.Map:
			values[i] = b.apply(in.Fn, x, values[in.Y])
		case kernel.Round:
			if b.roundsNatively(in) {
				values[i] = b.round(in.Type, x)
			} else {
				values[i] = b.Apply(formula.And, b.maths().BiasBF16(x), b.Bits(0xffff0000))
			}
		case kernel.Store:
			if b.roundsNatively(in) {
				b.write(in, x, b.out.Store)
			} else {
				b.write(in, b.maths().BiasBF16(x), b.out.StoreUpper)
			}
		case kernel.ReduceRows:
			b.addToRows(i, x)
		case kernel.ReduceColumns:
			b.addToColumns(in, x)
		case kernel.Check:
			b.check(i, x)
		}
	}
}

func (b *block) roundsNatively(in Instr) bool {
	return in.Type != mem.BF16 || in.Flushed && b.traits.RoundsBF16
}

func (b *block) uniform(in Instr) bundle {
	word := func(number int32) bundle {
		return b.load(Instr{Operand: in.Operand + 1, Offset: 4 * number, Single: true, Steady: true})
	}
	return b.maths().Uniform(b.Apply(formula.AddInt, b.positions(in.Operand), word(0)), word(1), word(2))
}
