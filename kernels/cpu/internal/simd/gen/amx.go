package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// amx writes the routines for Intel's tiles, whose instructions neither avo nor Go's assembler knows. Each
// has its name beside it, as a disassembler gives it. All eight tiles are 16 rows of 64 bytes.
type amx struct{ text, goSource strings.Builder }

// gpr is a general register.
type gpr int

const ax, cx, dx, bx, si, di, r8, r9, r10, r11 gpr = 0, 1, 2, 3, 6, 7, 8, 9, 10, 11

func (r gpr) String() string {
	if r >= r8 {
		return fmt.Sprintf("R%d", int(r))
	}
	return [...]string{ax: "AX", cx: "CX", dx: "DX", bx: "BX", si: "SI", di: "DI"}[r]
}

func (r gpr) intel() string { return "r" + strings.ToLower(strings.TrimPrefix(r.String(), "R")) }

const (
	tileRows, rowBytes = 16, 64
	tileBytes          = tileRows * rowBytes
	// The sums take the first four tiles.
	firstA, firstB = 4, 6
	// These stand for an instruction's prefix.
	prefix66, prefixF3, prefixF2 = 1, 2, 3
)

func (v *amx) line(format string, args ...any) { fmt.Fprintf(&v.text, "\t"+format+"\n", args...) }

func (v *amx) label(name string) { fmt.Fprintf(&v.text, "%s:\n", name) }

// vex writes an instruction of map 0F38. third is its register in the prefix, and 0 if it has none.
func (v *amx) vex(name string, index, base gpr, third, prefix int, rest ...int) {
	bytes := append([]int{0xc4, 0xe2 ^ int(index>>3)<<6 ^ int(base>>3)<<5, (15-third)<<3 | prefix}, rest...)
	var parts []string
	for _, b := range bytes {
		parts = append(parts, fmt.Sprintf("BYTE $0x%02x", b))
	}
	v.line("%s // %s", strings.Join(parts, "; "), name)
}

func (v *amx) move(format string, prefix, tile int, base, pitch gpr) {
	name := fmt.Sprintf(format, tile, fmt.Sprintf("[%s+%s*1]", base.intel(), pitch.intel()))
	v.vex(name, pitch, base, 0, prefix, 0x4b, tile<<3|4, int(pitch&7)<<3|int(base&7))
}

func (v *amx) load(tile int, base, pitch gpr) {
	v.move("tileloadd tmm%d,%s", prefixF2, tile, base, pitch)
}

// stream is load for what passes through, and should not push A out of the first-level cache.
func (v *amx) stream(tile int, base, pitch gpr) {
	v.move("tileloaddt1 tmm%d,%s", prefix66, tile, base, pitch)
}

func (v *amx) store(tile int, base, pitch gpr) {
	v.move("tilestored %[2]s,tmm%[1]d", prefixF3, tile, base, pitch)
}

func (v *amx) zero(tile int) {
	v.vex(fmt.Sprint("tilezero tmm", tile), 0, 0, 0, prefixF2, 0x49, 0xc0|tile<<3)
}

func (v *amx) multiply(c, a, b int) {
	v.vex(fmt.Sprintf("tdpbf16ps tmm%d,tmm%d,tmm%d", c, a, b), 0, 0, b, prefixF3, 0x5c, 0xc0|c<<3|a)
}

func (v *amx) begin(name, signature, frame string) {
	fmt.Fprintf(&v.goSource, "\n//go:noescape\nfunc %s(%s)\n", name, signature)
	fmt.Fprintf(&v.text, "\nTEXT ·%s(SB), %s\n", name, frame)
}

// A tile routine has the rows of A, and the panels of B, in these. DX is the pitch of A, and R10 that of B.
var rowsOfA, panelsOfB = []gpr{si, r8}, []gpr{bx, r9}

// products multiplies 16 words. Each tile is loaded just before its first use.
func (v *amx) products(down, across int) {
	for r := range down {
		v.load(firstA+r, rowsOfA[r], dx)
		for p := range across {
			if r == 0 {
				v.stream(firstB+p, panelsOfB[p], r10)
			}
			v.multiply(2*r+p, firstA+r, firstB+p)
		}
	}
}

func (v *amx) eachSum(down, across int, f func(tile int, base, pitch gpr)) {
	v.line("MOVQ c+0(FP), DI\n\tMOVQ cPitch+32(FP), R11")
	for r := range down {
		for p := range across {
			v.line("LEAQ %d(DI), AX", p*rowBytes)
			f(2*r+p, ax, r11)
		}
		v.line("LEAQ (DI)(R11*8), DI\n\tLEAQ (DI)(R11*8), DI")
	}
}

// tile writes a Tile of down×across sums.
func (v *amx) tile(down, across int) {
	v.begin(fmt.Sprintf("tile%dx%dAMX", down, across), "c, a, b *byte, depth, cPitch, aPitch, aStep, panelPitch int, accumulate bool",
		fmt.Sprintf("$%d-65", (down+across)*tileBytes+rowBytes))
	v.line("CMPB accumulate+64(FP), $0\n\tJEQ zero")
	v.eachSum(down, across, v.load)
	v.line("JMP start")
	v.label("zero")
	for r := range down {
		for p := range across {
			v.zero(2*r + p)
		}
	}
	v.label("start")
	v.line("MOVQ a+8(FP), SI\n\tMOVQ aPitch+40(FP), DX\n\tMOVQ b+16(FP), BX\n\tMOVQ depth+24(FP), CX\n\tMOVQ $%d, R10", rowBytes)
	v.line("LEAQ (SI)(DX*8), R8\n\tLEAQ (R8)(DX*8), R8\n\tMOVQ panelPitch+56(FP), R9\n\tADDQ BX, R9")
	v.line("SUBQ $%d, CX\n\tJLT rest", tileRows)
	v.label("loop")
	v.products(down, across)
	for _, a := range rowsOfA[:down] {
		v.line("ADDQ $%d, %v", rowBytes, a)
	}
	for _, b := range panelsOfB[:across] {
		v.line("ADDQ $%d, %v", tileBytes, b)
	}
	v.line("SUBQ $%d, CX\n\tJGE loop", tileRows)
	v.label("rest")
	v.line("ADDQ $%d, CX\n\tJEQ store", tileRows)
	v.padRest(down, across)
	v.products(down, across)
	v.label("store")
	v.eachSum(down, across, v.store)
	v.line("RET")
}

// padRest copies the last CX words into whole tiles on the stack, and fills those up with zeros. So no
// operand needs padding, and both can be read where they lie.
func (v *amx) padRest(down, across int) {
	v.line("LEAQ %d(SP), DI\n\tANDQ $-%d, DI", rowBytes-1, rowBytes)
	v.line("MOVL $1, AX\n\tSHLL CX, AX\n\tDECL AX\n\tKMOVW AX, K1")
	v.line("MOVQ DI, R12\n\tMOVQ $%d, R11", down*tileRows)
	v.label("rowOfA")
	v.line("VMOVDQU32.Z (SI), K1, Z0\n\tVMOVDQA32 Z0, (R12)\n\tADDQ DX, SI\n\tADDQ R10, R12\n\tDECQ R11\n\tJNE rowOfA")
	v.line("MOVQ DI, SI\n\tLEAQ %d(DI), R8\n\tMOVQ R10, DX", tileBytes)
	v.line("MOVQ R12, R13\n\tXORL R11, R11")
	v.label("rowOfB")
	// The mask is all ones up to the last word, and then none.
	v.line("MOVQ R11, AX\n\tSUBQ CX, AX\n\tSARQ $63, AX\n\tKMOVW AX, K1")
	for p, b := range panelsOfB[:across] {
		v.line("VMOVDQU32.Z (%v), K1, Z0\n\tVMOVDQA32 Z0, %d(R12)\n\tADDQ R10, %[1]v", b, p*tileBytes)
	}
	v.line("ADDQ R10, R12\n\tINCQ R11\n\tCMPQ R11, $%d\n\tJLT rowOfB", tileRows)
	v.line("MOVQ R13, BX\n\tLEAQ %d(R13), R9\n\tVZEROUPPER", tileBytes)
}

func writeAMX(dir string) {
	v := &amx{}
	for down := 1; down <= 2; down++ {
		for across := 1; across <= 2; across++ {
			v.tile(down, across)
		}
	}
	v.begin("configureTiles", "config *tileConfig", "NOSPLIT, $0-8")
	v.line("MOVQ config+0(FP), AX")
	v.vex("ldtilecfg [rax]", 0, ax, 0, 0, 0x49, int(ax))
	v.line("RET")
	v.begin("releaseTiles", "", "NOSPLIT, $0-0")
	v.vex("tilerelease", 0, 0, 0, 0, 0x49, 0xc0)
	v.line("RET")
	v.begin("peakAMX", "rounds int", "NOSPLIT, $0-8")
	v.line("MOVQ rounds+0(FP), CX")
	v.label("loop")
	for sum := range firstA {
		v.multiply(sum, firstA+sum/2, firstB+sum%2)
	}
	v.line("DECQ CX\n\tJNE loop\n\tRET")
	check(os.WriteFile(filepath.Join(dir, "tiles_amd64.s"), []byte(assemblyHeader+v.text.String()), 0o644))
	writeSource(filepath.Join(dir, "tiles_amd64.go"), goHeader+v.goSource.String())
}
