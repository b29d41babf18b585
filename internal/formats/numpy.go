package formats

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// numpyTypes lists the ways to spell each type. C's long has 8 bytes here, as on Linux and macOS.
var numpyTypes = map[string]string{
	"F16": "f2 e float16 half", "F32": "f4 f float32 single", "F64": "f8 d float64 double float", "BOOL": "b1 ? bool bool_",
	"I8": "i1 b int8 byte", "I16": "i2 h int16 short", "I32": "i4 i int32 intc", "I64": "i8 l q n p int64 int int_ intp long longlong",
	"U8": "u1 B uint8 ubyte", "U16": "u2 H uint16 ushort", "U32": "u4 I uint32 uintc", "U64": "u8 L Q N P uint64 uint uintp ulong ulonglong",
}

func numpyType(descr string) string {
	for dtype, spellings := range numpyTypes {
		if slices.Contains(strings.Fields(spellings), strings.TrimLeft(descr, "<>|=")) {
			return dtype
		}
	}
	return ""
}

var errNoNumber = errors.New("not a real number")

func readNpz(archive *zip.Reader) (*store.File, error) {
	file := &store.File{}
	for _, member := range archive.File {
		name := WithoutExtension(member.Name, ".npy")
		if name == member.Name || strings.HasPrefix(name, "__MACOSX/") {
			file.LeftOut = append(file.LeftOut, fmt.Sprintf("%q is left out, since it is no array", member.Name))
			continue
		}
		if isImplausible(member) {
			return nil, fmt.Errorf("array %q is truncated", name)
		}
		switch t, err := readNpy(name, member.Open, int64(member.UncompressedSize64)); {
		case errors.Is(err, errNoNumber):
			file.LeftOut = append(file.LeftOut, err.Error()+", so it is left out")
		case err != nil:
			return nil, err
		default:
			file.Tensors = append(file.Tensors, t)
		}
	}
	if file.Tensors == nil && file.LeftOut != nil {
		return nil, fmt.Errorf("it is no .npz of numbers, nor PyTorch's: %s", file.LeftOut[0])
	}
	return file, nil
}

// readNpy reads the header of an array in a file of the given size.
func readNpy(name string, open func() (io.ReadCloser, error), size int64) (store.Tensor, error) {
	r, err := open()
	if err != nil {
		return store.Tensor{}, fmt.Errorf("array %q: %w", name, err)
	}
	header, err := readNpyHeader(r)
	_ = r.Close() // it was only read
	if err != nil {
		return store.Tensor{}, fmt.Errorf("array %q: %w", name, err)
	}
	t := store.Tensor{Name: name, Dtype: numpyType(header.descr), Shape: header.shape}
	if t.Dtype == "" {
		return t, fmt.Errorf("array %q has the type %q, which is %w", name, header.descr, errNoNumber)
	}
	want, err := t.Size()
	if err != nil {
		return t, err
	} else if want != size-header.size {
		return t, fmt.Errorf("array %q is truncated or overlong: it has %d bytes, and its shape needs %d", name, size-header.size, want)
	}
	t.WriteTo = func(w io.Writer) error { return copyOpened(w, open, header.size, want) }
	layout := mem.Dense(t.Shape...)
	if header.columnMajor {
		layout = mem.Dense(layout.Reversed().Shape...).Reversed()
	}
	return inOrder(t, layout, strings.HasPrefix(header.descr, ">")), nil
}
