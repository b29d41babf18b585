package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	. "github.com/mmcloughlin/avo/operand"
)

// stored is a type in memory: its size, and how to widen and narrow four of it.
type stored struct {
	name          string
	size          int
	widen, narrow func(x Op) Op
}

func same(x Op) Op { return x }

var single = stored{"F32", 4, same, same}

func (v *neon) load(t stored, base string, half int) Op {
	return t.widen(v.read(map[int]string{1: "FMOVS", 2: "FMOVD", 4: "FMOVQ"}[t.size], base, 4*half*t.size))
}

func (v *neon) store(t stored, base string, half int, x Op) {
	v.write(map[int]string{1: "FMOVS", 2: "FMOVD", 4: "FMOVQ"}[t.size], base, 4*half*t.size, t.narrow(x))
}

func (v *neon) begin(name, signature string, params ...string) {
	fmt.Fprintf(&v.goSource, "\n//go:noescape\nfunc %s(%s)\n", name, signature)
	size := 8 * len(params)
	if strings.HasSuffix(signature, "bool") {
		size++
	}
	fmt.Fprintf(&v.text, "\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", name, size)
	for i, param := range params {
		v.line("MOVD %s+%d(FP), R%d", param, 8*i, i)
	}
}

// loop writes a groupLoop: R0 is dst, R1 is x, R2 is y and R3 is z. body handles one half of a group.
func (v *neon) loop(name string, xStep, yStep, zStep int, body func(half int)) string {
	name += "NEON"
	v.begin(name, "dst, x, y, z, c *byte, groups, dstStep int", "dst", "x", "y", "z", "c", "groups", "dstStep")
	v.line("MOVD $constants<>(SB), R7\nloop:")
	body(0)
	body(1)
	v.flush()
	v.line("ADD R6, R0\n\tADD $%d, R1\n\tADD $%d, R2\n\tADD $%d, R3\n\tSUBS $1, R5\n\tBNE loop\n\tRET", xStep, yStep, zStep)
	return name
}

func (v *neon) set(format string, args ...any) { fmt.Fprintf(&v.table, format+"\n", args...) }

func writeNEON(dir string) {
	v := &neon{}
	v.maths = newMaths(v, false)
	brain := stored{"BF16", 2, func(x Op) Op { return v.op("shll", 0x2e613800, x) }, func(x Op) Op { return v.op("shrn", 0x0f108400, v.BiasBF16(x)) }}
	ieee := stored{"F16", 2, func(x Op) Op { return v.op("fcvtl", 0x0e217800, x) }, func(x Op) Op { return v.op("fcvtn", 0x0e216800, x) }}
	at := func(base string, half int) Op { return v.load(single, base, half) }
	for _, f := range functions(1) {
		v.set("s.Unary[pointwise.%s] = groupLoop(%s).unary", f.name, v.loop(lower(f.name), 32, 0, 0, func(h int) { v.store(single, "R0", h, v.of(f.Fn, at("R1", h), nil)) }))
	}
	for _, f := range functions(2) {
		v.set("s.Binary[pointwise.%s] = groupLoop(%s).binary", f.name, v.loop(lower(f.name), 32, 32, 0, func(h int) { v.store(single, "R0", h, v.of(f.Fn, at("R1", h), at("R2", h))) }))
	}
	for _, t := range []stored{brain, ieee} {
		v.set("s.Narrow[mem.%s] = groupLoop(%s).convert(2, 4)", t.name, v.loop("narrow"+t.name, 32, 0, 0, func(h int) { v.store(t, "R0", h, at("R1", h)) }))
		v.set("s.Widen[mem.%s] = groupLoop(pack%[1]sAsF32NEON).convert(4, 2)", t.name)
	}
	for _, pair := range [][2]stored{{single, single}, {brain, single}, {ieee, single}, {single, brain}, {single, ieee}} {
		from, round := pair[0], pair[1]
		loops := v.operandLoops(from.name+"As"+round.name, from.size, func(h int) Op { return round.widen(round.narrow(v.load(from, "R1", h))) })
		v.set("neonOperand(s, mem.%s, mem.%s, %s)", round.name, from.name, loops)
		if from.size == 2 {
			v.set("neonOperand(s, mem.%s, mem.%[1]s, %s)", from.name, loops)
		}
	}
	v.fp8()
	v.loop("finite", 32, 0, 0, func(h int) { x := at("R1", h); v.store(single, "R0", h, v.or(at("R0", h), v.sub(x, x))) })
	v.loop("largest", 32, 0, 0, func(h int) { v.store(single, "R0", h, v.max(at("R0", h), v.abs(at("R1", h)))) })
	neonDouble{v}.routines()
	for panels := 1; panels <= maxPanels; panels++ {
		v.tile(panels)
	}
	v.begin("peakNEON", "rounds int", "rounds")
	v.clearSums(24)
	v.label("loop")
	for i := range 22 {
		v.line("VFMLA V22.S4, V23.S4, V%d.S4", i)
	}
	v.line("SUBS $1, R0\n\tBNE loop\n\tRET\n")
	for i, name := range v.constants {
		fmt.Fprintf(&v.text, "DATA constants<>+%d(SB)/8, $0x%[3]s%[3]s\nDATA constants<>+%[2]d(SB)/8, $0x%[3]s%[3]s\n", 16*i, 16*i+8, name[1:])
	}
	text := fmt.Sprintf("%s%sGLOBL constants<>(SB), RODATA|NOPTR, $%d\n", assemblyHeader, &v.text, 16*len(v.constants))
	check(os.WriteFile(filepath.Join(dir, "simd_arm64.s"), []byte(text), 0o644))
	writeGo(filepath.Join(dir, "simd_arm64.go"), fmt.Sprintf("\nfunc addNEONLoops(s *Set) {\n%s}\n%s", &v.table, &v.goSource))
}

// operandLoops writes the loops that pack and stream an operand of a product, and returns their names.
func (v *neon) operandLoops(name string, size int, operand func(half int) Op) string {
	addTimes := func(h int, factor Op) { v.store(single, "R0", h, v.fma(operand(h), factor, v.load(single, "R0", h))) }
	return strings.Join([]string{
		v.loop("pack"+name, 8*size, 0, 0, func(h int) { v.store(single, "R0", h, operand(h)) }),
		v.loop("axpy"+name, 8*size, 0, 0, func(h int) { addTimes(h, v.broadcast("R4", 0)) }),
		v.loop("dot"+name, 8*size, 32, 0, func(h int) { addTimes(h, v.load(single, "R2", h)) }),
	}, ", ")
}

func (v *neon) clearSums(n int) {
	for i := range n {
		v.line("VEOR V%d.B16, V%[1]d.B16, V%[1]d.B16", i)
	}
}

// tile has four rows, and panels of two registers. V24 to V29 hold B, and V30 and V31 take turns for A.
func (v *neon) tile(panels int) {
	const rows = 4
	width := 2 * panels
	v.begin(fmt.Sprintf("tile%dNEON", panels), "c, a, b *byte, depth, cPitch, aPitch, aStep, panelPitch int, accumulate bool",
		"c", "a", "b", "depth", "cPitch", "aPitch", "aStep", "panelPitch")
	v.line("MOVBU accumulate+64(FP), R8\n\tADD R5, R1, R9\n\tADD R5, R9, R10\n\tADD R5, R10, R11\n\tADD R7, R2, R12\n\tADD R7, R12, R13")
	v.clearSums(rows * width)
	v.label("loop")
	for p, base := range []string{"R2", "R12", "R13"}[:panels] {
		v.line("VLD1.P 32(%s), [V%d.S4, V%d.S4]", base, 24+2*p, 25+2*p)
	}
	for r, base := range [rows]string{"R1", "R9", "R10", "R11"} {
		v.line("VLD1R (%s), [V%d.S4]\n\tADD R6, %[1]s", base, 30+r%2)
		for i := range width {
			v.line("VFMLA V%d.S4, V%d.S4, V%d.S4", 24+i, 30+r%2, r*width+i)
		}
	}
	v.line("SUBS $1, R3\n\tBNE loop\n\tCBZ R8, store\n\tMOVD R0, R1")
	for sum := range rows * width {
		v.line("FMOVQ %d(R1), F30\n\t%s", 16*(sum%width), encode("fadd", 0x4e20d400, sum, sum, 30))
		if sum%width == width-1 {
			v.line("ADD R4, R1")
		}
	}
	v.label("store")
	for sum := range rows * width {
		v.line("FMOVQ F%d, %d(R0)", sum, 16*(sum%width))
		if sum%width == width-1 {
			v.line("ADD R4, R0")
		}
	}
	v.line("RET")
}
