package mpi

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapForever returns memory outside Go's heap, which is never freed.
func mapForever(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
}

// keepSignalHandlers returns a function that gives Go its handlers back. MPI installs its own, under
// which a nil pointer would end the program, where it should panic.
func keepSignalHandlers() (restore func()) {
	const maskSize = 8
	type action [4]uintptr // the kernel's struct sigaction, or more
	swap := func(signal unix.Signal, next, old *action) {
		// It fails only for a bad signal or address.
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(old)), maskSize, 0, 0)
	}
	kept := map[unix.Signal]*action{}
	for _, signal := range []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGILL, unix.SIGABRT, unix.SIGHUP, unix.SIGUSR1} {
		kept[signal] = new(action)
		swap(signal, nil, kept[signal])
	}
	return func() {
		for signal, old := range kept {
			swap(signal, old, nil)
		}
	}
}

// yieldCore lets another process have the core, if one is waiting.
func yieldCore() { _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) } // which cannot fail
