// Package cores tells how many threads of this process can run at once.
package cores

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
)

var pretended atomic.Int32

// Count is the least of GOMAXPROCS, the processors that the process may use, and its container's quota.
func Count() int {
	if n := pretended.Load(); n > 0 {
		return int(n)
	}
	return min(runtime.GOMAXPROCS(0), available())
}

var available = sync.OnceValue(func() int {
	limit, _ := os.ReadFile("/sys/fs/cgroup/cpu.max") // absent outside a container
	return underQuota(runtime.NumCPU(), string(limit))
})

func underQuota(processors int, limit string) int {
	var quota, period int
	if _, err := fmt.Sscan(limit, &quota, &period); err != nil || period == 0 {
		return processors
	}
	return min(processors, (quota+period-1)/period)
}

// Pretend lets a test have any number of threads, until it calls the function that is returned.
func Pretend(n int) (stop func()) {
	pretended.Store(int32(n))
	return func() { pretended.Store(0) }
}
