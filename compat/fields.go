package compat

import (
	"path"
	"reflect"
	"runtime"
	"strings"

	G "gorgonia.org/gorgonia"
)

var gorgoniaPath = reflect.TypeFor[G.Node]().PkgPath()

// release returns the version of gorgonia that is linked, or the folder of a copy that has none.
func release() string { return releaseOf(G.NewGraph) }

// releaseOf looks at where a function was compiled from. Test binaries have no build information.
func releaseOf(function any) string {
	f := runtime.FuncForPC(reflect.ValueOf(function).Pointer())
	file, _ := f.FileLine(f.Entry())
	folder := path.Dir(file)
	return folder[strings.LastIndex(folder, "@")+1:]
}

// stockName returns the name of x's type if that is gorgonia's own, and otherwise "".
func stockName(x any) string {
	t := reflect.TypeOf(x)
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.PkgPath() != gorgoniaPath {
		return ""
	}
	return t.Name()
}

// fields reads the private fields of a struct, and remembers the first that was missing.
type fields struct {
	value reflect.Value
	err   error
}

func fieldsOf(x any) *fields {
	v := reflect.ValueOf(x)
	if v.Kind() == reflect.Pointer {
		return &fields{value: v.Elem()}
	}
	addressable := reflect.New(v.Type()).Elem()
	addressable.Set(v)
	return &fields{value: addressable}
}

func firstError(all ...*fields) error {
	for _, f := range all {
		if f.err != nil {
			return f.err
		}
	}
	return nil
}

func (f *fields) has(name string) bool { return f.value.FieldByName(name).IsValid() }

func (f *fields) lacks(name string, want reflect.Type) {
	if f.err == nil {
		f.err = missing(f.value.Type(), name, want)
	}
}

// pointer returns the address of a field of exactly type T.
func pointer[T any](f *fields, name string) *T {
	field := f.value.FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[T]() {
		f.lacks(name, reflect.TypeFor[T]())
		return new(T)
	}
	return (*T)(field.Addr().UnsafePointer())
}

func offset[T any](f *fields, name string) uintptr {
	return reflect.ValueOf(pointer[T](f, name)).Pointer() - f.value.UnsafeAddr()
}

// get returns a field whose type is T, a named form of it, or one that implements it.
func get[T any](f *fields, name string) (value T) {
	field, want := f.value.FieldByName(name), reflect.TypeFor[T]()
	if !field.IsValid() || !field.CanConvert(want) || field.Kind() != want.Kind() && want.Kind() != reflect.Interface {
		f.lacks(name, want)
		return value
	}
	value, _ = reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Convert(want).Interface().(T)
	return value
}
