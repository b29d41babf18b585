//go:build !purego

package simd

import (
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// systemGrantsTiles asks for them. Without that, their first use would end the program.
func systemGrantsTiles() bool {
	const requestPermission, tileData = 0x1023, 18
	if !cpu.X86.HasAMXTile || !cpu.X86.HasAMXBF16 {
		return false
	}
	_, _, failure := unix.RawSyscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return failure == 0
}
