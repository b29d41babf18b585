//go:build go1.24

package engine

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"weak"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// frozenCopies holds the packed and rounded copies of frozen inputs. A copy goes by the bytes that it
// was made from and the step that made it, and never changes. So any programs can share it, and none can
// find it stale.
type frozenCopies struct {
	mutex sync.Mutex
	all   map[digest]weak.Pointer[frozenCopy]
}

type frozenCopy struct {
	buffer mem.Buffer
	// owners counts the programs that hold it.
	owners int
}

var contentSeed = maphash.MakeSeed()

// setUp gives the program its copies, and runs the steps for those that nobody has made yet.
func (p *Program) setUp() error {
	f := &p.engine.memory.frozen
	f.mutex.Lock()
	defer f.mutex.Unlock()
	old := p.copies
	p.copies = nil
	defer f.release(p.device, old)
	keys := map[int]digest{}
	for _, step := range p.Setup {
		if err := p.setUpStep(f, step, keys); err != nil {
			return err
		}
	}
	return nil
}

// setUpStep takes the keys of the slots that earlier steps have read or written, and adds its own.
func (p *Program) setUpStep(f *frozenCopies, step compile.Step, keys map[int]digest) error {
	reads, writes := kernel.Access(step.Code)
	recipe := p.recipe(step.Code, reads, keys)
	var found []*frozenCopy
	for i, slot := range writes {
		keys[slot] = sha256.Sum256(fmt.Append(nil, recipe, i))
		if c := f.all[keys[slot]].Value(); c != nil && c.buffer.Data != nil {
			found = append(found, c)
		}
	}
	if len(found) == len(writes) {
		for i, slot := range writes {
			p.hold(slot, found[i])
		}
		return nil
	}
	made, err := p.makeCopies(step, writes)
	if err != nil {
		return err
	}
	if f.all == nil {
		f.all = map[digest]weak.Pointer[frozenCopy]{}
	}
	maps.DeleteFunc(f.all, func(_ digest, c weak.Pointer[frozenCopy]) bool { return c.Value() == nil })
	for slot, c := range made {
		f.all[keys[slot]] = weak.Make(c)
	}
	return nil
}

// recipe describes a step and all that it reads, in terms that are the same in every program.
func (p *Program) recipe(step kernel.Step, reads []int, keys map[int]digest) string {
	recipe := p.device.Name()
	for _, slot := range reads {
		if _, known := keys[slot]; !known && slot < len(p.ports) {
			keys[slot] = sha256.Sum256(fmt.Append(nil, maphash.Bytes(contentSeed, p.hostBytes(slot))))
		}
		recipe += fmt.Sprint(keys[slot])
	}
	step = kernel.Moved(step, func(int) int { return 0 })
	if wide, isWide := step.(*kernel.Wide); isWide {
		return recipe + fmt.Sprintf("wide %+v", wide.Step)
	}
	return recipe + fmt.Sprintf("%+v", step)
}

func (p *Program) makeCopies(step compile.Step, slots []int) (map[int]*frozenCopy, error) {
	made := map[int]*frozenCopy{}
	for _, slot := range slots {
		if made[slot] != nil || slot == p.FlagSlot() {
			continue
		}
		buffer, err := p.device.Alloc(mem.Bytes, frozenSize(p.Frozen, slot))
		if err != nil {
			return nil, fmt.Errorf("the copies of the frozen inputs: %w", err)
		}
		made[slot] = &frozenCopy{buffer: buffer}
		p.hold(slot, made[slot])
	}
	steps := []compile.Step{step}
	sequence, err := p.device.Load([]kernel.Step{step.Code}, len(p.slots), p.callees)
	if err != nil {
		return nil, blame(err, steps)
	}
	defer sequence.Close()
	return made, blame(errors.Join(sequence.Run(p.slots), p.device.Wait()), steps)
}

// frozenSize returns the bytes from a slot's buffer to the next.
func frozenSize(r compile.Region, slot int) int {
	start, end := r.Offsets[slices.Index(r.Slots, slot)], r.Size
	for _, offset := range r.Offsets {
		if offset > start {
			end = min(end, offset)
		}
	}
	return end - start
}

func (p *Program) hold(slot int, c *frozenCopy) {
	c.owners++
	p.copies = append(p.copies, c)
	p.slots[slot] = c.buffer.Data
}

// release leaves the host's memory to the garbage collector, so that the next machine may still find it.
func (f *frozenCopies) release(device kernel.Device, copies []*frozenCopy) {
	for _, c := range copies {
		c.owners--
		if c.owners == 0 && !device.SharesHostMemory() {
			device.Free(c.buffer)
			c.buffer = mem.Buffer{}
		}
	}
}

func (p *Program) releaseCopies() {
	if len(p.copies) == 0 {
		return
	}
	f := &p.engine.memory.frozen
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.release(p.device, p.copies)
	p.copies = nil
}
