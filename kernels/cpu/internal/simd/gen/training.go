package main

import (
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
		c.store(dst, v.Uniform(index, key0, key1))
		VPADDD(bits(uint32(v.lanes)), index, index)
	})
	done()
}
