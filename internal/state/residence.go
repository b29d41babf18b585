package state

import (
	"errors"
	"runtime"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Residence is the tensors that a device holds. It finds them by their memory on the host, so tied
// weights have one copy, and a weight that is bound anew gets another.
type Residence struct {
	host   kernel.Backend
	device kernel.Device
	copies map[mem.ViewKey]*resident
}

type resident struct {
	// holder is nil once the buffer is freed.
	holder *Residence
	home   mem.View
	buffer mem.Buffer
	// ahead says that the device has changed the buffer since it was last equal to its home.
	ahead bool
	// squares is the sum of those of its elements, if isMeasured.
	squares    float64
	isMeasured bool
}

// NewResidence returns one that holds nothing yet.
func NewResidence(host kernel.Backend, device kernel.Device) *Residence {
	return &Residence{host, device, map[mem.ViewKey]*resident{}}
}

// Host returns the device that works on the homes.
func (r *Residence) Host() kernel.Backend { return r.host }

// copyOf returns nil if the device has none.
func (r *Residence) copyOf(t *Tensor) *resident {
	if t.resident != nil && t.resident.holder == r {
		return t.resident
	}
	c := r.copies[t.key]
	if c != nil {
		t.resident = c
	}
	return c
}

// Holds reports whether the device has a copy of a tensor.
func (r *Residence) Holds(t *Tensor) bool { return r.copyOf(t) != nil }

// ForReading returns the elements of a tensor, dense and on the device. It sends them there if need be.
func (r *Residence) ForReading(t *Tensor) (mem.Buffer, error) { return r.hold(t, false) }

// ForWriting is like ForReading, and notes that the host's elements will fall behind.
func (r *Residence) ForWriting(t *Tensor) (mem.Buffer, error) { return r.hold(t, true) }

func (r *Residence) hold(t *Tensor, writing bool) (mem.Buffer, error) {
	c := r.copyOf(t)
	if c == nil {
		home := t.home
		if r.device.SharesHostMemory() && home.Layout.IsDense() {
			return Dense(r.host, home), nil
		}
		buffer, err := r.device.Alloc(home.Type, home.Layout.Count())
		if err != nil {
			return buffer, err
		}
		c = &resident{holder: r, home: home.Detached(), buffer: buffer}
		if err := r.send(c); err != nil {
			r.device.Free(buffer)
			return mem.Buffer{}, err
		}
		r.copies[t.key] = c
	}
	c.isMeasured = c.isMeasured && !writing
	if writing && !c.ahead {
		c.ahead = true
		if !r.device.SharesHostMemory() {
			Invalidate(r.host, c.home)
		}
	}
	return c.buffer, nil
}

func (r *Residence) send(c *resident) error {
	elements := Dense(r.host, c.home)
	defer runtime.KeepAlive(elements.Data) // until the copy has ended
	r.device.Upload(c.buffer, elements)
	c.ahead, c.isMeasured = false, false
	return r.device.Wait()
}

// fetch changes the host's elements only once the whole copy has arrived.
func (r *Residence) fetch(c *resident) error {
	if !c.ahead {
		return nil
	}
	staged := mem.Alloc(c.buffer.Type, c.buffer.Len)
	r.device.Download(staged, c.buffer)
	if err := r.device.Wait(); err != nil {
		return err
	}
	r.host.Copy(c.home, staged.Whole())
	c.ahead = false
	return nil
}

// Clear sets a view to zero, on the host and on the device.
func (r *Residence) Clear(home mem.View) {
	c := r.copies[home.Key()]
	if c != nil {
		r.device.Clear(c.buffer)
		c.isMeasured = false
	}
	if c == nil || !c.ahead {
		Clear(r.host, home)
	}
}

// NoteSquares records the sum of the squares of each of some tensors that the device holds, until those change.
func (r *Residence) NoteSquares(tensors []*Tensor, sums []float64) {
	for i, t := range tensors {
		c := r.copyOf(t)
		c.squares, c.isMeasured = sums[i], true
	}
}

// Squares returns those sums, if all are known.
func (r *Residence) Squares(tensors []*Tensor) (sums []float64, known bool) {
	sums = make([]float64, len(tensors))
	for i, t := range tensors {
		c := r.copyOf(t)
		if c == nil || !c.isMeasured {
			return nil, false
		}
		sums[i] = c.squares
	}
	return sums, true
}

// Download brings the host up to date.
func (r *Residence) Download() error {
	for _, c := range r.copies {
		if err := r.fetch(c); err != nil {
			return err
		}
	}
	return nil
}

// upload sends those of the views that the device holds once more.
func (r *Residence) upload(homes []mem.View) error {
	for _, home := range homes {
		if c := r.copies[home.Key()]; c != nil {
			if err := r.send(c); err != nil {
				return err
			}
		}
	}
	return nil
}

// Edit lets change work on the elements of some views, dense and in the host's memory.
func (r *Residence) Edit(homes []mem.View, change func([]mem.Buffer)) error {
	buffers := make([]mem.Buffer, len(homes))
	var err error
	for i, home := range homes {
		if c := r.copies[home.Key()]; c != nil {
			err = errors.Join(err, r.fetch(c))
		}
		buffers[i] = Dense(r.host, home)
	}
	change(buffers) // also after an error, since other ranks wait for it
	for i, home := range homes {
		if !home.Layout.IsDense() {
			r.host.Copy(home, buffers[i].Whole())
		}
	}
	return errors.Join(err, r.upload(homes))
}

// Evict downloads and frees all copies but those of the kept views. One that cannot be downloaded stays.
func (r *Residence) Evict(kept ...mem.View) error {
	stays := make(map[mem.ViewKey]bool, len(kept))
	for _, home := range kept {
		stays[home.Key()] = true
	}
	for key, c := range r.copies {
		if stays[key] {
			continue
		}
		if err := r.Release(c.home); err != nil {
			return err
		}
	}
	return nil
}

// Release downloads and frees the copy of a view, if there is one.
func (r *Residence) Release(home mem.View) error {
	c := r.copies[home.Key()]
	if c == nil {
		return nil
	}
	if err := r.fetch(c); err != nil {
		return err
	}
	r.free(home.Key())
	return nil
}

func (r *Residence) free(key mem.ViewKey) {
	r.device.Free(r.copies[key].buffer)
	r.copies[key].holder = nil
	delete(r.copies, key)
}

// Close evicts everything, and frees even what cannot be downloaded.
func (r *Residence) Close() error {
	err := r.Evict()
	for key := range r.copies {
		r.free(key)
	}
	return err
}

// Snapshot returns a function that gives the views the elements that they have now. It copies only those
// that are not zero.
func (r *Residence) Snapshot(homes []mem.View) (restore func() error, err error) {
	copies := make([]mem.Buffer, len(homes))
	for i, home := range homes {
		if c := r.copies[home.Key()]; c != nil {
			if err := r.fetch(c); err != nil {
				return nil, err
			}
		}
		if !IsZero(r.host, home) {
			copies[i] = mem.Alloc(home.Type, home.Layout.Count())
			r.host.Copy(copies[i].Whole(), home)
		}
	}
	return func() error {
		for i, home := range homes {
			Clear(r.host, home)
			if copies[i].Len > 0 {
				r.host.Copy(home, copies[i].Whole())
			}
		}
		return r.upload(homes)
	}, nil
}
