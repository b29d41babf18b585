package loop

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/asm"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/formula"
)

// maxUnrolled is the most vectors that a block computes side by side. One alone would mostly wait for
// its own last result.
const maxUnrolled = 4

// bundle is a value of a block: the node of each of its vectors. Vectors that are equal share one.
type bundle [maxUnrolled]int32

// node is one machine instruction or a few, before it has registers.
type node struct {
	args  [4]int32
	arity int
	// gives says that it has a result.
	gives bool
	emit  func(dst asm.Reg, args [4]asm.Reg)
}

// block is code without a jump. Nothing stays in a register from one block to the next. It implements
// formula.Vectors.
type block struct {
	*generator
	unrolling
	nodes []node
	// pointed is the operand whose present row the address is in, or none.
	pointed int
}

const none = -1

// unrolling is the vectors of a block: so many in a column if they go down, and else in a row.
type unrolling struct {
	count      int
	down, tail bool
	// first is the number of the first among those that share a turn of the loop.
	first int
}

func (b *block) add(gives bool, emit func(asm.Reg, [4]asm.Reg), args ...int32) int32 {
	n := node{arity: len(args), gives: gives, emit: emit}
	copy(n.args[:], args)
	b.nodes = append(b.nodes, n)
	return int32(len(b.nodes) - 1)
}

func shared(id int32) bundle { return bundle{id, id, id, id} }

// each adds a node for each vector, but only one for those whose arguments are the same.
func (b *block) each(emit func(asm.Reg, [4]asm.Reg), args ...bundle) (result bundle) {
	var last [4]int32
	for u := range maxUnrolled {
		var ids [4]int32
		for i, arg := range args {
			ids[i] = arg[u]
		}
		if u > 0 && (ids == last || u >= b.count) {
			result[u] = result[u-1]
			continue
		}
		result[u], last = b.add(true, emit, ids[:len(args)]...), ids
	}
	return result
}

func (b *block) Scales() bool { return b.traits.Scales }

func (b *block) Bits(x uint32) bundle {
	index := slices.Index(b.constants, x)
	if index < 0 {
		index, b.constants = len(b.constants), append(b.constants, x)
	}
	return b.each(func(dst asm.Reg, _ [4]asm.Reg) { b.out.Constant(dst, index) })
}

func (b *block) Apply(op formula.Op, args ...bundle) bundle {
	return b.each(func(dst asm.Reg, r [4]asm.Reg) { b.out.Apply(op, dst, [3]asm.Reg(r[:])) }, args...)
}

func (b *block) Shift(op formula.Op, x bundle, n uint8) bundle {
	return b.each(func(dst asm.Reg, r [4]asm.Reg) { b.out.Shift(op, dst, r[0], n) }, x)
}

func (b *block) Choose(c formula.Condition[bundle], yes, no bundle) bundle {
	return b.each(func(dst asm.Reg, r [4]asm.Reg) {
		b.out.Choose(dst, formula.Condition[asm.Reg]{X: r[0], Relation: c.Relation, Y: r[1]}, r[2], r[3])
	}, c.X, c.Y, yes, no)
}

func (b *block) round(t mem.Type, x bundle) bundle {
	return b.each(func(dst asm.Reg, r [4]asm.Reg) { b.out.Round(t, dst, r[0]) }, x)
}

// inside puts a number in the lanes that lie past the last column.
func (b *block) inside(x bundle, number uint32) bundle {
	if !b.tail {
		return x
	}
	return b.each(func(dst asm.Reg, r [4]asm.Reg) { b.out.Inside(dst, r[0], r[1]) }, x, b.Bits(number))
}

// acrossLanes leaves the combination of all lanes in each.
func (b *block) acrossLanes(x bundle, combine func(x, y bundle) bundle) bundle {
	for distance := b.traits.Lanes / 2; distance > 0; distance /= 2 {
		x = combine(x, b.each(func(dst asm.Reg, r [4]asm.Reg) { b.out.Swap(dst, r[0], distance) }, x))
	}
	return x
}

// recall reads so many slots, one for each vector.
func (b *block) recall(first, count int) (x bundle) {
	for u := range x {
		if u < count {
			x[u] = b.add(true, func(dst asm.Reg, _ [4]asm.Reg) { b.out.Reload(dst, first+u) })
		} else {
			x[u] = x[u-1]
		}
	}
	return x
}

func (b *block) keep(first, count int, x bundle) {
	for u := range count {
		b.add(false, func(_ asm.Reg, r [4]asm.Reg) { b.out.Spill(r[0], first+u) }, x[u])
	}
}

// visit calls f with the place of each vector that an instruction reads or writes, and returns what it
// gives. It moves the address on the way. Vectors that have one place get one call.
func (b *block) visit(in Instr, f func(u int, at asm.Access) int32) (x bundle) {
	if b.pointed != in.Operand {
		b.add(false, func(asm.Reg, [4]asm.Reg) { b.out.Point(in.Operand) })
		b.pointed = in.Operand
	}
	for u := range x {
		if u > 0 && (u >= b.count || b.down && in.Steady || !b.down && in.Single) {
			x[u] = x[u-1]
			continue
		}
		at := asm.Access{Type: in.Type, Offset: in.Offset, Tail: b.tail && !in.Single, Single: in.Single}
		switch {
		case b.down && u > 0:
			b.add(false, func(asm.Reg, [4]asm.Reg) { b.out.Down() })
			b.pointed = none
		case !b.down && !in.Single:
			at.Offset += int32((b.first + u) * b.traits.Lanes * in.Type.Size())
		}
		if in.Ahead != 0 && (b.down || (at.Offset-in.Offset)%mem.Alignment == 0) {
			ahead := at
			ahead.Offset += in.Ahead
			b.add(false, func(asm.Reg, [4]asm.Reg) { b.out.Prefetch(ahead) })
		}
		x[u] = f(u, at)
	}
	return x
}

func (b *block) load(in Instr) bundle {
	return b.visit(in, func(_ int, at asm.Access) int32 {
		return b.add(true, func(dst asm.Reg, _ [4]asm.Reg) { b.out.Load(dst, at) })
	})
}

func (b *block) write(in Instr, x bundle, store func(asm.Reg, asm.Access)) {
	b.visit(in, func(u int, at asm.Access) int32 {
		return b.add(false, func(_ asm.Reg, r [4]asm.Reg) { store(r[0], at) }, x[u])
	})
}

// positions counts the elements of an operand that has no address.
func (b *block) positions(operand int) bundle {
	return b.visit(Instr{Operand: operand}, func(_ int, at asm.Access) int32 {
		return b.add(true, func(dst asm.Reg, _ [4]asm.Reg) { b.out.Position(dst, at.Offset/4) })
	})
}
