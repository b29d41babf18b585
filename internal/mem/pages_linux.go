package mem

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// preferHugePages asks for 2 MiB pages wherever whole ones fit in b. They spare most of the address
// translations of a pass over a large buffer.
func preferHugePages(b []byte) { advise(b, unix.MADV_HUGEPAGE) }

// Discard gives the system the pages of a buffer whose contents nobody needs.
func Discard(b Buffer) { advise(As[byte](b), unix.MADV_DONTNEED) }

func advise(b []byte, advice int) {
	const huge = 2 << 20
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % huge)
	if whole := (len(b) - skip) / huge * huge; whole > 0 {
		_ = unix.Madvise(b[skip:][:whole], advice) // only advice
	}
}
