package cuda

import (
	"cmp"
	"fmt"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/mem"
)

// device queues work on a stream of its own.
type device struct {
	card
	*context
	*lane
	// failure is the first error of queued work since the last Wait.
	failure error
	pending []pendingCall
	// staged is the bytes of the staging memory that queued copies use, and arrivals what the host gets from there.
	staged   int
	arrivals []arrival
	// lookups is the sequences that can meet a bad index.
	lookups   []*sequence
	workspace workspace
}

// pendingCall is one to the driver, whose failure Wait reports.
type pendingCall struct {
	doing string
	call  func() int32
}

// queue leaves a call until the context is next current, since making it so takes two more.
func (d *device) queue(doing string, call func() int32) {
	d.pending = append(d.pending, pendingCall{doing, call})
}

// flush makes the pending calls. The context must be current.
func (d *device) flush() error {
	for _, p := range d.pending {
		d.fail(d.check(p.doing, p.call()))
	}
	clear(d.pending)
	d.pending = d.pending[:0]
	return d.failure
}

func (d *device) fail(err error) { d.failure = cmp.Or(d.failure, err) }

// finish waits for the queued work, and keeps any failure for Wait.
func (d *device) finish() {
	d.queue("computing", func() int32 { return d.StreamSynchronize(d.stream) })
	d.fail(d.current(d.flush))
	for _, s := range d.lookups {
		d.fail(s.badIndex())
	}
	// After a failure the device's memory means nothing, and must not replace the host's.
	for i := 0; i < len(d.arrivals) && d.failure == nil; i++ {
		copy(d.arrivals[i].to, d.arrivals[i].from)
	}
	clear(d.arrivals)
	d.staged, d.arrivals = 0, d.arrivals[:0]
}

func (d *device) Wait() (err error) {
	d.finish()
	err, d.failure = d.failure, nil
	return err
}

func (d *device) Close() error {
	if d.lane == nil {
		return nil
	}
	err := d.Wait()
	d.release(d.lane)
	d.lane = nil
	return err
}

func (d *device) PackedSize(k, n int, round mem.Type, _ bool) int {
	return k * pitchFor(n, round) * round.Size()
}

func (d *device) SharesHostMemory() bool { return false }

func at(b mem.Buffer) address { return address(uintptr(b.Data)) }

func (d *device) Alloc(t mem.Type, n int) (mem.Buffer, error) {
	b, err := d.allocUncleared(t, n)
	d.Clear(b)
	return b, err
}

func (d *device) allocUncleared(t mem.Type, n int) (b mem.Buffer, err error) {
	b = mem.Buffer{Len: n, Type: t}
	if n == 0 {
		return b, nil
	}
	// The address lies outside Go's heap, so it is safe to hold as a pointer.
	err = d.alone(func() error {
		return d.check(fmt.Sprintf("allocating %.1f MB", float64(b.Size())/1e6), d.MemAlloc((*address)(unsafe.Pointer(&b.Data)), uintptr(b.Size())))
	})
	if err != nil {
		return mem.Buffer{}, err
	}
	return b, nil
}

func (d *device) Free(b mem.Buffer) {
	if b.Data != nil {
		d.finish()
		d.fail(d.alone(func() error { return d.check("freeing memory", d.MemFree(at(b))) }))
	}
}

func (d *device) Clear(b mem.Buffer) {
	if b.Len > 0 {
		d.queue("clearing memory", func() int32 { return d.Memset(at(b), 0, uintptr(b.Size()), d.stream) })
	}
}
