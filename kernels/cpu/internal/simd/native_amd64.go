//go:build !purego

package simd

import (
	"runtime"

	"golang.org/x/sys/cpu"

	"github.com/ampgorgonia/amp/internal/mem"
)

// FlushSubnormals runs f with the CPU reading and writing subnormal fp32 numbers as zero, since
// many CPUs take a hundred times as long over them.
func FlushSubnormals(f func()) {
	const maskExceptions, flushToZero, denormalsAreZero = 0x1f80, 1 << 15, 1 << 6
	// The mode belongs to the thread, so no other goroutine may have the thread meanwhile.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer swapMXCSR(swapMXCSR(maskExceptions | flushToZero | denormalsAreZero))
	f()
}

func native() []*Set {
	var sets []*Set
	// Every CPU with AVX2 and FMA has F16C, for which package cpu has no flag.
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA || !cpu.X86.HasBMI2 {
		return nil
	}
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL {
		if cpu.X86.HasAVX512BF16 {
			sets = append(sets, withBF16(newAVX512()))
		}
		sets = append(sets, newAVX512())
	}
	return append(sets, newAVX2())
}

// withBF16 multiplies bf16 operands with VDPBF16PS, which reads subnormals as zero.
func withBF16(s *Set) *Set {
	s.Name = "avx512bf16"
	g := &s.Gemm[mem.BF16]
	g.PerWord, g.Native = 2, mem.BF16
	g.Along = [mem.Bytes]Pack{mem.F32: packF32Along, mem.BF16: packBF16Along}
	g.Across = [mem.Bytes]Pack{mem.F32: packF32Pairs, mem.BF16: packBF16Pairs}
	g.Tiles = [...]Tile{tile1BF16, tile2BF16, tile3BF16}
	return s
}
