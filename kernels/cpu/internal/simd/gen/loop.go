package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

var labels int

func newLabel(name string) string {
	labels++
	return fmt.Sprintf("%s%d", name, labels)
}

func param(name string) reg.Register   { return Load(Param(name), GP64()) }
func base(slice string) reg.Register   { return Load(Param(slice).Base(), GP64()) }
func length(slice string) reg.Register { return Load(Param(slice).Len(), GP64()) }

func clone(r reg.Register) reg.GPVirtual {
	out := GP64()
	MOVQ(r, out)
	return out
}

// repeat runs body count times, at least once, and uses count up.
func repeat(count reg.Register, body func()) {
	top := newLabel("repeat")
	Label(top)
	body()
	DECQ(count)
	JNZ(LabelRef(top))
}

// span is a run of elements: whole vectors, then a tail under a mask.
type span struct {
	*isa
	whole, rest reg.Register
	mask        Op
}

func (v *isa) span(n reg.Register) span {
	s := span{isa: v, whole: n, rest: clone(n)}
	ANDQ(I8(v.lanes-1), s.rest)
	SUBQ(s.rest, s.whole)
	if v.wide() {
		ones := GP64()
		MOVQ(I32(-1), ones)
		BZHIQ(s.rest, ones, ones)
		s.mask = K()
		KMOVW(ones.As32(), s.mask)
		return s
	}
	count := YMM()
	VMOVQ(s.rest, count.AsX())
	VPBROADCASTD(count.AsX(), count)
	s.mask = YMM()
	VPCMPGTD(laneNumbers(), count, s.mask)
	return s
}

func laneNumbers() Mem { return table("lanes", 16, func(i int) uint32 { return uint32(i) }) }

// cursor is one vector of a span.
type cursor struct {
	span
	index reg.Register
	tail  bool
}

// each generates body twice: for the whole vectors and for the tail.
func (s span) each(body func(cursor)) {
	index := GP64()
	XORQ(index, index)
	s.eachFrom(index, body)
}

func (s span) eachFrom(index reg.Register, body func(cursor)) {
	top, tail, end := newLabel("vector"), newLabel("tail"), newLabel("end")
	CMPQ(index, s.whole)
	JAE(LabelRef(tail))
	Label(top)
	body(cursor{s, index, false})
	ADDQ(I8(s.lanes), index)
	CMPQ(index, s.whole)
	JB(LabelRef(top))
	Label(tail)
	TESTQ(s.rest, s.rest)
	JZ(LabelRef(end))
	body(cursor{s, index, true})
	Label(end)
}

func (c cursor) at(p reg.Register, size uint8) Mem { return Mem{Base: p, Index: c.index, Scale: size} }

// load reads 32-bit elements. Lanes past the end are zero.
func (c cursor) load(p reg.Register) Op {
	out := c.vec()
	switch {
	case !c.tail:
		VMOVUPS(c.at(p, 4), out)
	case c.wide():
		VMOVUPS_Z(c.at(p, 4), c.mask, out)
	default:
		VMASKMOVPS(c.at(p, 4), c.mask, out)
	}
	return out
}

func (c cursor) store(p reg.Register, x Op) {
	switch {
	case !c.tail:
		VMOVUPS(x, c.at(p, 4))
	case c.wide():
		VMOVUPS(x, c.mask, c.at(p, 4))
	default:
		VMASKMOVPS(x, c.mask, c.at(p, 4))
	}
}

// load16 returns an operand that holds 16-bit elements. Lanes past the end are zero.
func (c cursor) load16(p reg.Register) Op {
	if !c.tail {
		return c.at(p, 2)
	}
	out := c.halfVec()
	if c.wide() {
		VMOVDQU16_Z(c.at(p, 2), c.mask, out)
		return out
	}
	// AVX2 has no 16-bit masks: shift the elements in, the last one first.
	left, from := clone(c.rest), GP64()
	LEAQ(c.at(p, 2), from)
	VMOVUPS(bits(0), out)
	repeat(left, func() {
		VPSLLDQ(U8(2), out, out)
		VPINSRW(U8(0), Mem{Base: from, Index: left, Scale: 2, Disp: -2}, out, out)
	})
	return out
}

func (c cursor) store16(p reg.Register, x Op) {
	switch {
	case !c.tail:
		VMOVUPS(x, c.at(p, 2))
	case c.wide():
		VMOVDQU16(x, c.mask, c.at(p, 2))
	default:
		repeat(clone(c.rest), func() {
			VPEXTRW(U8(0), x, c.at(p, 2))
			VPSRLDQ(U8(2), x, x)
			INCQ(c.index)
		})
	}
}
