// Package mem describes numbers in memory: their type, where they are, and how they are laid out.
package mem

import (
	"fmt"
	"slices"
	"unsafe"
)

// Type is how one element is stored.
type Type uint8

// The element types. Arithmetic reads and writes all but Bytes, which only foreign ops understand.
const (
	F32 Type = iota
	BF16
	F16
	F64
	Int
	Bool
	E4M3
	E5M2
	Bytes
)

var types = [...]struct {
	name string
	size int
}{
	F32: {"fp32", 4}, BF16: {"bf16", 2}, F16: {"fp16", 2}, F64: {"fp64", 8},
	Int: {"int", int(unsafe.Sizeof(0))}, Bool: {"bool", 1}, E4M3: {"e4m3", 1}, E5M2: {"e5m2", 1}, Bytes: {"bytes", 1},
}

func (t Type) String() string { return types[t].name }

// Size is the number of bytes in one element.
func (t Type) Size() int { return types[t].size }

// IsHalf reports whether t is one of the 16-bit formats.
func (t Type) IsHalf() bool { return t == BF16 || t == F16 }

// IsFloat reports whether t is a floating-point format that graphs compute in.
func (t Type) IsFloat() bool { return t <= F64 }

// Half returns the format of all that a precision does not hold in 8 bits: bf16 for FP8, and otherwise t itself.
func (t Type) Half() Type {
	if t.IsFP8() {
		return BF16
	}
	return t
}

// IsFP8 reports whether t is one of the 8-bit formats, which only store.
func (t Type) IsFP8() bool { return t == E4M3 || t == E5M2 }

// IsAnyFloat reports whether t is a floating-point format of any width.
func (t Type) IsAnyFloat() bool { return t.IsFloat() || t.IsFP8() }

// Buffer is a run of elements of one type.
type Buffer struct {
	Data unsafe.Pointer
	Len  int
	Type Type
}

// Alignment is the boundary on which allocations start: a cache line, and the widest vector.
const Alignment = 64

// Alloc returns n zeroed elements, aligned.
func Alloc(t Type, n int) Buffer {
	raw := make([]byte, n*t.Size()+Alignment)
	preferHugePages(raw)
	skip := -uintptr(unsafe.Pointer(&raw[0])) % Alignment
	return Buffer{unsafe.Pointer(&raw[skip]), n, t}
}

// Of returns the memory of s as elements of type t, which must be as wide as T.
func Of[T any](t Type, s []T) Buffer {
	return Buffer{unsafe.Pointer(unsafe.SliceData(s)), len(s), t}
}

// As returns the memory of b as a slice.
func As[T any](b Buffer) []T {
	var element T
	return unsafe.Slice((*T)(b.Data), b.Size()/int(unsafe.Sizeof(element)))
}

// Size is the number of bytes in b.
func (b Buffer) Size() int { return b.Len * b.Type.Size() }

// Slice returns n elements of b, from the one at start.
func (b Buffer) Slice(start, n int) Buffer {
	return Buffer{unsafe.Add(b.Data, start*b.Type.Size()), n, b.Type}
}

// Clear sets every element to zero.
func (b Buffer) Clear() { clear(As[byte](b)) }

// Overlaps reports whether b and other share a byte.
func (b Buffer) Overlaps(other Buffer) bool {
	p, q := uintptr(b.Data), uintptr(other.Data)
	return p < q+uintptr(other.Size()) && q < p+uintptr(b.Size())
}

// View is the elements of a buffer that a layout picks.
type View struct {
	Buffer
	Layout Layout
}

// Whole returns all of b, in order.
func (b Buffer) Whole() View { return View{b, Dense(b.Len)} }

// ViewKey is equal for views that pick the same memory in the same order.
type ViewKey struct {
	data  unsafe.Pointer
	count int
	typ   Type
	// layout is empty for a dense view.
	layout string
}

// Key returns what tells v from other views.
func (v View) Key() ViewKey {
	key := ViewKey{data: v.Data, count: v.Layout.Count(), typ: v.Type}
	if !v.Layout.IsDense() || v.Layout.Offset != 0 {
		key.layout = fmt.Sprint(v.Layout.Simplify())
	}
	return key
}

// Is reports whether v and other are the same in all but the memory of their layouts. That is faster than their keys.
func (v *View) Is(other *View) bool {
	x, y := &v.Layout, &other.Layout
	return v.Data == other.Data && v.Type == other.Type && x.Offset == y.Offset && slices.Equal(x.Shape, y.Shape) && slices.Equal(x.Strides, y.Strides)
}

// Detached returns v with a layout of its own, for keeping. Tensors reuse the memory of their shapes.
func (v View) Detached() View {
	v.Layout = v.Layout.Simplify()
	return v
}
