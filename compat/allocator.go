package compat

import (
	"math"
	"reflect"
)

// freeBlock and freeList mirror those of the allocator in gorgonia's CUDA engine.
type (
	freeBlock struct {
		address    uintptr
		size       int64
		next, prev *freeBlock
	}
	freeList struct {
		first, last *freeBlock
		l           int
	}
)

func (*access) MendAllocator(engine any) error {
	owner := fieldsOf(engine)
	inner := owner.value.FieldByName("a")
	if inner.Kind() != reflect.Struct {
		return missing(owner.value.Type(), "a", reflect.TypeFor[struct{}]())
	}
	allocator := &fields{value: inner}
	allocs, alignment, list := pointer[int](allocator, "allocs"), pointer[int64](allocator, "blockSize"), inner.FieldByName("freelist")
	if !list.IsValid() || !sameLayout(list.Type(), reflect.TypeFor[*freeList](), 2) {
		allocator.lacks("freelist", reflect.TypeFor[*freeList]())
	}
	if allocator.err != nil {
		return allocator.err
	}
	// It joins blocks once it has freed three for every four allocations, so this count keeps it from that.
	*allocs = math.MaxInt / 2
	(*freeList)(list.UnsafePointer()).join(uintptr(*alignment))
	return nil
}

// sameLayout compares pointers to structs, and those within them to some depth.
func sameLayout(a, b reflect.Type, depth int) bool {
	if a.Kind() != reflect.Pointer || b.Kind() != reflect.Pointer || depth == 0 {
		return a.Kind() == b.Kind()
	}
	if a, b = a.Elem(), b.Elem(); a.Kind() != reflect.Struct || a.NumField() != b.NumField() {
		return false
	}
	for i := range a.NumField() {
		if a.Field(i).Name != b.Field(i).Name || !sameLayout(a.Field(i).Type, b.Field(i).Type, depth-1) {
			return false
		}
	}
	return true
}

func (list *freeList) join(alignment uintptr) {
	var previous *freeBlock
	list.l = 0
	for block := list.first; block != nil; previous, block = block, block.next {
		for block.address%alignment == 0 && block.next != nil && block.address+uintptr(block.size) == block.next.address {
			block.size, block.next = block.size+block.next.size, block.next.next
		}
		block.prev = previous
		list.l++
	}
	list.last = previous
}
