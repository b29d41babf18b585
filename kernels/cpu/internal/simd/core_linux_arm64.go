//go:build !purego

package simd

import (
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// coreID reads MIDR_EL1, which Linux emulates.
func coreID() uint64

// describeCore returns whether it has the bf16 instructions, and the number of its maker, or 0.
func describeCore() (hasBF16 bool, maker uint8) {
	const hwcap2, bf16Bit = 26, 1 << 14
	entries, _ := unix.Auxv() // of which there are then none
	for _, entry := range entries {
		hasBF16 = hasBF16 || entry[0] == hwcap2 && entry[1]&bf16Bit != 0
	}
	if cpu.ARM64.HasCPUID {
		maker = uint8(coreID() >> 24)
	}
	return hasBF16, maker
}
