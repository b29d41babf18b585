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
