package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const rowSignature = "func(dst, x []float32, width int)"

func (v *isa) reductions() {
	v.routine("RowSum", "rowSum", rowSignature)
	v.reduceRows(0, v.add)
	v.routine("RowMax", "rowMax", rowSignature)
	v.reduceRows(math.Inf(-1), v.max)
	v.spread()
	v.finite()
	v.largest()
}

func (v *isa) reduceRows(identity float64, combine func(x, y Op) Op) {
	dst, x, width := base("dst"), base("x"), param("width")
	row := v.span(clone(width))
	repeat(length("dst"), func() {
		total := row.fold(x, number(identity), combine)
		VMOVSS(v.acrossLanes(total, combine).AsX(), Mem{Base: dst})
		ADDQ(I8(4), dst)
		LEAQ(Mem{Base: x, Index: width, Scale: 4}, x)
	})
	done()
}

// fold combines the vectors at x into one. Four totals take turns, so that none waits for the last.
func (s span) fold(x reg.Register, identity Op, combine func(x, y Op) Op) Op {
	const ways = 4
	var totals [ways]Op
	for i := range totals {
		totals[i] = s.copy(identity)
	}
	index, limit := GP64(), clone(s.whole)
	top, rest := newLabel("four"), newLabel("rest")
	XORQ(index, index)
	ANDQ(I8(-ways*s.lanes), limit)
	JZ(LabelRef(rest))
	Label(top)
	for i, total := range totals {
		VMOVUPS(combine(s.copy(Mem{Base: x, Index: index, Scale: 4, Disp: 4 * i * s.lanes}), total), total)
	}
	ADDQ(I8(ways*s.lanes), index)
	CMPQ(index, limit)
	JB(LabelRef(top))
	VMOVUPS(combine(combine(totals[0], totals[1]), combine(totals[2], totals[3])), totals[0])
	Label(rest)
	s.eachFrom(index, func(c cursor) {
		next := c.load(x)
		if c.tail {
			next = s.choose(c.mask, next, identity)
		}
		VMOVUPS(combine(next, totals[0]), totals[0])
	})
	return totals[0]
}

// largest compares the bits without the sign, among which a NaN's are the highest.
func (v *isa) largest() {
	v.routine("Largest", "largest", "func(x []float32) float32")
	higher := func(x, y Op) Op { return v.op2(VPMAXUD, v.abs(x), y) }
	total := v.span(length("x")).fold(base("x"), bits(0), higher)
	Store(v.acrossLanes(total, higher).AsX(), ReturnIndex(0))
	done()
}

// acrossLanes leaves the combination of all lanes in each.
func (v *isa) acrossLanes(x Op, combine func(x, y Op) Op) reg.VecVirtual {
	for distance := v.lanes / 2; distance > 0; distance /= 2 {
		other := v.vec()
		switch {
		case distance == 8:
			VSHUFF32X4(U8(0x4e), x, x, other)
		case distance == 4 && v.wide():
			VSHUFF32X4(U8(0xb1), x, x, other)
		case distance == 4:
			VPERM2F128(U8(1), x, x, other)
		case distance == 2:
			VPERMILPS(U8(0x4e), x, other)
		default:
			VPERMILPS(U8(0xb1), x, other)
		}
		x = combine(x, other)
	}
	return x.(reg.VecVirtual)
}

func (v *isa) spread() {
	v.routine("Spread", "spread", rowSignature)
	dst, x, width := base("dst"), base("x"), param("width")
	row := v.span(clone(width))
	repeat(length("x"), func() {
		value := v.broadcast(Mem{Base: x})
		row.each(func(c cursor) { c.store(dst, value) })
		ADDQ(I8(4), x)
		LEAQ(Mem{Base: dst, Index: width, Scale: 4}, dst)
	})
	done()
}

// finite gathers the bits of x-x, which has none set unless x is Inf or NaN.
func (v *isa) finite() {
	v.routine("Finite", "finite", "func(x []float32) bool")
	x, seen := base("x"), v.zero()
	v.span(length("x")).each(func(c cursor) {
		next := c.load(x)
		VORPS(v.sub(next, next), seen, seen)
	})
	word, result := GP32(), GP8()
	VMOVD(v.acrossLanes(seen, v.or).AsX(), word)
	TESTL(word, word)
	SETEQ(result)
	Store(result, ReturnIndex(0))
	done()
}
