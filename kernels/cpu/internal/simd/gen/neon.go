package main

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/mmcloughlin/avo/operand"
)

// neon writes arm64 assembly. Neither avo nor Go's assembler knows its floating-point vector
// instructions, so it assigns registers and encodes them itself.
type neon struct {
	maths
	text, goSource, table strings.Builder
	constants             []string
	pending               []neonInstr
	values                int
}

// value is a vector register that has no number yet.
type value int

func (value) Asm() string { return "" }

// neonInstr writes itself, given the numbers of its result's register and of its arguments'.
type neonInstr struct {
	result value
	args   []value
	write  func(d int, args []int) string
}

func (v *neon) emit(write func(d int, args []int) string, args ...Op) Op {
	in := neonInstr{write: write}
	for _, arg := range args {
		if constant, ok := arg.(Mem); ok {
			if !slices.Contains(v.constants, constant.Symbol.Name) {
				v.constants = append(v.constants, constant.Symbol.Name)
			}
			arg = v.read("FMOVQ", "R7", 16*slices.Index(v.constants, constant.Symbol.Name))
		}
		in.args = append(in.args, arg.(value))
	}
	v.values++
	in.result = value(v.values)
	v.pending = append(v.pending, in)
	return in.result
}

// flush gives the pending instructions their registers. A result never shares one with an argument.
func (v *neon) flush() {
	lastUse, register := map[value]int{}, map[value]int{}
	for i, in := range v.pending {
		for _, arg := range append(in.args, in.result) {
			lastUse[arg] = i
		}
	}
	var freeAfter [32]int
	for i, in := range v.pending {
		d := slices.IndexFunc(freeAfter[:], func(end int) bool { return end <= i })
		register[in.result], freeAfter[d] = d, lastUse[in.result]+1
		var args []int
		for _, arg := range in.args {
			args = append(args, register[arg])
		}
		v.line("%s", in.write(d, args))
	}
	v.pending = nil
}

func (v *neon) label(name string) { fmt.Fprintf(&v.text, "%s:\n", name) }

func (v *neon) line(format string, args ...any) { fmt.Fprintf(&v.text, "\t"+format+"\n", args...) }

func encode(name string, opcode, d int, args ...int) string {
	word, text := opcode|d|args[0]<<5, fmt.Sprintf("%s v%d, v%d", name, d, args[0])
	if len(args) > 1 {
		word, text = word|args[1]<<16, fmt.Sprintf("%s, v%d", text, args[1])
	}
	return fmt.Sprintf("WORD $0x%08x // %s", word, text)
}

func (v *neon) op(name string, opcode int, args ...Op) Op {
	return v.emit(func(d int, args []int) string { return encode(name, opcode, d, args...) }, args...)
}

// onto runs an instruction that also reads its result's register, which starts as a copy of first.
func (v *neon) onto(name string, opcode int, first, x, y Op) Op {
	return v.emit(func(d int, args []int) string {
		return fmt.Sprintf("VMOV V%d.B16, V%d.B16\n\t%s", args[0], d, encode(name, opcode, d, args[1:]...))
	}, first, x, y)
}

func (v *neon) read(move, base string, offset int) Op {
	return v.emit(func(d int, _ []int) string { return fmt.Sprintf("%s %d(%s), F%d", move, offset, base, d) })
}

func (v *neon) write(move, base string, offset int, x Op) {
	v.emit(func(_ int, args []int) string { return fmt.Sprintf("%s F%d, %d(%s)", move, args[0], offset, base) }, x)
}

func (v *neon) broadcast(base string, offset int) Op {
	return v.op("dup", 0x4e040400, v.read("FMOVS", base, offset))
}

func (v *neon) add(x, y Op) Op          { return v.op("fadd", 0x4e20d400, x, y) }
func (v *neon) sub(x, y Op) Op          { return v.op("fsub", 0x4ea0d400, x, y) }
func (v *neon) mul(x, y Op) Op          { return v.op("fmul", 0x6e20dc00, x, y) }
func (v *neon) div(x, y Op) Op          { return v.op("fdiv", 0x6e20fc00, x, y) }
func (v *neon) and(x, y Op) Op          { return v.op("and", 0x4e201c00, x, y) }
func (v *neon) or(x, y Op) Op           { return v.op("orr", 0x4ea01c00, x, y) }
func (v *neon) xor(x, y Op) Op          { return v.op("eor", 0x6e201c00, x, y) }
func (v *neon) andNot(mask, x Op) Op    { return v.op("bic", 0x4e601c00, x, mask) }
func (v *neon) addInt(x, y Op) Op       { return v.op("add", 0x4ea08400, x, y) }
func (v *neon) subInt(x, y Op) Op       { return v.op("sub", 0x6ea08400, x, y) }
func (v *neon) atMost(high, x Op) Op    { return v.op("fmin", 0x4ea0f400, high, x) }
func (v *neon) atLeast(low, x Op) Op    { return v.op("fmax", 0x4e20f400, low, x) }
func (v *neon) sqrt(x Op) Op            { return v.op("fsqrt", 0x6ea1f800, x) }
func (v *neon) toInt(x Op) Op           { return v.op("fcvtns", 0x4e21a800, x) }
func (v *neon) toFloat(x Op) Op         { return v.op("scvtf", 0x4e21d800, x) }
func (v *neon) fma(x, y, z Op) Op       { return v.onto("fmla", 0x4e20cc00, z, x, y) }
func (v *neon) choose(mask, x, y Op) Op { return v.onto("bsl", 0x6e601c00, mask, x, y) }
func (v *neon) left(x Op, n uint8) Op   { return v.op("shl", 0x4f205400|int(n)<<16, x) }
func (v *neon) right(x Op, n uint8) Op  { return v.op("ushr", 0x6f200400|int(32-n)<<16, x) }

func (v *neon) rightSigned(x Op, n uint8) Op { return v.op("sshr", 0x4f200400|int(32-n)<<16, x) }

func (v *neon) round(x Op, mode uint8) Op {
	return v.op("frint", map[uint8]int{nearest: 0x4e218800, down: 0x4e219800, up: 0x4ea18800}[mode], x)
}

func (v *neon) compare(x Op, predicate uint8, y Op) Op {
	switch predicate {
	case equal:
		return v.op("fcmeq", 0x4e20e400, x, y)
	case greater:
		return v.op("fcmgt", 0x6ea0e400, x, y)
	case greaterEqual:
		return v.op("fcmge", 0x6e20e400, x, y)
	case less:
		return v.compare(y, greater, x)
	case lessEqual:
		return v.compare(y, greaterEqual, x)
	}
	return v.op("not", 0x6e205800, v.compare(x, equal, y))
}
