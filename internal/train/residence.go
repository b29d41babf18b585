package train

import (
	"errors"
	"runtime"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Residence is the rows that a device holds. It finds them by their memory on the host, so tied
// weights have one copy, and a weight that is bound anew gets another.
type Residence struct {
	host   kernel.Backend
	device kernel.Device
	copies map[mem.ViewKey]*resident
}

type resident struct {
	home   mem.View
	buffer mem.Buffer
	// ahead says that the device has changed the buffer since it was last equal to its home.
	ahead bool
}

// NewResidence returns one that holds nothing yet.
func NewResidence(host kernel.Backend, device kernel.Device) *Residence {
	return &Residence{host, device, map[mem.ViewKey]*resident{}}
}

// Holds reports whether the device has a copy of a view.
func (r *Residence) Holds(home mem.View) bool { return r.copies[home.Key()] != nil }

// ForReading returns the elements of a view, dense and on the device. It sends them there if need be.
func (r *Residence) ForReading(home mem.View) (mem.Buffer, error) { return r.hold(home, false) }

// ForWriting is like ForReading, and notes that the host's elements will fall behind.
func (r *Residence) ForWriting(home mem.View) (mem.Buffer, error) { return r.hold(home, true) }

func (r *Residence) hold(home mem.View, writing bool) (mem.Buffer, error) {
	if r.device.SharesHostMemory() && home.Layout.IsDense() {
		return dense(r.host, home), nil
	}
	key := home.Key()
	if r.copies[key] == nil {
		buffer, err := r.device.Alloc(home.Type, home.Layout.Count())
		if err != nil {
			return buffer, err
		}
		made := &resident{home: home.Detached(), buffer: buffer}
		if err := r.send(made); err != nil {
			r.device.Free(buffer)
			return mem.Buffer{}, err
		}
		r.copies[key] = made
	}
	c := r.copies[key]
	c.ahead = c.ahead || writing
	return c.buffer, nil
}

func (r *Residence) send(c *resident) error {
	elements := dense(r.host, c.home)
	defer runtime.KeepAlive(elements.Data) // until the copy has ended
	r.device.Upload(c.buffer, elements)
	c.ahead = false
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
	Clear(r.host, home)
	if c := r.copies[home.Key()]; c != nil {
		r.device.Clear(c.buffer)
	}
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

// Upload sends those of the views that the device holds once more.
func (r *Residence) Upload(homes []mem.View) error {
	for _, home := range homes {
		if c := r.copies[home.Key()]; c != nil {
			if err := r.send(c); err != nil {
				return err
			}
		}
	}
	return nil
}

// OnHost lets change work on the host's memory, and then sends everything up again.
func (r *Residence) OnHost(change func() error) error {
	if err := r.Download(); err != nil {
		return err
	}
	err := change()
	for _, c := range r.copies {
		if sendErr := r.send(c); err == nil {
			err = sendErr
		}
	}
	return err
}

// Edit lets change work on the elements of some views, dense and in the host's memory.
func (r *Residence) Edit(homes []mem.View, change func([]mem.Buffer)) error {
	buffers := make([]mem.Buffer, len(homes))
	var err error
	for i, home := range homes {
		if c := r.copies[home.Key()]; c != nil {
			err = errors.Join(err, r.fetch(c))
		}
		buffers[i] = dense(r.host, home)
	}
	change(buffers) // also after an error, since other ranks wait for it
	for i, home := range homes {
		if !home.Layout.IsDense() {
			r.host.Copy(home, buffers[i].Whole())
		}
	}
	return errors.Join(err, r.Upload(homes))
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
		if err := r.release(c.home); err != nil {
			return err
		}
	}
	return nil
}

// release downloads and frees the copy of a view, if there is one.
func (r *Residence) release(home mem.View) error {
	c := r.copies[home.Key()]
	if c == nil {
		return nil
	}
	if err := r.fetch(c); err != nil {
		return err
	}
	r.device.Free(c.buffer)
	delete(r.copies, home.Key())
	return nil
}

// Close evicts everything, and frees even what cannot be downloaded.
func (r *Residence) Close() error {
	err := r.Evict()
	for _, c := range r.copies {
		r.device.Free(c.buffer)
	}
	clear(r.copies)
	return err
}
