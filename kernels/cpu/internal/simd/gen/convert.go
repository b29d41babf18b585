package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// element is a stored type: how to read it as fp32, write it, and round to it.
type element struct {
	name  string
	size  int
	load  func(c cursor, p reg.Register) Op
	store func(c cursor, p reg.Register, x Op)
	round func(v *isa, x Op) Op
}

var (
	f32 = element{"F32", 4, cursor.load, cursor.store, func(_ *isa, x Op) Op { return x }}

	bf16 = element{
		"BF16", 2,
		func(c cursor, p reg.Register) Op { return c.left(c.op1(VPMOVZXWD, c.load16(p)), 16) },
		func(c cursor, p reg.Register, x Op) { c.store16(p, c.lowHalves(c.right(c.BiasBF16(x), 16))) },
		func(v *isa, x Op) Op { return v.and(v.BiasBF16(x), bits(0xffff0000)) },
	}

	f16 = element{
		"F16", 2,
		func(c cursor, p reg.Register) Op { return c.op1(VCVTPH2PS, c.load16(p)) },
		func(c cursor, p reg.Register, x Op) { c.store16(p, c.toF16(x)) },
		func(v *isa, x Op) Op { return v.op1(VCVTPH2PS, v.toF16(x)) },
	}

	f64 = element{name: "F64", size: 8, load: cursor.load64, store: cursor.store64}
)

func (v *isa) lowHalves(x Op) Op {
	out := v.halfVec()
	if v.wide() {
		VPMOVDW(x, out)
		return out
	}
	VEXTRACTI128(U8(1), x, out)
	VPACKUSDW(out, x.(reg.VecVirtual).AsX(), out)
	return out
}

func (v *isa) toF16(x Op) Op {
	out := v.halfVec()
	VCVTPS2PH(U8(0), x, out)
	return out
}

// doubles calls f with the address and, in a tail, the mask of each half of a vector of float64.
func (c cursor) doubles(p reg.Register, f func(half int, at Mem, mask Op)) {
	for half := range 2 {
		var mask Op
		if c.tail && c.wide() {
			mask = K()
			KSHIFTRW(U8(8*half), c.mask, mask)
		} else if c.tail {
			part := YMM()
			VEXTRACTI128(U8(half), c.mask, part.AsX())
			VPMOVSXDQ(part.AsX(), part)
			mask = part
		}
		f(half, c.at(p, 8).Offset(half*c.lanes*4), mask)
	}
}

func (c cursor) load64(p reg.Register) Op {
	out := c.zero()
	c.doubles(p, func(half int, at Mem, mask Op) {
		x, narrow := c.vec(), c.halfVec()
		switch {
		case mask == nil:
			VMOVUPD(at, x)
		case c.wide():
			VMOVUPD_Z(at, mask, x)
		default:
			VMASKMOVPD(at, mask, x)
		}
		if c.wide() {
			VCVTPD2PS(x, narrow)
			VINSERTF32X8(U8(half), narrow, out, out)
		} else {
			VCVTPD2PSY(x, narrow)
			VINSERTF128(U8(half), narrow, out, out)
		}
	})
	return out
}

func (c cursor) store64(p reg.Register, x Op) {
	c.doubles(p, func(half int, at Mem, mask Op) {
		part := c.halfVec()
		if c.wide() {
			VEXTRACTF32X8(U8(half), x, part)
		} else {
			VEXTRACTF128(U8(half), x, part)
		}
		double := c.op1(VCVTPS2PD, part)
		switch {
		case mask == nil:
			VMOVUPD(double, at)
		case c.wide():
			VMOVUPD(double, mask, at)
		default:
			VMASKMOVPD(double, mask, at)
		}
	})
}

func (v *isa) conversions() {
	for _, e := range []element{f32, bf16, f16, f64} {
		v.convert("Widen[mem."+e.name+"]", "widen"+e.name, e, f32)
		if e.name == f32.name {
			v.set("Narrow[mem.F32] = s.Widen[mem.F32]")
			continue
		}
		v.convert("Narrow[mem."+e.name+"]", "narrow"+e.name, f32, e)
	}
}

func (v *isa) convert(field, name string, from, to element) {
	v.routine(field, name, "func(dst, src *byte, rows, width, dstPitch, srcPitch int)")
	dst, src, dstPitch, srcPitch := param("dst"), param("src"), param("dstPitch"), param("srcPitch")
	row := v.span(param("width"))
	repeat(param("rows"), func() {
		row.each(func(c cursor) { to.store(c, dst, from.load(c, src)) })
		ADDQ(dstPitch, dst)
		ADDQ(srcPitch, src)
	})
	done()
}
