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
	// skip is added to the index.
	skip int
}

// each generates body twice: for the whole vectors and for the tail.
func (s span) each(body func(cursor)) {
	index := GP64()
	XORQ(index, index)
	s.eachFrom(index, body)
}

// eachLine is each, unrolled over a cache line of elements of a size. It calls start before each line.
func (s span) eachLine(size int, start, body func(cursor)) {
	index, top, rest, perLine := GP64(), newLabel("line"), newLabel("rest"), 64/size
	MOVQ(I32(perLine), index) // the end of the line, which is what must be compared
	CMPQ(index, s.whole)
	JA(LabelRef(rest))
	Label(top)
	start(cursor{span: s, index: index, skip: -perLine})
	for skip := -perLine; skip < 0; skip += s.lanes {
		body(cursor{span: s, index: index, skip: skip})
	}
	ADDQ(I8(perLine), index)
	CMPQ(index, s.whole)
	JBE(LabelRef(top))
	Label(rest)
	SUBQ(I8(perLine), index)
	s.eachFrom(index, body)
}

func (s span) eachFrom(index reg.Register, body func(cursor)) {
	top, tail, end := newLabel("vector"), newLabel("tail"), newLabel("end")
	CMPQ(index, s.whole)
	JAE(LabelRef(tail))
	Label(top)
	body(cursor{span: s, index: index})
	ADDQ(I8(s.lanes), index)
	CMPQ(index, s.whole)
	JB(LabelRef(top))
	Label(tail)
	TESTQ(s.rest, s.rest)
	JZ(LabelRef(end))
	body(cursor{span: s, index: index, tail: true})
	Label(end)
}

func (c cursor) at(p reg.Register, size uint8) Mem {
	return Mem{Base: p, Index: c.index, Scale: size, Disp: c.skip * int(size)}
}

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
	return c.shiftedIn(p, 2, VPINSRW)
}

// shiftedIn reads a tail of narrow elements, for which AVX2 has no masks. The last one comes first.
func (c cursor) shiftedIn(p reg.Register, size uint8, insert func(index, from, others, out Op)) Op {
	out, left, from := XMM(), clone(c.rest), GP64()
	LEAQ(c.at(p, size), from)
	VMOVUPS(bits(0), out)
	repeat(left, func() {
		VPSLLDQ(U8(size), out, out)
		insert(U8(0), Mem{Base: from, Index: left, Scale: size, Disp: -int(size)}, out, out)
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
