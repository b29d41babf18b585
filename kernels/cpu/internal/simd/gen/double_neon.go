package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/operand"
)

// neonDouble is neon on float64 lanes.
type neonDouble struct{ *neon }

// doubleSize turns the opcode of an instruction on fp32 into that on float64.
const doubleSize = 1 << 22

func (v neonDouble) add(x, y Op) Op { return v.op("fadd", 0x4e20d400|doubleSize, x, y) }
func (v neonDouble) sub(x, y Op) Op { return v.op("fsub", 0x4ea0d400|doubleSize, x, y) }
func (v neonDouble) mul(x, y Op) Op { return v.op("fmul", 0x6e20dc00|doubleSize, x, y) }
func (v neonDouble) div(x, y Op) Op { return v.op("fdiv", 0x6e20fc00|doubleSize, x, y) }
func (v neonDouble) sqrt(x Op) Op   { return v.op("fsqrt", 0x6ea1f800|doubleSize, x) }

func (v neonDouble) constant(x float64) Op {
	return v.emit(func(d int, _ []int) string {
		return fmt.Sprintf("MOVD $%d, R7\n\tVDUP R7, V%d.D2", int64(math.Float64bits(x)), d)
	})
}

func (v neonDouble) compare(x Op, predicate uint8, y Op) Op {
	switch predicate {
	case equal:
		return v.op("fcmeq", 0x4e20e400|doubleSize, x, y)
	case greater:
		return v.op("fcmgt", 0x6ea0e400|doubleSize, x, y)
	case greaterEqual:
		return v.op("fcmge", 0x6e20e400|doubleSize, x, y)
	case less:
		return v.compare(y, greater, x)
	case lessEqual:
		return v.compare(y, greaterEqual, x)
	}
	return v.op("not", 0x6e205800, v.compare(x, equal, y))
}

// A vector is two registers, as in fp32.
func (v neonDouble) routines() {
	const rows = 4
	v.set("s.Double.Rows, s.Double.Lanes = %d, 4", rows)
	for _, f := range doubleFormulas(v) {
		name := lower(f.name) + "DoubleNEON"
		v.begin(name, doubleLoop, "dst", "x", "y", "vectors")
		v.set("s.Double.setLoop(pointwise.%s, %s)", f.name, name)
		v.label("loop")
		for _, offset := range []int{0, 16} {
			v.write("FMOVQ", "R0", offset, f.of(v.read("FMOVQ", "R1", offset), v.read("FMOVQ", "R2", offset)))
		}
		v.flush()
		v.line("ADD $32, R0\n\tADD $32, R1\n\tADD $32, R2\n\tSUBS $1, R3\n\tBNE loop\n\tRET")
	}
	for vectors := 1; vectors <= maxPanels; vectors++ {
		v.tile(rows, vectors)
	}
}

// tile has b in V24 to V29, and V30 and V31 take turns for a.
func (v neonDouble) tile(rows, vectors int) {
	name, width := fmt.Sprintf("tile%dDoubleNEON", vectors), 2*vectors
	v.begin(name, doubleTile, "c", "a", "b", "rows", "depth", "cPitch", "aStep")
	v.set("s.Double.Tiles[%d] = %s", vectors-1, name)
	eachSum := func(format string) {
		v.line("MOVD R0, R8")
		for sum := range rows * width {
			v.line(format, sum, 16*(sum%width))
			if sum%width == width-1 {
				v.line("ADD R5, R8")
			}
		}
	}
	eachSum("FMOVQ %[2]d(R8), F%[1]d")
	bases := []string{"R9", "R10", "R11", "R12"}
	for r, base := range bases {
		v.line("MOVD %d(R3), %s\n\tADD %[2]s<<3, R1, %[2]s", 8*r, base)
	}
	v.label("loop")
	for i := range vectors {
		v.line("VLD1.P 32(R2), [V%d.D2, V%d.D2]", 24+2*i, 25+2*i)
	}
	for r, base := range bases {
		v.line("VLD1R (%s), [V%d.D2]\n\tADD R6, %[1]s", base, 30+r%2)
		for i := range width {
			v.line("VFMLA V%d.D2, V%d.D2, V%d.D2", 24+i, 30+r%2, r*width+i)
		}
	}
	v.line("SUBS $1, R4\n\tBNE loop")
	eachSum("FMOVQ F%d, %d(R8)")
	v.line("RET")
}
