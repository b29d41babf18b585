package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Both 8-bit formats become a binary16 first. E5M2 is its upper byte. E4M3, shifted left by 7 with its
// sign extended, is 1/256 of its value once the highest bit of the exponent is cleared. That bit must
// be set for a NaN instead, and a NaN is just what carries into it when 1 is added to the last digit.
const lastDigits, highestExponents, e4m3Factor = 0x00800080, 0x40004000, 256

// smallE4M3 returns a load that leaves out the factor.
func smallE4M3(lastDigits, highestExponents Op) func(cursor, reg.Register) Op {
	return func(c cursor, p reg.Register) Op {
		shifted, carried := c.bytesAsWords(p, 7), c.halfVec()
		VPADDW(lastDigits, shifted, carried)
		if c.wide() {
			const xorWithAnd = 0x78
			VPTERNLOGD(U8(xorWithAnd), highestExponents, carried, shifted)
		} else {
			VPAND(highestExponents, carried, carried)
			VPXOR(carried, shifted, shifted)
		}
		return c.op1(VCVTPH2PS, shifted)
	}
}

func (v *isa) inHalfVec(constant Op) Op {
	out := v.halfVec()
	VMOVUPS(constant, out)
	return out
}

var (
	e4m3 = element{name: "E4M3", size: 1, load: func(c cursor, p reg.Register) Op {
		return c.mul(smallE4M3(bits(lastDigits), bits(highestExponents))(c, p), number(e4m3Factor))
	}, store: func(c cursor, p reg.Register, x Op) { c.store8(p, c.ToE4M3(x)) }}

	e5m2 = element{name: "E5M2", size: 1, load: func(c cursor, p reg.Register) Op {
		return c.op1(VCVTPH2PS, c.bytesAsWords(p, 8))
	}, store: func(c cursor, p reg.Register, x Op) { c.store8(p, c.ToE5M2(x)) }}
)

// bytesAsWords extends the sign of each byte, and shifts it left. Lanes past the end are zero.
func (c cursor) bytesAsWords(p reg.Register, shift uint8) reg.VecVirtual {
	out := c.halfVec()
	VPMOVSXBW(c.load8(p), out)
	VPSLLW(U8(shift), out, out)
	return out
}

func (c cursor) load8(p reg.Register) Op {
	if !c.tail {
		return c.at(p, 1)
	}
	out := XMM()
	if c.wide() {
		VMOVDQU8_Z(c.at(p, 1), c.mask, out)
		return out
	}
	return c.shiftedIn(p, 1, VPINSRB)
}

// store8 writes the lowest byte of each lane, whose others must be zero.
func (c cursor) store8(p reg.Register, x Op) {
	bytes := XMM()
	if c.wide() {
		VPMOVDB(x, bytes)
	} else {
		words := c.lowHalves(x)
		VPACKUSWB(words, words, bytes)
	}
	switch {
	case c.wide() && c.tail:
		VMOVDQU8(bytes, c.mask, c.at(p, 1))
	case c.wide():
		VMOVUPS(bytes, c.at(p, 1))
	case !c.tail:
		VMOVQ(bytes, c.at(p, 1))
	default:
		repeat(clone(c.rest), func() {
			VPEXTRB(U8(0), bytes, c.at(p, 1))
			VPSRLDQ(U8(1), bytes, bytes)
			INCQ(c.index)
		})
	}
}

// fp8 writes the routines of those formats.
func (v *isa) fp8() {
	for _, e := range []element{e4m3, e5m2} {
		v.convert("Widen[mem."+e.name+"]", "widen"+e.name, e, f32)
		v.convert("Narrow[mem."+e.name+"]", "narrow"+e.name, f32, e)
		v.stream(e, f32)
		pack := "pack" + e.name + "AsF32" + v.name
		v.pack(pack, e, e.load)
		for _, round := range []element{f32, bf16, f16} {
			v.set("Gemm[mem.%s].Along[mem.%s], s.Gemm[mem.%[1]s].Across[mem.%[2]s] = %s, %[3]s", round.name, e.name, pack)
		}
		for _, round := range []element{bf16, f16} {
			v.set("Streams[mem.%s][mem.%s] = s.%s", round.name, e.name, streamField(e, f32))
		}
	}
}

func (v *neon) fp8() {
	const shiftLeftLong, toSingle = 0x0f08a400, 0x0e217800
	lowestBytes := func(x Op) Op { return v.op("xtn", 0x0e212800, v.op("xtn", 0x0e612800, x)) }
	for _, t := range []stored{
		{name: e4m3.name, size: 1, widen: func(x Op) Op {
			shifted := v.op("sshll", shiftLeftLong|7<<16, x)
			// What one half of a word carries into the other changes no bit that counts.
			carried := v.and(v.addInt(shifted, bits(lastDigits)), bits(highestExponents))
			return v.mul(v.op("fcvtl", toSingle, v.xor(shifted, carried)), number(e4m3Factor))
		}, narrow: func(x Op) Op { return lowestBytes(v.ToE4M3(x)) }},
		{name: e5m2.name, size: 1, widen: func(x Op) Op {
			return v.op("fcvtl", toSingle, v.op("shll", 0x2e213800, x))
		}, narrow: func(x Op) Op { return lowestBytes(v.ToE5M2(x)) }},
	} {
		loops := v.operandLoops(t.name+"AsF32", t.size, func(h int) Op { return v.load(t, "R1", h) })
		v.set("s.Widen[mem.%s] = groupLoop(pack%[1]sAsF32NEON).convert(4, 1)", t.name)
		v.set("s.Narrow[mem.%s] = groupLoop(%s).convert(1, 4)", t.name, v.loop("narrow"+t.name, 32, 0, 0, func(h int) { v.store(t, "R0", h, v.load(single, "R1", h)) }))
		for _, round := range []element{f32, bf16, f16} {
			v.set("neonOperand(s, mem.%s, mem.%s, %s)", round.name, t.name, loops)
		}
	}
}
