package tensors

import (
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Dense.Data and its relatives hold a tensor's memory only as a uintptr for a moment. If that call
// is the tensor's last use, as in model.Run(x)[0].Data(), the garbage collector can free the memory
// in between. So the latest results, which nothing else of ours holds, are owned by this list.
//
// A busy server may hold a goroutine up in that moment for longer than the list reaches. So each goroutine's last
// results stay too.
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
	// A collection forgets the goroutines that have not come for this long, and the earliest of those past so many bytes.
	callerTime, callerBytes = 20 * time.Second, 256 << 20
)

var recent struct {
	sync.Mutex
	results []mem.Buffer
	bytes   int
	latest  time.Time
	callers map[uintptr]lastResults
}

type lastResults struct {
	buffers []mem.Buffer
	time    time.Time
}

func countedBytes(b mem.Buffer) int { return max(b.Size(), leastBytes) }

// KeepRecent keeps the memory of a call's results alive until the same goroutine comes again and enough newer
// ones have come, or none has for a while.
func KeepRecent(buffers ...mem.Buffer) {
	recent.Lock()
	defer recent.Unlock()
	if len(recent.results) == 0 {
		recent.callers = map[uintptr]lastResults{}
		afterCollection(dropIfIdle)
	}
	for _, b := range buffers {
		recent.results = append(recent.results, b)
		recent.bytes += countedBytes(b)
	}
	recent.latest = time.Now()
	recent.callers[caller()] = lastResults{slices.Clone(buffers), recent.latest}
	for len(recent.results) > recentCount && recent.bytes-countedBytes(recent.results[0]) >= recentBytes {
		recent.bytes -= countedBytes(recent.results[0])
		recent.results[0] = mem.Buffer{}
		recent.results = recent.results[1:]
	}
}

func dropIfIdle() {
	recent.Lock()
	defer recent.Unlock()
	if time.Since(recent.latest) < idleTime {
		forgetCallers()
		afterCollection(dropIfIdle)
		return
	}
	recent.results, recent.bytes, recent.callers = nil, 0, nil
}

func forgetCallers() {
	latestFirst := func(x, y uintptr) int { return recent.callers[y].time.Compare(recent.callers[x].time) }
	bytes := 0
	for _, goroutine := range slices.SortedFunc(maps.Keys(recent.callers), latestFirst) {
		last := recent.callers[goroutine]
		if bytes > callerBytes || time.Since(last.time) > callerTime {
			delete(recent.callers, goroutine)
		}
		for _, b := range last.buffers {
			bytes += countedBytes(b)
		}
	}
}

// afterCollection calls f once the garbage collector has next run.
func afterCollection(f func()) {
	runtime.SetFinalizer(&f, func(f *func()) { (*f)() })
}
