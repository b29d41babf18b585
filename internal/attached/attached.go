// Package attached keeps a value beside an object of the user's, for as long as that object lives.
package attached

import (
	"reflect"
	"runtime"
	"sync"
	"weak"
)

// Map holds one T for each owner. A T must not point to its owner, or neither is ever freed.
type Map[T any] struct{ values sync.Map }

// Of returns the value of an owner, which starts as zero. An owner that is no pointer has no
// identity, and gets a new value each time.
func (m *Map[T]) Of(owner any) *T {
	v := reflect.ValueOf(owner)
	if v.Kind() != reflect.Pointer || v.IsNil() || v.Type().Elem().Size() == 0 {
		return new(T)
	}
	object := (*byte)(v.UnsafePointer())
	key := weak.Make(object)
	value, found := m.values.LoadOrStore(key, new(T))
	if !found {
		runtime.AddCleanup(object, m.values.Delete, any(key))
	}
	return value.(*T)
}
