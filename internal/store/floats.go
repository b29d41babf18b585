package store

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// StatePrefix starts the names of the tensors that are not weights.
const StatePrefix = "amp/"

// Add appends floating-point elements, which are converted to a type when they are written.
func (f *File) Add(backend kernel.Backend, name string, shape []int, src mem.View, t mem.Type) {
	f.Tensors = append(f.Tensors, Tensor{Name: name, Dtype: FloatNames[t], Shape: shape, WriteTo: func(w io.Writer) error {
		data, err := Converted(backend, src, t)
		if err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
		return Bytes(mem.As[byte](data))(w)
	}})
}

// ErrOverflow says that a finite number would become Inf.
var ErrOverflow = errors.New("a finite value would become Inf; bf16 and fp32 have a wider range than fp16")

// Converted returns the elements of src, dense and of type t. They are src's own if they are so already.
func Converted(backend kernel.Backend, src mem.View, t mem.Type) (mem.Buffer, error) {
	n := src.Layout.Count()
	if src.Type == t && src.Layout.IsDense() {
		return src.Slice(0, n), nil
	}
	dst := mem.Alloc(t, n)
	if backend.Copy(dst.Whole(), src); src.Type == t || backend.Finite(dst) {
		return dst, nil
	}
	before, after := make([]float64, n), make([]float64, n)
	backend.Copy(mem.Of(mem.F64, before).Whole(), src)
	backend.Copy(mem.Of(mem.F64, after).Whole(), dst.Whole())
	for i, x := range before {
		if x-x == 0 && after[i]-after[i] != 0 {
			return dst, fmt.Errorf("%v in %v: %w", x, t, ErrOverflow)
		}
	}
	return dst, nil
}

// Want is a floating-point tensor that a file should have.
type Want struct {
	Name     string
	Shape    []int
	Type     mem.Type
	Optional bool
}

// Take returns the wanted tensors by name, converted. Its error lists all that are missing, surplus
// or misshapen.
func (f *File) Take(backend kernel.Backend, wanted []Want) (map[string]mem.Buffer, error) {
	left, taken := map[string]Tensor{}, map[string]mem.Buffer{}
	for _, t := range f.Tensors {
		left[t.Name] = t
	}
	var problems []string
	for _, want := range wanted {
		t, found := left[want.Name]
		delete(left, want.Name)
		switch from, isFloat := t.Float(); {
		case !found && want.Optional:
		case !found:
			problems = append(problems, fmt.Sprintf("%q is missing", want.Name))
		case !mem.SameShape(t.Shape, want.Shape):
			problems = append(problems, fmt.Sprintf("%q is misshapen: %v, not %v", t.Name, t.Shape, want.Shape))
		case !isFloat:
			problems = append(problems, fmt.Sprintf("%q is %s, not floating-point", t.Name, t.Dtype))
		default:
			data, err := t.Read()
			if err == nil {
				src := mem.Of(from, data)
				src.Len /= from.Size()
				taken[t.Name], err = Converted(backend, src.Whole(), want.Type)
			}
			if err != nil {
				problems = append(problems, fmt.Sprintf("%q: %v", t.Name, err))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(left)) {
		problems = append(problems, fmt.Sprintf("%q is surplus", name))
	}
	if problems != nil {
		return nil, fmt.Errorf("the file does not fit the model: %s", strings.Join(problems, "; "))
	}
	return taken, nil
}
