package formats

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// unreadable says why a sound tensor is left out.
type unreadable string

func (u unreadable) Error() string { return string(u) }

var errTensor = errors.New("it is malformed")

// maker returns what follows "_rebuild_" in the name of one of PyTorch's functions, "wrapper" for a class that
// holds a tensor, "setstate" for the classes of the first releases, or else nothing.
func maker(o *object) string {
	name := o.class.lastName()
	switch function, rebuilds := strings.CutPrefix(name, "_rebuild_"); {
	case !strings.HasPrefix(string(o.class), "torch."):
		return ""
	case rebuilds:
		return function
	case name == "Parameter" || name == "Variable":
		return "wrapper"
	case strings.HasSuffix(name, "Tensor"):
		return "setstate"
	}
	return ""
}

func isTensor(o *object) bool { return maker(o) != "" }

// unwrapped returns the tensor within parameters and subclasses.
func unwrapped(o *object) *object {
	for depth := 0; o != nil && depth < maxNesting; depth++ {
		switch state, _ := o.state.(tuple); maker(o) {
		case "parameter", "parameter_with_state", "device_tensor_from_cpu_tensor":
			o = at[*object](o.args, 0)
		case "from_type", "from_type_v2":
			o = called(at[any](o.args, 0), at[any](o.args, 2))
		case "wrapper":
			o = at[*object](slices.Concat(state[:min(1, len(state))], o.args[:min(1, len(o.args))]), 0)
		default:
			return o
		}
	}
	return nil
}

// rebuild returns one tensor, or the parts of a nested one.
func rebuild(name string, o *object) (all []store.Tensor, err error) {
	if o = unwrapped(o); o == nil {
		return nil, errTensor
	}
	var t store.Tensor
	switch maker(o) {
	case "nested_tensor":
		return nested(name, o.args)
	case "sparse_tensor":
		t, err = sparse(o.args)
	case "qtensor":
		t, err = quantised(o.args)
	default:
		t, err = strided(o)
	}
	if t.Name = name; err != nil {
		return nil, err
	}
	return []store.Tensor{t}, nil
}

// strided reads an ordinary tensor.
func strided(o *object) (store.Tensor, error) {
	if o = unwrapped(o); o == nil {
		return store.Tensor{}, errTensor
	}
	var t store.Tensor
	var err error
	var flags *object
	switch maker(o) {
	case "setstate":
		state, _ := o.state.(tuple)
		t, err = viewOf(state, "")
	case "tensor", "tensor_v2":
		t, err = viewOf(o.args, "")
		flags = at[*object](o.args, 6)
	case "tensor_v3":
		t, err = viewOf(o.args, at[class](o.args, 6))
		flags = at[*object](o.args, 7)
	case "meta_tensor_no_storage":
		err = unreadable("on the meta device, without elements")
	default:
		err = unreadable(fmt.Sprintf("made by %.100s", o.class))
	}
	if err != nil || flags == nil {
		return t, err
	}
	return withFlags(t, flags.entries)
}

// viewOf takes a storage, an offset, a shape and strides. dtype, unless empty, overrides the storage's.
func viewOf(args tuple, dtype class) (store.Tensor, error) {
	from := at[*storage](args, 0)
	offset, isInt := at[any](args, 1).(int)
	layout := mem.Layout{Offset: offset, Shape: naturals(at[any](args, 2)), Strides: naturals(at[any](args, 3))}
	if from == nil || !isInt || offset < 0 || layout.Shape == nil || len(layout.Strides) != len(layout.Shape) {
		return store.Tensor{}, errTensor
	}
	t := store.Tensor{Dtype: from.dtype, Shape: layout.Shape}
	if dtype != "" {
		t.Dtype = torchTypes[dtype.lastName()]
	}
	if t.Dtype == "" {
		return t, unreadable("of a type that safetensors lacks")
	}
	return from.view(t, layout)
}

// naturals returns nil unless value is a short tuple of numbers from 0 up.
func naturals(value any) []int {
	items, ok := itemsOf(value)
	if !ok || len(items) > maxNesting {
		return nil
	}
	all := make([]int, len(items))
	for i, item := range items {
		if all[i], ok = item.(int); !ok || all[i] < 0 {
			return nil
		}
	}
	return all
}

// withFlags negates or conjugates the elements, where PyTorch has only noted that.
func withFlags(t store.Tensor, flags []any) (store.Tensor, error) {
	_, isFloat := t.Float()
	unit, _ := store.Tensor{Dtype: t.Dtype}.Size()
	for flag := range slices.Chunk(flags, 2) {
		switch name := at[string](flag, 0); {
		case !at[bool](flag, 1):
		case name == "neg" && isFloat, name == "conj" && t.Dtype == "C64":
			t = flipSigns(t, int(unit))
		case name == "neg" && t.Dtype == "C64":
			t = flipSigns(t, int(unit)/2)
		default:
			return t, unreadable(fmt.Sprintf("has the flag %.20q", name))
		}
	}
	return t, nil
}

// flipSigns flips the last bit in every group of so many bytes.
func flipSigns(t store.Tensor, group int) store.Tensor {
	stored := t
	t.Place = ""
	t.WriteTo = func(w io.Writer) error {
		return stored.EachPiece(func(_ int, piece []byte) error {
			for i := group - 1; i < len(piece); i += group {
				piece[i] ^= 0x80
			}
			return store.Bytes(piece)(w)
		})
	}
	return t
}

// quantised returns the numbers that the integers stand for. The fifth argument is (scheme, scale, zero point),
// or (scheme, scales, zero points, axis).
func quantised(args tuple) (store.Tensor, error) {
	t, err := viewOf(args, "")
	if err != nil {
		return t, err
	}
	params := at[tuple](args, 4)
	shape, axis := slices.Repeat([]int{1}, len(t.Shape)), at[int](params, 3)
	if len(params) > 3 {
		if axis < 0 || axis >= len(shape) {
			return t, errTensor
		}
		shape[axis] = t.Shape[axis]
	}
	scale, err := numbersIn(at[any](params, 1), shape)
	zero, zeroErr := numbersIn(at[any](params, 2), shape)
	if err := errors.Join(err, zeroErr); err != nil {
		return t, err
	}
	return t.Scaled(scale, &zero, nil)
}

// numbersIn takes a number, a list or a tensor.
func numbersIn(value any, shape []int) (t store.Tensor, err error) {
	items, isList := itemsOf(value)
	if o, isObject := value.(*object); isObject && !isList {
		t, err = strided(o)
	} else {
		if !isList {
			items = []any{value}
		}
		numbers := make([]float64, len(items))
		for i := range items {
			numbers[i] = at[float64](items, i) + float64(at[int](items, i))
		}
		t = store.Tensor{Dtype: "F64", Shape: []int{len(items)}, WriteTo: store.Bytes(mem.As[byte](mem.Of(mem.F64, numbers)))}
	}
	if err == nil && mem.Count(t.Shape) != mem.Count(shape) {
		err = errTensor
	}
	t.Shape = shape
	return t, err
}

// nested takes a buffer, and tensors of the parts' shapes, strides and offsets.
func nested(name string, args tuple) (parts []store.Tensor, err error) {
	const mostNumbers = 1 << 16
	var tables [3][]float64
	for i := range tables {
		t, err := strided(at[*object](args, i+1))
		if err != nil || mem.Count(t.Shape) > mostNumbers {
			return nil, errTensor
		}
		if tables[i], err = t.Numbers(); err != nil {
			return nil, err
		}
	}
	shapes, strides, offsets := tables[0], tables[1], tables[2]
	buffer := unwrapped(at[*object](args, 0))
	if buffer == nil || len(offsets) == 0 || len(shapes) != len(strides) || len(shapes)%len(offsets) != 0 {
		return nil, errTensor
	}
	rank := len(shapes) / len(offsets)
	row := func(table []float64, i int) (ints tuple) {
		for _, x := range table[i*rank:][:rank] {
			ints = append(ints, int(x))
		}
		return ints
	}
	for i, offset := range offsets {
		t, err := viewOf(tuple{at[any](buffer.args, 0), at[int](buffer.args, 1) + int(offset), row(shapes, i), row(strides, i)}, at[class](buffer.args, 6))
		if err != nil {
			return nil, err
		}
		t.Name = fmt.Sprint(name, ".", i)
		parts = append(parts, t)
	}
	return parts, nil
}
