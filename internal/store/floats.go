package store

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// StatePrefix starts the names of the tensors that are not weights.
const StatePrefix = "amp/"

// Add appends elements, which are converted to a type when they are written.
func (f *File) Add(backend kernel.Backend, name string, shape []int, src mem.View, t mem.Type) {
	f.AddFrom(backend, name, shape, func() (mem.View, error) { return src, nil }, t)
}

// AddFrom is Add for elements that are fetched each time that they are written.
func (f *File) AddFrom(backend kernel.Backend, name string, shape []int, fetch func() (mem.View, error), t mem.Type) {
	f.Tensors = append(f.Tensors, Tensor{Name: name, Dtype: Dtypes[t], Shape: shape, WriteTo: func(w io.Writer) error {
		src, err := fetch()
		if err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
		data, err := Converted(backend, src, t)
		if err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
		return Bytes(mem.As[byte](data))(w)
	}})
}

// ErrOverflow says that a number is past the range of a type.
var ErrOverflow = errors.New("a finite value would become Inf, or be cut off; bf16 and fp32 have a wider range than fp16 and FP8")

// Converted returns the elements of src, dense and of type t. They are src's own if they are so already.
func Converted(backend kernel.Backend, src mem.View, t mem.Type) (mem.Buffer, error) {
	n := src.Layout.Count()
	if src.Type == t && src.Layout.IsDense() {
		return src.Slice(0, n), nil
	}
	dst := mem.Alloc(t, n)
	return dst, convert(backend, dst, src)
}

func convert(backend kernel.Backend, dst mem.Buffer, src mem.View) error {
	if backend.Copy(dst.Whole(), src); src.Type == dst.Type || !dst.Type.IsFP8() && backend.Finite(dst) {
		return nil
	}
	before, after := make([]float64, dst.Len), make([]float64, dst.Len)
	backend.Copy(mem.Of(mem.F64, before).Whole(), src)
	backend.Copy(mem.Of(mem.F64, after).Whole(), dst.Whole())
	// E4M3 has no Inf to show an overflow. This is the tie past its largest number.
	const e4m3Range = 464
	for i, x := range before {
		if x-x == 0 && after[i]-after[i] != 0 || dst.Type == mem.E4M3 && math.Abs(x) > e4m3Range {
			return fmt.Errorf("%v in %v: %w", x, dst.Type, ErrOverflow)
		}
	}
	return nil
}
