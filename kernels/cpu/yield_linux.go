package cpu

import "golang.org/x/sys/unix"

// yieldCore lets the system run a thread that is waiting for this core.
func yieldCore() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
