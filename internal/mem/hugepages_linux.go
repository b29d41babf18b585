package mem

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// preferHugePages asks for 2 MiB pages wherever whole ones fit in b. They spare most of the address
// translations of a pass over a large buffer.
func preferHugePages(b []byte) {
	const huge = 2 << 20
	skip := int(-uintptr(unsafe.Pointer(&b[0])) % huge)
	if whole := (len(b) - skip) / huge * huge; whole > 0 {
		_ = unix.Madvise(b[skip:][:whole], unix.MADV_HUGEPAGE) // only advice
	}
}
