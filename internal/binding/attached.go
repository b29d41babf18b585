//go:build go1.24

// Package binding ties gorgonia's nodes and solvers to the engine's state: it reads what the program
// has bound before each run and step, and binds the results afterwards. No other package hangs anything
// on an object of the user's.
package binding

import (
	"reflect"
	"runtime"
	"sync"
	"weak"
)

// attachments is the one table of what hangs on objects of the user's. Programs make new machines
// for one graph, and new graphs for one solver, so some state has to outlive a machine.
var attachments sync.Map

type attachmentKey struct {
	owner weak.Pointer[byte]
	kind  reflect.Type
}

// addressOf returns nil for an owner that has no identity.
func addressOf(owner any) *byte {
	v := reflect.ValueOf(owner)
	if v.Kind() != reflect.Pointer || v.IsNil() || v.Type().Elem().Size() == 0 {
		return nil
	}
	return (*byte)(v.UnsafePointer())
}

// dropper is an attachment that wants to know when its owner has been collected.
type dropper interface{ drop() }

// Attached returns the T of an owner, which starts as zero and lasts as long as the owner does. It
// must not point to the owner, or neither is ever freed. An owner that is no pointer gets a new T each time.
func Attached[T any](owner any) *T {
	object := addressOf(owner)
	if object == nil {
		return new(T)
	}
	key := attachmentKey{weak.Make(object), reflect.TypeFor[T]()}
	if value, found := attachments.Load(key); found {
		return value.(*T)
	}
	value, found := attachments.LoadOrStore(key, new(T))
	if !found {
		runtime.AddCleanup(object, detach, key)
	}
	return value.(*T)
}

// lookUp is like Attached, but returns nil in place of a new T.
func lookUp[T any](owner any) *T {
	object := addressOf(owner)
	if object == nil {
		return nil
	}
	value, _ := attachments.Load(attachmentKey{weak.Make(object), reflect.TypeFor[T]()})
	found, _ := value.(*T)
	return found
}

func detach(key attachmentKey) {
	value, _ := attachments.LoadAndDelete(key)
	if d, ok := value.(dropper); ok {
		d.drop()
	}
}

// ref is a pointer that keeps nothing alive. Attachments use it for all that leads back to their owners.
type ref[T any] struct{ pointer weak.Pointer[T] }

func refTo[T any](target *T) ref[T] { return ref[T]{weak.Make(target)} }

// get returns nil once the target has been collected.
func (r ref[T]) get() *T { return r.pointer.Value() }
