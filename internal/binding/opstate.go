package binding

import (
	"fmt"
	"hash/maphash"
	"reflect"
	"unsafe"

	G "gorgonia.org/gorgonia"
)

var opSeed = maphash.MakeSeed()

// stateOfOp returns a digest of all that an op's fields lead to, so that a call which changes any of it can be
// told. It reports false if it cannot see all of that. What a closure has captured is taken to be constant.
func stateOfOp(op G.Op) (digest uint64, known bool) {
	w := &walk{seen: map[visit]bool{}, budget: 1 << 14}
	w.hash.SetSeed(opSeed)
	known = w.add(reflect.ValueOf(op))
	return w.hash.Sum64(), known
}

type walk struct {
	hash maphash.Hash
	seen map[visit]bool
	// budget is the number of values that may still be visited.
	budget int
}

type visit struct {
	address uintptr
	of      reflect.Type
}

func (w *walk) add(v reflect.Value) bool {
	if w.budget--; w.budget < 0 {
		return false
	}
	switch v.Kind() {
	case reflect.Map, reflect.Chan: // which another goroutine may be writing
		return v.IsNil()
	case reflect.Interface:
		return w.add(v.Elem())
	case reflect.Pointer:
		return w.addPointer(v)
	case reflect.Struct:
		return w.addEach(v.NumField(), v.Field)
	case reflect.Slice:
		if kind := v.Type().Elem().Kind(); reflect.Bool <= kind && kind <= reflect.Complex128 {
			_, _ = w.hash.Write(unsafe.Slice((*byte)(v.UnsafePointer()), v.Len()*int(v.Type().Elem().Size())))
			return true
		}
		return w.addEach(v.Len(), v.Index)
	case reflect.Array:
		return w.addEach(v.Len(), v.Index)
	case reflect.Invalid, reflect.Func:
		return true
	}
	_, _ = fmt.Fprint(&w.hash, v, " ")
	return true
}

func (w *walk) addPointer(v reflect.Value) bool {
	_, _ = fmt.Fprint(&w.hash, v.Pointer(), " ")
	at := visit{v.Pointer(), v.Type()}
	// A node leads to its whole graph, and a type, as in a dtype, never changes.
	if w.seen[at] || v.Type() == reflect.TypeFor[*G.Node]() || v.Type().Implements(reflect.TypeFor[reflect.Type]()) {
		return true
	}
	w.seen[at] = true
	return w.add(v.Elem())
}

func (w *walk) addEach(count int, part func(int) reflect.Value) bool {
	for i := range count {
		if !w.add(part(i)) {
			return false
		}
	}
	return true
}
