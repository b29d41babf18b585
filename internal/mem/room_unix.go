//go:build unix

package mem

import "golang.org/x/sys/unix"

func tryMapping(size int) error {
	// Go reserves addresses in arenas of 64 MiB, and may need one more to align them.
	const slack = 128 << 20
	mapped, err := unix.Mmap(-1, 0, size+slack, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	return unix.Munmap(mapped)
}

func mapMemory(size int) (data []byte, free func(), err error) {
	data, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	return data, func() { _ = unix.Munmap(data) }, err
}
