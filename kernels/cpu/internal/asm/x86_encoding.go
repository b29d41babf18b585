package asm

import "encoding/binary"

// The general registers that a routine uses. Go saves them all before a call.
const (
	rax, rcx, rdx, rbx, rsi, rdi = 0, 1, 2, 3, 6, 7
	r8, r9, r10, r11, r12        = 8, 9, 10, 11, 12
	noIndex                      = -1
)

// place is a register, or else the memory at base + index<<scale + offset.
type place struct {
	inMemory           bool
	base, index, scale int
	offset             int32
}

func register(r int) place { return place{base: r, index: noIndex} }

func memory(base int, offset int) place {
	return place{inMemory: true, base: base, index: noIndex, offset: int32(offset)}
}

func indexed(base, index, scale int, offset int32) place {
	return place{true, base, index, scale, offset}
}

// extension returns the bits that a prefix holds of p: X and B.
func (p place) extension() (x, b int) {
	switch {
	case !p.inMemory:
		return p.base >> 4, p.base >> 3 & 1
	case p.index != noIndex:
		return p.index >> 3, p.base >> 3
	}
	return 0, p.base >> 3
}

// opcode is a vector instruction: its table (0F, 0F38 or 0F3A), its prefix (none, 66, F3 or F2) and its byte.
// The prefix also holds the bit W.
type opcode struct{ table, prefix, code int }

const bitW = 0x80

// width is that of a vector, as the prefixes count it.
type width int

const (
	xmm width = iota
	ymm
	zmm
)

// masking is the mask register of an AVX-512 instruction, or 0, and whether it clears the other lanes.
type masking struct {
	k      int
	clears bool
}

// x86Bytes is machine code.
type x86Bytes []byte

func (c *x86Bytes) put(bytes ...int) {
	for _, b := range bytes {
		*c = append(*c, byte(b))
	}
}

func (c *x86Bytes) put32(x int32) { *c = binary.LittleEndian.AppendUint32(*c, uint32(x)) }

// operands never writes a short offset, which AVX-512 would scale. No base is SP or BP.
func (c *x86Bytes) operands(reg int, p place) {
	if !p.inMemory {
		c.put(0xc0 | reg&7<<3 | p.base&7)
		return
	}
	mode := 0
	if p.offset != 0 {
		mode = 0x80
	}
	if p.index == noIndex {
		c.put(mode | reg&7<<3 | p.base&7)
	} else {
		c.put(mode|reg&7<<3|4, p.scale<<6|p.index&7<<3|p.base&7)
	}
	if p.offset != 0 {
		c.put32(p.offset)
	}
}

// scalar writes an instruction on 64-bit registers.
func (c *x86Bytes) scalar(reg int, p place, code ...int) { c.prefixed(0x48, reg, p, code...) }

func (c *x86Bytes) prefixed(rex, reg int, p place, code ...int) {
	x, b := p.extension()
	c.put(rex | reg>>3<<2 | x<<1 | b)
	c.put(code...)
	c.operands(reg, p)
}

func (c *x86Bytes) vex(op opcode, w width, reg, other int, p place) {
	x, b := p.extension()
	c.put(0xc4, (reg>>3<<7|x<<6|b<<5)^0xe0|op.table, ^other&15<<3|int(w)<<2|op.prefix, op.code)
	c.operands(reg, p)
}

func (c *x86Bytes) evex(op opcode, w width, m masking, reg, other int, p place) {
	x, b := p.extension()
	last := int(w)<<5 | ^other>>4&1<<3 | m.k
	if m.clears {
		last |= 0x80
	}
	c.put(0x62, (reg>>3&1<<7|x<<6|b<<5|reg>>4<<4)^0xf0|op.table, ^other&15<<3|4|op.prefix, last, op.code)
	c.operands(reg, p)
}

// jump writes a jump whose target land will give. It returns the end of the instruction.
func (c *x86Bytes) jump(code ...int) int {
	c.put(code...)
	c.put32(0)
	return len(*c)
}

func (c *x86Bytes) land(jump, target int) {
	binary.LittleEndian.PutUint32((*c)[jump-4:], uint32(int32(target-jump)))
}
