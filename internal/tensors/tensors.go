// Package tensors sees gorgonia's values as memory, and makes new ones.
package tensors

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/mem"
)

var dtypes = [mem.Bytes]tensor.Dtype{
	mem.F32: tensor.Float32, mem.F64: tensor.Float64, mem.Int: tensor.Int, mem.Bool: tensor.Bool,
}

// Register adds a narrow dtype. Package dtypes calls it when the program starts.
func Register(t mem.Type, element any) tensor.Dtype {
	dtypes[t] = tensor.Dtype{Type: reflect.TypeOf(element)}
	tensor.Register(dtypes[t])
	return dtypes[t]
}

// TypeOf returns how the elements of a dtype are stored: Bytes, if the kernels do not know it.
func TypeOf(dt tensor.Dtype) mem.Type {
	if i := slices.Index(dtypes[:], dt); i >= 0 && dt.Type != nil {
		return mem.Type(i)
	}
	return mem.Bytes
}

// DtypeOf is the reverse of TypeOf.
func DtypeOf(t mem.Type) tensor.Dtype { return dtypes[t] }

// Shape returns the shape under which the kernels see a tensor. Bytes add an axis.
func Shape(dt tensor.Dtype, shape []int) []int {
	if TypeOf(dt) == mem.Bytes {
		return append(slices.Clone(shape), int(dt.Size()))
	}
	return slices.Clone(shape)
}

// IsNil reports whether v is nil, or a nil pointer.
func IsNil(v any) bool {
	r := reflect.ValueOf(v)
	return !r.IsValid() || r.Kind() == reflect.Pointer && r.IsNil()
}

// View returns the memory of v, and where its elements lie in it.
func View(v G.Value) (mem.View, error) {
	if IsNil(v) {
		return mem.View{}, errors.New("the value is nil")
	}
	if v.Dtype().Type == nil {
		return mem.View{}, errors.New("the tensor has no dtype")
	}
	t, shape := TypeOf(v.Dtype()), []int(v.Shape())
	unit := int(v.Dtype().Size()) / t.Size()
	if _, ok := v.(G.Scalar); ok {
		return mem.Buffer{Data: reflect.ValueOf(v).UnsafePointer(), Len: unit, Type: t}.Whole(), nil
	}
	dense, ok := v.(*tensor.Dense)
	if !ok || !dense.IsNativelyAccessible() {
		return mem.View{}, fmt.Errorf("a %T is not a dense tensor in main memory", v)
	}
	layout := mem.Layout{Shape: shape, Strides: dense.Strides()}
	if len(layout.Strides) != len(shape) {
		// Package tensor gives a row or a column a single stride, and a single number none.
		layout = mem.Dense(shape...)
		if len(dense.Strides()) == 1 {
			layout.Strides = slices.Repeat(dense.Strides(), len(shape))
		}
	}
	if t == mem.Bytes {
		strides := make([]int, len(shape), len(shape)+1)
		for i, stride := range layout.Strides {
			strides[i] = stride * unit
		}
		layout = mem.Layout{Shape: Shape(v.Dtype(), shape), Strides: append(strides, 1)}
	}
	buffer := mem.Buffer{Data: unsafe.Pointer(unsafe.SliceData(dense.Raw)), Len: len(dense.Raw) / t.Size(), Type: t}
	if layout.Count() > 0 && !layout.Within(buffer.Len) {
		return mem.View{}, fmt.Errorf("a tensor of shape %v and strides %v does not fit its %d elements", v.Shape(), dense.Strides(), buffer.Len/unit)
	}
	return mem.View{Buffer: buffer, Layout: layout}, nil
}

// HasView reports true only if View would return the given one, which is floating-point. It is several times as fast.
func HasView(v G.Value, view *mem.View) bool {
	dense, ok := v.(*tensor.Dense)
	if !ok || dense == nil || view.Data == nil || !view.Type.IsAnyFloat() {
		return false
	}
	sameMemory := unsafe.Pointer(unsafe.SliceData(dense.Raw)) == view.Data && len(dense.Raw) == view.Size() && dense.Dtype() == dtypes[view.Type]
	return sameMemory && view.Layout.Offset == 0 && slices.Equal(dense.Shape(), view.Layout.Shape) && slices.Equal(dense.Strides(), view.Layout.Strides)
}

// NewDense returns a tensor of zeros, and its memory.
func NewDense(dt tensor.Dtype, shape []int) (*tensor.Dense, mem.Buffer) {
	n := mem.Count(shape)
	backing := reflect.MakeSlice(reflect.SliceOf(dt.Type), n, n)
	dense := tensor.New(tensor.WithShape(shape...), tensor.WithBacking(backing.Interface()))
	t := TypeOf(dt)
	return dense, mem.Buffer{Data: backing.UnsafePointer(), Len: n * int(dt.Size()) / t.Size(), Type: t}
}

var scalars = map[tensor.Dtype]reflect.Type{
	tensor.Float32: reflect.TypeFor[G.F32](), tensor.Float64: reflect.TypeFor[G.F64](), tensor.Bool: reflect.TypeFor[G.B](),
	tensor.Int: reflect.TypeFor[G.I](), tensor.Int32: reflect.TypeFor[G.I32](), tensor.Int64: reflect.TypeFor[G.I64](),
	tensor.Uint8: reflect.TypeFor[G.U8](),
}

// New is like NewDense, but gives one of gorgonia's scalars for a shape with no axes.
func New(dt tensor.Dtype, shape []int) (G.Value, mem.Buffer) {
	if scalar, ok := scalars[dt]; ok && len(shape) == 0 {
		v := reflect.New(scalar).Interface().(G.Value)
		view, _ := View(v)
		return v, view.Buffer
	}
	return NewDense(dt, shape)
}

// CheckRoom returns an error if there is no memory for such a tensor.
func CheckRoom(dt tensor.Dtype, shape []int) error {
	return mem.CheckRoom(mem.Count(shape) * int(dt.Size()))
}

// Alias returns another tensor of the same elements, if v is a plain dense one, and otherwise v.
func Alias(v G.Value) G.Value {
	if dense, ok := v.(*tensor.Dense); ok && !dense.IsMaterializable() {
		return dense.ShallowClone()
	}
	return v
}

// Precision returns the format that a user's choice of precision names.
func Precision(dt tensor.Dtype) (mem.Type, error) {
	t := TypeOf(dt)
	if !t.IsHalf() && t != mem.F32 {
		return t, fmt.Errorf("the precision %v is not dtypes.BFloat16, dtypes.Float16 or tensor.Float32", dt.Type)
	}
	return t, nil
}
