package asm

import (
	"math/bits"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/formula"
)

// log2Size returns the shift that turns a count of elements into bytes.
func log2Size(t mem.Type) int { return bits.TrailingZeros(uint(t.Size())) }

func (a *x86) placeOf(at Access) place {
	if at.Single {
		return memory(x86Address, int(at.Offset))
	}
	return indexed(x86Address, x86Counters[Column], log2Size(at.Type), at.Offset)
}

func (a *x86) Prefetch(at Access) { a.prefixed(0x40, 1, a.placeOf(at), 0x0f, 0x18) } // prefetcht0

func (a *x86) Load(dst Reg, at Access) {
	from := a.placeOf(at)
	switch {
	case at.Single && at.Type == mem.F32:
		a.vector(vbroadcastss, a.full, dst, 0, from)
	case at.Single:
		a.vector(vpbroadcastw, a.full-1, dst, 0, from)
		a.widen(at.Type, dst, masking{}, register(dst))
	case !at.Tail:
		a.widen(at.Type, dst, masking{}, from)
	case a.hasMasks():
		a.widen(at.Type, dst, masking{tailMask, true}, from)
	case at.Type == mem.F32:
		a.Reload(a.spare, maskSlot)
		a.vex(vmaskmovpsLoad, ymm, dst, a.spare, from)
	default:
		a.Apply(formula.Xor, a.spare, [3]Reg{a.spare, a.spare})
		a.Spill(a.spare, tailSlot)
		a.copyHalves(from, true)
		a.widen(at.Type, dst, masking{}, slot(tailSlot))
	}
}

var x86Widenings = [...]opcode{mem.F32: vmovupsLoad, mem.BF16: vpmovzxwd, mem.F16: vcvtph2ps}

func (a *x86) widen(t mem.Type, dst Reg, m masking, from place) {
	if a.hasMasks() {
		a.evex(x86Widenings[t], zmm, m, dst, 0, from)
	} else {
		a.vex(x86Widenings[t], ymm, dst, 0, from)
	}
	if t == mem.BF16 {
		a.Shift(formula.Left, dst, dst, 16)
	}
}

// narrow leaves the halves in the lower part of dst.
func (a *x86) narrow(t mem.Type, dst, x Reg) {
	if t == mem.BF16 {
		a.vector(vcvtneps2bf16, zmm, dst, 0, register(x))
		return
	}
	a.vector(vcvtps2ph, a.full, x, 0, register(dst))
	a.put(0)
}

func (a *x86) Store(x Reg, at Access) {
	to := a.placeOf(at)
	switch {
	case at.Single:
		a.vector(vmovss, xmm, x, 0, to)
	case at.Type != mem.F32:
		a.narrow(at.Type, a.spare, x)
		a.storeHalves(at)
	case !at.Tail:
		a.vector(vmovupsStore, a.full, x, 0, to)
	case a.hasMasks():
		a.evex(vmovupsStore, zmm, masking{k: tailMask}, x, 0, to)
	default:
		a.Reload(a.spare, maskSlot)
		a.vex(vmaskmovpsStore, ymm, x, a.spare, to)
	}
}

func (a *x86) StoreUpper(x Reg, at Access) {
	a.Shift(formula.Right, a.spare, x, 16)
	if a.hasMasks() {
		a.vector(vpmovdw, zmm, a.spare, 0, register(a.spare))
	} else {
		a.vex(vpackusdw, ymm, a.spare, a.spare, register(a.spare))
		a.vex(vpermq, ymm, a.spare, 0, register(a.spare))
		a.put(0x08)
	}
	a.storeHalves(at)
}

// storeHalves writes the lower part of the spare register.
func (a *x86) storeHalves(at Access) {
	switch {
	case !at.Tail:
		a.vector(vmovupsStore, a.full-1, a.spare, 0, a.placeOf(at))
	case a.hasMasks():
		a.evex(vmovdqu16, ymm, masking{k: tailMask}, a.spare, 0, a.placeOf(at))
	default:
		a.Spill(a.spare, tailSlot)
		a.copyHalves(a.placeOf(at), false)
	}
}

// copyHalves copies a tail to its slot or from it, since AVX2 has no masks for 16-bit elements.
func (a *x86) copyHalves(tail place, toSlot bool) {
	a.scalar(x86Spare, tail, 0x8d)             // lea
	a.scalar(x86Left, register(x86Rest), 0x8b) // mov
	from, to := indexed(x86Room, x86Left, 1, tailSlot*SlotSize-2), indexed(x86Spare, x86Left, 1, -2)
	if toSlot {
		from, to = to, from
	}
	top := len(a.x86Bytes)
	a.scalar(x86Element, from, 0x0f, 0xb7) // movzx
	a.put(0x66)
	a.prefixed(0x40, x86Element, to, 0x89) // mov, of 16 bits
	a.scalar(1, register(x86Left), 0xff)   // dec
	a.land(a.jump(0x0f, 0x85), top)        // jnz
}
