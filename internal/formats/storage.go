package formats

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// torchTypes holds the names of PyTorch's storages and dtypes.
var torchTypes = map[string]string{
	"FloatStorage": "F32", "DoubleStorage": "F64", "HalfStorage": "F16", "BFloat16Storage": "BF16",
	"LongStorage": "I64", "IntStorage": "I32", "ShortStorage": "I16", "CharStorage": "I8",
	"ByteStorage": "U8", "BoolStorage": "BOOL", "ComplexFloatStorage": "C64", "UntypedStorage": "U8",
	"QInt8Storage": "I8", "QUInt8Storage": "U8", "QInt32Storage": "I32",
	"float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2", "float8_e8m0fnu": "F8_E8M0",
	"float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2fnuz": "F8_E5M2FNUZ",
	"uint16": "U16", "uint32": "U32", "uint64": "U64",
}

// otherSizes is the size of an element in the storages that safetensors has no dtype for.
var otherSizes = map[string]int{"ComplexDoubleStorage": 16, "QUInt4x2Storage": 1, "QUInt2x4Storage": 1}

// lastName leaves out the module, as in torch.cuda.FloatStorage.
func (c class) lastName() string { return string(c[strings.LastIndex(string(c), ".")+1:]) }

// storage is the memory that tensors are views of.
type storage struct {
	// dtype is empty if safetensors has none like it.
	dtype      string
	unit, size int64
	// start is where it lies in its block, which old files let storages share.
	start int64
	*block
}

// block is bytes of a file.
type block struct {
	bigEndian, isCompressed bool
	// copyRange writes some of them.
	copyRange func(w io.Writer, start, n int64) error
}

var errStorage = errors.New("a storage is malformed")

func newStorage(kind class, count int) (*storage, error) {
	s := &storage{dtype: torchTypes[kind.lastName()], unit: int64(otherSizes[kind.lastName()]), block: &block{}}
	if s.dtype != "" {
		s.unit, _ = store.Tensor{Dtype: s.dtype}.Size()
	}
	const mostElements = 1 << 56
	if s.size = s.unit * int64(count); count < 0 || int64(count) > mostElements || s.unit == 0 {
		return nil, fmt.Errorf("%w, or of the unknown type %.100q", errStorage, kind)
	}
	return s, nil
}

// part returns some of the elements of s.
func (s *storage) part(first, count int) (*storage, error) {
	if all := s.size / s.unit; first < 0 || count < 0 || int64(first) > all || int64(count) > all-int64(first) {
		return nil, errStorage
	}
	part := *s
	part.start, part.size = s.start+int64(first)*s.unit, int64(count)*s.unit
	return &part, nil
}

// lieAt says that the bytes of b start at an offset.
func (b *block) lieAt(r io.ReaderAt, offset int64) {
	b.copyRange = func(w io.Writer, start, n int64) error {
		return store.CopyN(w, io.NewSectionReader(r, offset+start, n), n)
	}
}

// view gives t the elements that a layout picks.
func (s *storage) view(t store.Tensor, layout mem.Layout) (store.Tensor, error) {
	size, err := t.Size()
	if t.WriteTo = store.Bytes(nil); err != nil || slices.Contains(t.Shape, 0) {
		return t, err
	}
	unit := size / int64(layout.Count())
	reach := float64(layout.Offset) // an integer could overflow
	for i, side := range layout.Shape {
		reach += float64(side-1) * float64(layout.Strides[i])
	}
	// Strides of 0 could make a small file stand for a vast tensor.
	if reach >= float64(s.size/unit) || size > max(s.size, mostImplied) {
		return t, fmt.Errorf("its shape %v does not fit the %d bytes of its storage", t.Shape, s.size)
	}
	start := s.start + int64(layout.Offset)*unit
	layout.Offset = 0
	t.Place = fmt.Sprintf("%p %d %s %v", s.block, start, t.Dtype, layout)
	if layout.End() > layout.Count() && !s.isCompressed {
		t.WriteTo = func(w io.Writer) error {
			g := gatherer{s.block, start, int(unit), make([]byte, size), new(bytes.Buffer)}
			return cmp.Or(g.gather(layout, mem.Dense(t.Shape...)), store.Bytes(g.elements)(w))
		}
		return inOrder(t, mem.Dense(t.Shape...), s.bigEndian), nil
	}
	t.WriteTo = func(w io.Writer) error { return s.copyRange(w, start, int64(layout.End())*unit) }
	return inOrder(t, layout, s.bigEndian), nil
}

// mostImplied is the most bytes of a tensor that repeats elements, or is sparse. They are streamed.
const mostImplied = 4 << 30

// storages holds those that a pickle has named, by their keys.
type storages map[string]*storage

// named takes PyTorch's ("storage", class, key, device, count). Before 1.6, None or a part's (key, first, count) follows.
func (all storages) named(id any) (any, error) {
	fields, _ := id.(tuple)
	if at[string](fields, 0) != "storage" {
		return &object{class: "a class of its own"}, nil
	}
	key := keyText(at[any](fields, 2), false)
	if all[key] == nil {
		s, err := newStorage(at[class](fields, 1), at[int](fields, 4))
		if err != nil {
			return nil, err
		}
		all[key] = s
	}
	if part := at[tuple](fields, 5); part != nil {
		return all[key].part(at[int](part, 1), at[int](part, 2))
	}
	return all[key], nil
}
