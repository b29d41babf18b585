package state

import (
	"bytes"
	"math"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Dense returns the elements of a view: in place, or else in a copy.
func Dense(host kernel.Backend, v mem.View) mem.Buffer {
	if v.Layout.IsDense() {
		return v.Slice(v.Layout.Offset, v.Layout.Count())
	}
	copied := mem.Alloc(v.Type, v.Layout.Count())
	host.Copy(copied.Whole(), v)
	return copied
}

// Clear sets the elements of a view to zero.
func Clear(host kernel.Backend, v mem.View) {
	elements := Dense(host, v)
	elements.Clear()
	if !v.Layout.IsDense() {
		host.Copy(v, elements.Whole())
	}
}

// IsZero reports whether a view is as Clear leaves it.
func IsZero(host kernel.Backend, v mem.View) bool {
	elements := mem.As[byte](Dense(host, v))
	return bytes.Count(elements, []byte{0}) == len(elements)
}

func sameElements(host kernel.Backend, a, b mem.View) bool {
	return a.Type == b.Type && a.Layout.Count() == b.Layout.Count() && bytes.Equal(mem.As[byte](Dense(host, a)), mem.As[byte](Dense(host, b)))
}

// copyElements takes buffers that may be empty.
func copyElements(host kernel.Backend, dst, src mem.Buffer) {
	if dst.Len > 0 {
		host.Copy(dst.Whole(), src.Whole())
	}
}

func cloned(b mem.Buffer) mem.Buffer {
	copied := mem.Alloc(b.Type, b.Len)
	copy(mem.As[byte](copied), mem.As[byte](b))
	return copied
}

// AddTo adds to a sum in fp32 or float64 as many numbers of its type.
func AddTo(sum, more mem.Buffer) {
	if sum.Type == mem.F64 {
		add[float64](sum, more)
	} else {
		add[float32](sum, more)
	}
}

func add[T float32 | float64](sum, more mem.Buffer) {
	sums := mem.As[T](sum)
	for i, x := range mem.As[T](more) {
		sums[i] += x
	}
}

// Invalidate fills a view with NaN, since the program may still hold its tensor, and must read nothing stale.
func Invalidate(host kernel.Backend, v mem.View) {
	if count := v.Layout.Count(); count > 0 {
		nan := mem.Of(mem.F32, []float32{float32(math.NaN())})
		host.Copy(v, mem.View{Buffer: nan, Layout: mem.Dense(1).Broadcast([]int{count})})
	}
}
