package train

import (
	"bytes"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// dense returns the elements of a view: in place, or else in a copy.
func dense(host kernel.Backend, v mem.View) mem.Buffer {
	if v.Layout.IsDense() {
		return v.Slice(v.Layout.Offset, v.Layout.Count())
	}
	copied := mem.Alloc(v.Type, v.Layout.Count())
	host.Copy(copied.Whole(), v)
	return copied
}

// Clear sets the elements of a view to zero.
func Clear(host kernel.Backend, v mem.View) {
	elements := dense(host, v)
	elements.Clear()
	if !v.Layout.IsDense() {
		host.Copy(v, elements.Whole())
	}
}

// IsZero reports whether a view is as Clear leaves it.
func IsZero(host kernel.Backend, v mem.View) bool {
	elements := mem.As[byte](dense(host, v))
	return bytes.Count(elements, []byte{0}) == len(elements)
}

func sameElements(host kernel.Backend, a, b mem.View) bool {
	return a.Type == b.Type && bytes.Equal(mem.As[byte](dense(host, a)), mem.As[byte](dense(host, b)))
}

// Snapshot returns a function that gives the views the elements that they have now, on the host and
// on the device. It copies only those that are not zero.
func (r *Residence) Snapshot(views []mem.View) (restore func() error) {
	copies := make([]mem.Buffer, len(views))
	for i, view := range views {
		if !IsZero(r.host, view) {
			copies[i] = mem.Alloc(view.Type, view.Layout.Count())
			r.host.Copy(copies[i].Whole(), view)
		}
	}
	return func() error {
		for i, view := range views {
			Clear(r.host, view)
			if copies[i].Len > 0 {
				r.host.Copy(view, copies[i].Whole())
			}
		}
		return r.Upload(views)
	}
}

// copyElements takes buffers that may be empty.
func copyElements(host kernel.Backend, dst, src mem.Buffer) {
	if dst.Len > 0 {
		host.Copy(dst.Whole(), src.Whole())
	}
}
