//go:build !purego

package simd

import (
	"runtime"

	"golang.org/x/sys/cpu"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/asm"
)

const maskExceptions, flushToZero, denormalsAreZero = 0x1f80, 1 << 15, 1 << 6

// FlushSubnormals runs f with the CPU reading and writing subnormal fp32 numbers as zero, since
// many CPUs take a hundred times as long over them.
func FlushSubnormals(f func()) {
	// The mode belongs to the thread, so no other goroutine may have the thread meanwhile.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer swapMXCSR(swapMXCSR(maskExceptions | flushToZero | denormalsAreZero))
	f()
}

// KeepSubnormals runs f as Go does, within FlushSubnormals.
func KeepSubnormals(f func()) {
	defer swapMXCSR(swapMXCSR(maskExceptions))
	f()
}

func native() []*Set {
	// Every CPU with AVX2 and FMA has F16C, for which package cpu has no flag.
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA || !cpu.X86.HasBMI2 {
		return nil
	}
	const intel = 'G' | 'e'<<8 | 'n'<<16 | 'u'<<24
	hasAVX512 := cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL
	sets := ranked(hasAVX512, cpu.X86.HasAVX512BF16, vendor() == intel)
	if hasAVX512 && cpu.X86.HasAVX512BF16 && grantsTiles() {
		return ledBy(withAMX(withBF16(newAVX512())), sets)
	}
	return sets
}

// grantsTiles is another in a build that emulates them.
var grantsTiles = systemGrantsTiles

// ledBy puts a set with tiles first, unless they multiply wrongly.
func ledBy(amx *Set, others []*Set) []*Set {
	if !multipliesRightly(amx) {
		return others
	}
	return append([]*Set{amx}, others...)
}

func ranked(hasAVX512, hasBF16, isIntel bool) []*Set {
	avx2, avx512 := newAVX2(), newAVX512()
	avx2.Assembler, avx512.Assembler = asm.AVX2, asm.AVX512
	switch {
	case !hasAVX512:
		return []*Set{avx2}
	case !hasBF16:
		return []*Set{avx512, avx2}
	case isIntel: // where VDPBF16PS is reported to be slower than two fp32 multiply-adds
		return []*Set{avx512, withBF16(newAVX512()), avx2}
	}
	return []*Set{withBF16(newAVX512()), avx512, avx2}
}

// withBF16 multiplies bf16 operands with VDPBF16PS, which reads subnormals as zero.
func withBF16(s *Set) *Set {
	s.Name, s.Assembler = "avx512bf16", asm.AVX512BF16
	s.Narrow[mem.BF16] = narrowBF16Natively
	g := &s.Gemm[mem.BF16]
	g.PerWord, g.Native, g.Peak, g.PeakFlops = 2, mem.BF16, peakBF16, 2*s.PeakFlops
	g.Along = [mem.Bytes]Pack{mem.F32: packF32Along, mem.BF16: packBF16Along, mem.E4M3: packE4M3Along, mem.E5M2: packE5M2Along}
	g.Across = [mem.Bytes]Pack{mem.F32: packF32Pairs, mem.BF16: packBF16Pairs, mem.E4M3: packE4M3Pairs, mem.E5M2: packE5M2Pairs}
	g.Tiles = []Tile{tile1BF16, tile2BF16, tile3BF16}
	g.Fetching = []FetchingTile{fetchingTile1Pairs, fetchingTile2Pairs, fetchingTile3Pairs}
	g.OneRow = []FetchingTile{fetchingTile1PairsRow, fetchingTile2PairsRow, fetchingTile3PairsRow}
	if cpu.X86.HasAVX512VBMI {
		streamByLookup(s, mem.E4M3)
		streamByLookup(s, mem.E5M2)
	}
	return s
}
