package tensors

import (
	"runtime"
	"sync"
	"time"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Dense.Data and its relatives hold a tensor's memory only as a uintptr for a moment. If that call
// is the tensor's last use, as in model.Run(x)[0].Data(), the garbage collector can free the memory
// in between. So the tensors that nothing else of ours holds linger here for a while.
//
// A finalizer would cover later uses too. But then every result would outlive one collection, and
// a busy server's heap would grow without end.

const (
	lingerTime = 100 * time.Millisecond
	// lingerTurns is how often the goroutines that are ready get a turn besides, however many they are.
	lingerTurns = 4
)

var lingering struct {
	sync.Mutex
	memories []unsafe.Pointer
}

// Linger keeps the memory of a new tensor for 100 to 200 ms, or longer on a busy machine.
func Linger(b mem.Buffer) {
	lingering.Lock()
	defer lingering.Unlock()
	if lingering.memories == nil {
		time.AfterFunc(lingerTime, release)
	}
	lingering.memories = append(lingering.memories, b.Data)
}

func release() {
	lingering.Lock()
	batch := lingering.memories
	lingering.memories = nil
	lingering.Unlock()
	time.Sleep(lingerTime)
	for range lingerTurns {
		runtime.Gosched()
	}
	runtime.KeepAlive(batch)
}
