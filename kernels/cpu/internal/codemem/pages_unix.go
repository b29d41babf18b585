//go:build unix

package codemem

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

type pages []byte

// On Arm, the system brings the cache of instructions up to date when a page becomes executable.
func mapCode(code []byte) (pages, error) {
	p, err := unix.Mmap(-1, 0, len(code), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, err
	}
	copy(p, code)
	if err := unix.Mprotect(p, unix.PROT_READ|unix.PROT_EXEC); err != nil {
		pages(p).unmap()
		return nil, err
	}
	return p, nil
}

func (p pages) address() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

func (p pages) unmap() { _ = unix.Munmap(p) } // which fails only for what was never mapped
