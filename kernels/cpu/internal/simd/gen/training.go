package main

import (
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func mode() {
	TEXT("swapMXCSR", NOSPLIT, "func(mode uint32) uint32")
	Doc("swapMXCSR sets the thread's floating-point mode and returns the one it had.")
	word, old := AllocLocal(8), GP32()
	STMXCSR(word)
	MOVL(word, old)
	MOVL(Load(Param("mode"), GP32()), word)
	LDMXCSR(word)
	Store(old, ReturnIndex(0))
	RET()
}

func vendor() {
	TEXT("vendor", NOSPLIT, "func() uint32")
	Doc("vendor returns the first four letters of the name of the processor's maker.")
	XORL(reg.EAX, reg.EAX)
	XORL(reg.ECX, reg.ECX)
	CPUID()
	Store(reg.EBX, ReturnIndex(0))
	RET()
}

func (v *isa) uniform() {
	v.routine("Uniform", "uniform", "func(dst []float32, first, key0, key1 uint32)")
	word := func(name string) Op {
		x := XMM()
		VMOVD(Load(Param(name), GP32()), x)
		return v.op1(VPBROADCASTD, x)
	}
	dst, key0, key1 := base("dst"), word("key0"), word("key1")
	index := v.addInt(word("first"), laneNumbers())
	v.span(length("dst")).each(func(c cursor) {
		h := v.xor(index, key0)
		h = v.op2(VPMULLD, v.xor(h, v.right(h, 16)), bits(0x85ebca6b))
		h = v.op2(VPMULLD, v.xor(v.xor(h, v.right(h, 13)), key1), bits(0xc2b2ae35))
		h = v.op2(VPMULLD, v.xor(h, v.right(h, 16)), bits(0x9e3779b1))
		c.store(dst, v.mul(v.op1(VCVTDQ2PS, v.right(h, 8)), number(0x1p-24)))
		VPADDD(bits(uint32(v.lanes)), index, index)
	})
	done()
}

func (v *isa) chainLoop(c *chain) {
	addresses, n, index := param("addresses"), param("n"), GP64()
	fetch := func(address int) Mem {
		p := GP64()
		MOVQ(Mem{Base: addresses, Disp: 8 * address}, p)
		return Mem{Base: p}
	}
	broadcast := func(address int) Op { return v.broadcast(fetch(address)) }
	if v.wide() { // there are registers enough for all the numbers
		numbers := map[int]Op{}
		for address, t := range slices.DeleteFunc(slices.Clone(c.terms), func(t term) bool { return t.args != nil }) {
			if t.what == "Number" {
				numbers[address] = broadcast(address)
			}
		}
		broadcast = func(address int) Op { return numbers[address] }
	}
	top := newLabel("vector")
	XORQ(index, index)
	Label(top)
	v.chain(c, access{
		load: func(address int) Op {
			at := fetch(address).Idx(index, 4)
			// A turn of the loop is too long for the processor to look far enough ahead.
			PREFETCHT0(at.Offset(1024))
			return v.copy(at)
		},
		broadcast: broadcast,
		store:     func(address int, x Op) { VMOVUPS(x, fetch(address).Idx(index, 4)) },
	})
	ADDQ(I8(v.lanes), index)
	CMPQ(index, n)
	JB(LabelRef(top))
	done()
}
