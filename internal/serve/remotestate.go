//go:build go1.24

package serve

import (
	"reflect"
	"runtime"
	"slices"
	"weak"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// states is those whose memory an accelerator holds. Programs just drop a state, and the garbage collector cannot
// see how large it is. So that is asked to look whenever they have grown to twice the size, or memory runs out.
type states struct {
	all []remoteState
	// bytes is their size, and kept what it was after the last collection.
	bytes, kept int
}

type remoteState struct {
	owner  weak.Pointer[State]
	keeper *keeper
}

// leastGarbage is a size of states that is not worth a collection.
const leastGarbage = 64 << 20

func (r *states) add(s *State) { r.all = append(r.all, remoteState{weak.Make(s), s.keeper}) }

// release frees those that are done with.
func (r *states) release(isDone func(*State) bool) {
	r.all = slices.DeleteFunc(r.all, func(s remoteState) bool {
		done := isDone(s.owner.Value())
		if done {
			s.keeper.release()
		}
		return done
	})
}

func (r *states) collect() {
	runtime.GC()
	r.release(func(s *State) bool { return s == nil })
	r.kept = r.bytes
}

// onDevice is the place of one of those states. It serves only in the model's turn.
type onDevice struct {
	device kernel.Device
	states *states
	// copier runs steps, which stay the same from one token to the next.
	steps  []kernel.Step
	copier kernel.Sequence
}

func (d *onDevice) alloc(t mem.Type, n int) (mem.Buffer, error) {
	if d.states.bytes > 2*d.states.kept+leastGarbage {
		d.states.collect()
	}
	b, err := d.device.Alloc(t, n)
	if err != nil {
		d.states.collect()
		b, err = d.device.Alloc(t, n)
	}
	d.states.bytes += b.Size()
	return b, err
}

func (d *onDevice) free(b mem.Buffer) {
	d.states.bytes -= b.Size()
	d.device.Free(b)
}

func (d *onDevice) bind(p *program, port int, b mem.Buffer) { p.BindResident(port, b) }

// copy only queues its work, which the next run comes after.
func (d *onDevice) copy(all []copying) (err error) {
	var steps []kernel.Step
	var slots kernel.Slots
	for _, c := range all {
		steps = append(steps, c.step(len(slots)))
		slots = append(slots, c.to.Slice(c.to.Layout.Offset, 0).Data, c.from.Data)
	}
	if d.copier == nil || !reflect.DeepEqual(steps, d.steps) {
		d.close()
		if d.copier, err = d.device.Load(steps, len(slots), nil); err != nil {
			return err
		}
		d.steps = steps
	}
	return d.copier.Run(slots)
}

// step takes the slot of the first element that is written. It reads the next slot.
func (c copying) step(slot int) kernel.Step {
	to := kernel.Operand{Slot: slot, Type: c.to.Type, Layout: c.to.Layout}
	to.Layout.Offset = 0
	from := kernel.Operand{Slot: slot + 1, Type: c.from.Type, Layout: mem.Dense(c.from.Len)}
	if to.Type > mem.F16 { // whose digits the registers could not hold
		return &kernel.Call{Callee: kernel.CopyBytes, Result: to, Args: []kernel.Operand{from}}
	}
	return &kernel.Fused{Rows: 1, Cols: c.from.Len, Code: []kernel.Instr{{Op: kernel.Load, At: from}, {Op: kernel.Store, At: to}}}
}

func (d *onDevice) close() {
	if d.copier != nil {
		d.copier.Close()
	}
	d.copier = nil
}
