package frontend

import (
	"reflect"
	"runtime"
	"sync"
	"weak"

	"github.com/ampgorgonia/amp/internal/train"
)

// attachments is the one table of what hangs on objects of the user's. Programs make new machines
// for one graph, and new graphs for one solver, so some state has to outlive a machine.
var attachments sync.Map

type attachmentKey struct {
	owner weak.Pointer[byte]
	kind  reflect.Type
}

// Attached returns the T of an owner, which starts as zero and lasts as long as the owner does. It
// must not point to the owner, or neither is ever freed. An owner that is no pointer has no
// identity, and gets a new T each time.
func Attached[T any](owner any) *T {
	v := reflect.ValueOf(owner)
	if v.Kind() != reflect.Pointer || v.IsNil() || v.Type().Elem().Size() == 0 {
		return new(T)
	}
	object := (*byte)(v.UnsafePointer())
	key := attachmentKey{weak.Make(object), reflect.TypeFor[T]()}
	value, found := attachments.Load(key)
	if found {
		return value.(*T)
	}
	if value, found = attachments.LoadOrStore(key, new(T)); !found {
		runtime.AddCleanup(object, attachments.Delete, any(key))
	}
	return value.(*T)
}

type courses struct{ training, evaluation train.Course }

// CourseOf returns the course that stays with a solver or a graph. Machines in evaluation mode have
// their own, so that they move neither the scale nor the random numbers of those that train.
func CourseOf(owner any, eval bool) *train.Course {
	if eval {
		return &Attached[courses](owner).evaluation
	}
	return &Attached[courses](owner).training
}
