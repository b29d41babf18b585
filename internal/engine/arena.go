//go:build go1.24

package engine

import (
	"slices"
	"sync"
	"weak"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// arenas lends memory for one run. Nothing in an arena outlasts a run, so programs that take turns need
// only one between them, and those that run at once get one each.
//
// An arena is owned by the programs that need most of it. Smaller ones only borrow it, so they do not
// keep it from being freed.
type arenas struct {
	mutex sync.Mutex
	all   []weak.Pointer[arena]
}

type arena struct {
	// buffer is empty once the arena is retired.
	buffer mem.Buffer
	lent   bool
	owners int
}

// borrow returns the smallest free arena of at least size bytes. own is the one that the program owns, or nil.
func (a *arenas) borrow(device kernel.Device, size int, own **arena) (*arena, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	chosen, largest := a.find(size)
	if chosen == nil {
		if largest != nil {
			largest.retire(device) // the new one serves its programs too
		}
		buffer, err := device.Alloc(mem.Bytes, size)
		if err != nil {
			return nil, err
		}
		chosen = &arena{buffer: buffer}
		a.all = slices.DeleteFunc(a.all, func(p weak.Pointer[arena]) bool {
			other := p.Value()
			return other == nil || other.buffer.Len == 0
		})
		a.all = append(a.all, weak.Make(chosen))
	}
	chosen.lent = true
	if chosen != *own && 2*size > chosen.buffer.Len {
		chosen.owners++
		disown(device, own)
		*own = chosen
	}
	return chosen, nil
}

func (a *arenas) find(size int) (smallestThatFits, largest *arena) {
	for _, p := range a.all {
		free := p.Value()
		if free == nil || free.lent {
			continue
		}
		have := free.buffer.Len
		if have >= size && (smallestThatFits == nil || have < smallestThatFits.buffer.Len) {
			smallestThatFits = free
		}
		if largest == nil || have > largest.buffer.Len {
			largest = free
		}
	}
	return smallestThatFits, largest
}

func (a *arenas) giveBack(borrowed *arena) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	borrowed.lent = false
}

// leave ends a program's ownership.
func (a *arenas) leave(device kernel.Device, own **arena) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	disown(device, own)
}

// disown leaves the host's memory to the garbage collector, so that the next machine may still find it.
func disown(device kernel.Device, own **arena) {
	owned := *own
	if owned == nil {
		return
	}
	*own = nil
	owned.owners--
	if owned.owners == 0 && !device.SharesHostMemory() {
		owned.retire(device)
	}
}

func (a *arena) retire(device kernel.Device) {
	if device.SharesHostMemory() {
		mem.Discard(a.buffer) // the garbage collector would take its time
	}
	device.Free(a.buffer)
	a.buffer = mem.Buffer{}
}
