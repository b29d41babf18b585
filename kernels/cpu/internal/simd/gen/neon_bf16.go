package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// neonBF16 writes the routines for BFMMLA. That multiplies two rows by two columns, of four elements each, so a
// panel has four lanes of such words, in two registers. Each hand-made instruction has its name beside it, as a disassembler gives it.
type neonBF16 struct{ neon }

// word writes an instruction. shapes is how it sees its registers, the result's first.
func (v *neonBF16) word(name string, opcode int, shapes string, registers ...int) {
	var named []string
	for i, shape := range strings.Fields(shapes) {
		opcode |= registers[i] << []int{0, 5, 16}[i]
		named = append(named, fmt.Sprintf("v%d.%s", registers[i], shape))
	}
	v.line("WORD $0x%08x // %s %s", opcode, name, strings.Join(named, ", "))
}

func (v *neonBF16) multiply(sum, a, b int) { v.word("bfmmla", 0x6e40ec00, "4s 8h 8h", sum, a, b) }

// loadVector moves on by an instruction of its own, which llvm-mca finds faster on a Neoverse V2 or N2.
func (v *neonBF16) loadVector(base string, first int) {
	v.line("FLDPQ (%s), (F%d, F%d)\n\tADD $32, %[1]s", base, first, first+1)
}

// tile has down panels of A, in V24 to V27. Those of B take turns in V28 to V31.
func (v *neonBF16) tile(down, across int) {
	const firstA, firstB = 24, 28
	sum := func(rowPair, columnPair int) int { return rowPair*2*across + columnPair }
	v.begin(fmt.Sprintf("tile%dx%dBFMMLA", down, across), "c, a, b *byte, depth, cPitch, aPitch, aStep, panelPitch int, accumulate bool",
		"c", "a", "b", "depth", "cPitch", "aPitch", "aStep", "panelPitch")
	v.line("MOVBU accumulate+64(FP), R8\n\tADD R5, R1, R9\n\tADD R7, R2, R12\n\tADD R7, R12, R13")
	v.clearSums(4 * down * across)
	v.label("loop")
	for r, base := range []string{"R1", "R9"}[:down] {
		v.loadVector(base, firstA+2*r)
	}
	for p, base := range []string{"R2", "R12", "R13"}[:across] {
		b := firstB + p%2*2
		v.loadVector(base, b)
		for half := range 2 {
			for rowPair := range 2 * down {
				v.multiply(sum(rowPair, 2*p+half), firstA+rowPair, b+half)
			}
		}
	}
	v.line("SUBS $1, R3\n\tBNE loop\n\tCBZ R8, store")
	for _, adds := range []bool{true, false} {
		for row := range 4 * down {
			for p := range across {
				v.line("VZIP%d V%d.D2, V%d.D2, V30.D2", 1+row%2, sum(row/2, 2*p+1), sum(row/2, 2*p))
				if adds {
					v.line("FMOVQ %d(R0), F31", 16*p)
					v.word("fadd", 0x4e20d400, "4s 4s 4s", 30, 30, 31)
				}
				v.line("FMOVQ F30, %d(R0)", 16*p)
			}
			v.line("ADD R4, R0")
		}
		if v.line("RET"); adds {
			v.label("store")
		}
	}
}

// quads joins four rows into one of words, four columns at a time.
func (v *neonBF16) quads(from element) {
	v.begin("quads"+from.name, "dst, src *byte, groups, srcPitch, groupPitch int", "dst", "src", "groups", "srcPitch", "groupPitch")
	v.line("ADD R3, R1, R5\n\tADD R3, R5, R6\n\tADD R3, R6, R7")
	v.label("loop")
	for row, base := range []string{"R1", "R5", "R6", "R7"} {
		if from.size == 2 {
			v.line("FMOVD.P 8(%s), F%d", base, row)
			continue
		}
		v.line("FMOVQ.P 16(%s), F%d", base, row)
		v.word("bfcvtn", 0x0ea16800, "4h 4s", row, row)
	}
	v.line("VZIP1 V1.H8, V0.H8, V4.H8\n\tVZIP1 V3.H8, V2.H8, V5.H8\n\tVZIP1 V5.S4, V4.S4, V6.S4\n\tVZIP2 V5.S4, V4.S4, V7.S4")
	v.line("FSTPQ (F6, F7), (R0)\n\tADD R4, R0\n\tSUBS $1, R2\n\tBNE loop\n\tRET")
}

func writeNEONBF16(dir string) {
	v := &neonBF16{}
	for down := 1; down <= 2; down++ {
		for across := 1; across <= maxPanels; across++ {
			v.tile(down, across)
		}
	}
	v.quads(f32)
	v.quads(bf16)
	v.begin("peakBFMMLA", "rounds int", "rounds")
	v.clearSums(26)
	v.label("loop")
	for sum := range 24 {
		v.multiply(sum, 24, 25)
	}
	v.line("SUBS $1, R0\n\tBNE loop\n\tRET")
	check(os.WriteFile(filepath.Join(dir, "tiles_arm64.s"), []byte(assemblyHeader+v.text.String()), 0o644))
	writeSource(filepath.Join(dir, "tiles_arm64.go"), goHeader+v.goSource.String())
}
