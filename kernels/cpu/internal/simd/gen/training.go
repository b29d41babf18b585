package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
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

func (v *isa) adam() {
	v.routine("Adam", "adam", "func(w, grad, m, v []float32, c *[13]float32)")
	weights, grads, means, squares, coefficients := base("w"), base("grad"), base("m"), base("v"), param("c")
	k := func(i int) Op { return v.broadcast(Mem{Base: coefficients, Disp: 4 * i}) }
	v.span(length("w")).each(func(c cursor) {
		w, m, s := v.adamStep(c.load(weights), c.load(grads), c.load(means), c.load(squares), k)
		c.store(weights, w)
		c.store(means, m)
		c.store(squares, s)
		c.store(grads, v.zero())
	})
	done()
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
