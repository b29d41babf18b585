package mpi

import (
	"reflect"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

func openLibrary(file string) (*library, error) {
	// Open MPI's plug-ins look for its symbols among the global ones.
	opened, err := purego.Dlopen(file, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, err
	}
	l := &library{world: 0x44000000, byteType: 0x4c00010d} // MPICH's
	if world, err := purego.Dlsym(opened, "ompi_mpi_comm_world"); err == nil {
		byteType, err := purego.Dlsym(opened, "ompi_mpi_byte")
		if err != nil {
			return nil, err
		}
		l.world, l.byteType = handle(world), handle(byteType)
	}
	for field, function := range reflect.ValueOf(l).Elem().Fields() {
		if !field.IsExported() {
			continue
		}
		symbol, err := purego.Dlsym(opened, field.Tag.Get("symbol"))
		if err != nil {
			return nil, err
		}
		purego.RegisterFunc(function.Addr().Interface(), symbol)
	}
	return l, nil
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
