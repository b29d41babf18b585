package loop

import (
	"math"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/formula"
)

// The generated reductions keep their totals in slots, and combine them in the interpreter's order.

func (b *block) identity(i int) uint32 { return math.Float32bits(Identity(b.code[i].Fn)[0]) }

func (b *block) combiner(i int) func(x, y bundle) bundle {
	return func(x, y bundle) bundle { return b.apply(b.code[i].Fn, x, y) }
}

func (b *block) startRows(i, totals int) { b.keep(b.totals[i], totals, b.Bits(b.identity(i))) }

func (b *block) addToRows(i int, x bundle) {
	first := b.totals[i] + b.first
	b.keep(first, b.count, b.combiner(i)(b.inside(x, b.identity(i)), b.recall(first, b.count)))
}

func (b *block) joinWays(i int) {
	combine, totals := b.combiner(i), b.recall(b.totals[i], ways)
	b.keep(b.totals[i], 1, combine(combine(shared(totals[0]), shared(totals[1])), combine(shared(totals[2]), shared(totals[3]))))
}

func (b *block) finishRows(i int) {
	results := b.acrossLanes(b.recall(b.totals[i], b.count), b.combiner(i))
	b.write(Instr{Operand: b.code[i].Operand, Offset: b.code[i].Offset, Single: true}, results, b.out.Store)
}

func (b *block) addToColumns(in Instr, x bundle) {
	in.Steady = true
	totals := b.load(in)
	if b.down {
		for _, row := range x[:b.count] {
			totals = b.apply(in.Fn, totals, shared(row))
		}
	} else {
		totals = b.apply(in.Fn, totals, x)
	}
	b.write(in, totals, b.out.Store)
}

// A check keeps the highest bits that it has seen, without the sign. Those are a NaN's if there was
// one. With the digits inverted, they are an Inf's if there was one.
const sizeBits, digitBits = 0x7fffffff, 0x007fffff

func (b *block) startCheck(i int) { b.keep(b.totals[i], 2, b.Bits(0)) }

func (b *block) check(i int, x bundle) {
	sizes := b.Apply(formula.And, b.inside(x, 0), b.Bits(sizeBits))
	for slot, seen := range []bundle{sizes, b.Apply(formula.Xor, sizes, b.Bits(digitBits))} {
		highest := b.recall(b.totals[i]+slot, 1)
		for _, vector := range seen[:b.count] {
			highest = b.Apply(formula.MaxUint, highest, shared(vector))
		}
		b.keep(b.totals[i]+slot, 1, highest)
	}
}

func (b *block) finishCheck(i int) {
	or := func(x, y bundle) bundle { return b.Apply(formula.Or, x, y) }
	isInf := formula.Condition[bundle]{X: b.Apply(formula.Xor, b.recall(b.totals[i]+1, 1), b.Bits(digitBits)), Y: b.maths().Number(math.Inf(1))}
	inf := b.Choose(isInf, b.Bits(kernel.SawInf), b.Bits(0))
	nan := b.Choose(b.maths().IsNaN(b.recall(b.totals[i], 1)), b.Bits(kernel.SawNaN), b.Bits(0))
	word := Instr{Operand: b.code[i].Operand, Offset: b.code[i].Offset, Single: true}
	b.write(word, or(b.acrossLanes(or(inf, nan), or), b.load(word)), b.out.Store)
}
