package formats

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// containerKey is the metadata that lets a file go back to the Go type that it came from.
const containerKey = "amp.gob"

// containers is what a gob file may hold. A file may hold several single tensors in a row.
var containers = []reflect.Type{
	reflect.TypeFor[map[string]*tensor.Dense](), reflect.TypeFor[*tensor.Dense](), reflect.TypeFor[G.Value](),
	reflect.TypeFor[[]G.Value](), reflect.TypeFor[[]*tensor.Dense](), reflect.TypeFor[map[string]G.Value](),
}

var goTypes = map[string]tensor.Dtype{
	"F32": tensor.Float32, "F64": tensor.Float64, "BF16": dtypes.BFloat16, "F16": dtypes.Float16, "BOOL": tensor.Bool,
	"F8_E4M3": dtypes.Float8E4M3, "F8_E5M2": dtypes.Float8E5M2,
	"I8": tensor.Int8, "I16": tensor.Int16, "I32": tensor.Int32, "I64": tensor.Int64,
	"U8": tensor.Uint8, "U16": tensor.Uint16, "U32": tensor.Uint32, "U64": tensor.Uint64,
}

// intKey starts the metadata that marks a tensor of Go's int, which safetensors stores as I64.
const intKey = "amp.gob.int."

// registerScalars waits until a gob is met, since a program may register them under names of its own.
var registerScalars = sync.OnceFunc(func() {
	for _, scalar := range []any{new(G.F32), new(G.F64), new(G.I), new(G.I32), new(G.I64), new(G.U8), new(G.B)} {
		func() {
			defer func() { _ = recover() }() // which says that it has
			gob.Register(scalar)
		}()
	}
})

func readGob(r io.ReadSeeker) (*store.File, error) {
	registerScalars()
	var reasons []string
	for _, container := range containers {
		if _, err := r.Seek(0, io.SeekStart); err != nil {
			return nil, err
		}
		file, err := decodeAs(gob.NewDecoder(r), container)
		if err == nil {
			return file, nil
		}
		if !isMismatch(err) {
			reasons = append(reasons, ": "+err.Error())
		}
	}
	if file, err := readMixedStream(r); err == nil {
		return file, nil
	}
	return nil, fmt.Errorf("it is not safetensors, PyTorch's, .npy or .npz, nor a whole gob of a Value, *Dense, []Value or map[string]*Dense%s", append(reasons, "")[0])
}

// isMismatch reports whether an error only says that the file holds another type.
func isMismatch(err error) bool {
	text := err.Error()
	return strings.Contains(text, "local type") || strings.Contains(text, "local interface type") || strings.Contains(text, "type mismatch")
}

// readMixedStream reads tensors and bare scalars in a row. Gob drops a value that is asked for as
// another type, so each type takes a pass.
func readMixedStream(r io.ReadSeeker) (file *store.File, err error) {
	defer recoverMalformed(&err)
	values, count := map[int]G.Value{}, 0
	for _, kind := range []G.Value{new(tensor.Dense), new(G.F64), new(G.I), new(G.U8), new(G.B)} {
		if _, err := r.Seek(0, io.SeekStart); err != nil {
			return nil, err
		}
		d := gob.NewDecoder(r)
		for count = 0; ; count++ {
			value := reflect.New(reflect.TypeOf(kind).Elem()).Interface().(G.Value)
			if err := d.Decode(value); errors.Is(err, io.EOF) {
				break
			} else if err == nil {
				values[count] = value
			} else if !isMismatch(err) {
				return nil, err
			}
		}
	}
	if count == 0 || len(values) != count {
		return nil, errors.New("it holds other values too")
	}
	file = &store.File{Metadata: map[string]string{containerKey: reflect.TypeFor[*tensor.Dense]().String()}}
	for i := range count {
		err = errors.Join(err, addValue(file, strconv.Itoa(i), reflect.ValueOf(values[i])))
	}
	return file, err
}

// recoverMalformed must be deferred. Package tensor panics on what it did not write.
func recoverMalformed(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("a tensor is malformed: %v", r)
	}
}

func decodeAs(d *gob.Decoder, container reflect.Type) (file *store.File, err error) {
	defer recoverMalformed(&err)
	file = &store.File{Metadata: map[string]string{containerKey: container.String()}}
	for first := true; err == nil; first = false {
		decoded := reflect.New(container)
		if err = d.Decode(decoded.Interface()); errors.Is(err, io.EOF) && !first {
			return file, nil
		} else if err != nil {
			break
		}
		switch all := decoded.Elem(); all.Kind() {
		case reflect.Map:
			for _, key := range slices.SortedFunc(slices.Values(all.MapKeys()), func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) }) {
				err = errors.Join(err, addValue(file, key.String(), all.MapIndex(key)))
			}
		case reflect.Slice:
			for _, element := range all.Seq2() {
				err = errors.Join(err, addValue(file, strconv.Itoa(len(file.Tensors)), element))
			}
		default:
			err = addValue(file, strconv.Itoa(len(file.Tensors)), all)
		}
	}
	return nil, err
}

func addValue(file *store.File, name string, decoded reflect.Value) error {
	value, _ := decoded.Interface().(G.Value)
	view, err := tensors.View(value)
	if err != nil {
		return fmt.Errorf("tensor %q: %w", name, err)
	}
	t := store.Tensor{Name: name, Shape: value.Shape()}
	for dtype, dt := range goTypes {
		if dt == value.Dtype() {
			t.Dtype = dtype
		}
	}
	if value.Dtype() == tensor.Int {
		t.Dtype, file.Metadata[intKey+name] = fmt.Sprint("I", strconv.IntSize), "true"
	}
	// Strides of 0 could make a small file stand for a vast tensor.
	if size, err := t.Size(); err != nil || size > int64(view.Size()) {
		return fmt.Errorf("tensor %q, %v of shape %v, has no form in safetensors", name, value.Dtype(), t.Shape)
	}
	t.WriteTo = func(w io.Writer) error {
		backend, err := cpu.Backend()
		if err != nil {
			return err
		}
		data, _ := store.Converted(backend, view, view.Type)
		return store.Bytes(mem.As[byte](data))(w)
	}
	file.Tensors = append(file.Tensors, t)
	return nil
}

// WriteGob writes the container that the file came from, or else a map[string]*Dense.
func WriteGob(w io.Writer, file *store.File) error {
	registerScalars()
	container := containers[max(0, slices.IndexFunc(containers, func(t reflect.Type) bool { return t.String() == file.Metadata[containerKey] }))]
	ordered := slices.Clone(file.Tensors)
	slices.SortStableFunc(ordered, func(a, b store.Tensor) int {
		i, _ := strconv.Atoi(a.Name)
		j, _ := strconv.Atoi(b.Name)
		return i - j
	})
	all, element, encoder := reflect.New(container), container, gob.NewEncoder(w)
	if container.Kind() == reflect.Map {
		all.Elem().Set(reflect.MakeMap(container))
	}
	single := container.Kind() != reflect.Map && container.Kind() != reflect.Slice
	if !single {
		element = container.Elem()
	}
	for _, t := range ordered {
		value, err := goValue(t, file.Metadata[intKey+t.Name] != "", single || element.Kind() == reflect.Interface)
		switch {
		case err != nil:
			return err
		case single:
			if container.Kind() == reflect.Interface {
				all.Elem().Set(value)
				value = all // gob sends an interface as one only through a pointer
			}
			if err := encoder.EncodeValue(value); err != nil {
				return err
			}
		case container.Kind() == reflect.Map:
			all.Elem().SetMapIndex(reflect.ValueOf(t.Name), value)
		default:
			all.Elem().Set(reflect.Append(all.Elem(), value))
		}
	}
	if single {
		return nil
	}
	return encoder.Encode(all.Interface())
}

func goValue(t store.Tensor, isInt, mayBeScalar bool) (reflect.Value, error) {
	dt, known := goTypes[t.Dtype]
	if !known || slices.Contains(t.Shape, 0) {
		return reflect.Value{}, fmt.Errorf("gorgonia has no tensor like %q, which is %s of shape %v", t.Name, t.Dtype, t.Shape)
	} else if isInt && dt.Size() == tensor.Int.Size() {
		dt = tensor.Int
	}
	data, err := t.Read()
	if err != nil {
		return reflect.Value{}, err
	}
	value, buffer := tensors.New(dt, t.Shape)
	if _, isScalar := value.(G.Scalar); len(t.Shape) == 0 && (!isScalar || !mayBeScalar) {
		value, buffer = tensors.NewDense(dt, []int{1}) // package tensor cannot decode a *Dense with no axes
	}
	copy(mem.As[byte](buffer), data)
	return reflect.ValueOf(value), nil
}
