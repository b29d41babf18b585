package tensors

import (
	"runtime"
	"sync"
	"time"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Dense.Data and its relatives hold a tensor's memory only as a uintptr for a moment. If that call
// is the tensor's last use, as in model.Run(x)[0].Data(), the garbage collector can free the memory
// in between. So the latest results, which nothing else of ours holds, are owned by this list.
//
// A finalizer on each would cover later uses too. But then every result would outlive one collection, and
// a busy server's heap would grow without end.

const (
	// A result stays until so many newer ones have come, and so many bytes of them.
	recentCount, recentBytes = 4, 16 << 20
	// leastBytes is what a tiny result counts as, so that the list itself stays small.
	leastBytes = 256
	// A collection that finds no result newer than this empties the list.
	idleTime = 200 * time.Millisecond
)

var recent struct {
	sync.Mutex
	results []mem.Buffer
	bytes   int
	latest  time.Time
}

// KeepRecent keeps the memory of a result alive until enough newer ones have come, or none has for a while.
func KeepRecent(b mem.Buffer) {
	size := func(b mem.Buffer) int { return max(b.Size(), leastBytes) }
	recent.Lock()
	defer recent.Unlock()
	if len(recent.results) == 0 {
		afterCollection(dropIfIdle)
	}
	recent.results = append(recent.results, b)
	recent.bytes += size(b)
	recent.latest = time.Now()
	for len(recent.results) > recentCount && recent.bytes-size(recent.results[0]) >= recentBytes {
		recent.bytes -= size(recent.results[0])
		recent.results[0] = mem.Buffer{}
		recent.results = recent.results[1:]
	}
}

func dropIfIdle() {
	recent.Lock()
	defer recent.Unlock()
	if time.Since(recent.latest) < idleTime {
		afterCollection(dropIfIdle)
		return
	}
	recent.results, recent.bytes = nil, 0
}

// afterCollection calls f once the garbage collector has next run.
func afterCollection(f func()) {
	runtime.SetFinalizer(&f, func(f *func()) { (*f)() })
}
