package main

import (
	"archive/zip"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

var numpyTypes = map[string]string{
	"f2": "F16", "f4": "F32", "f8": "F64", "b1": "BOOL",
	"i1": "I8", "i2": "I16", "i4": "I32", "i8": "I64", "u1": "U8", "u2": "U16", "u4": "U32", "u8": "U64",
}

func readNpz(r io.ReaderAt, size int64) (*store.File, error) {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return nil, fmt.Errorf("the file is truncated or is no .npz: %w", err)
	}
	file := &store.File{}
	for _, member := range archive.File {
		if !strings.HasSuffix(member.Name, ".npy") {
			return nil, fmt.Errorf("it holds %q, so it is no .npz; save a PyTorch model as safetensors first", member.Name)
		}
		t, err := readNpy(strings.TrimSuffix(member.Name, ".npy"), member.Open, int64(member.UncompressedSize64))
		if err != nil {
			return nil, err
		}
		file.Tensors = append(file.Tensors, t)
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
	t := store.Tensor{Name: name, Dtype: numpyTypes[strings.TrimLeft(header.descr, "<>|=")], Shape: header.shape}
	if t.Dtype == "" {
		return t, fmt.Errorf("array %q has the type %q, which is not a real number", name, header.descr)
	}
	want, err := t.Size()
	if err != nil {
		return t, err
	} else if want != size-header.size {
		return t, fmt.Errorf("array %q is truncated or overlong: it has %d bytes, and its shape needs %d", name, size-header.size, want)
	}
	t.WriteTo = func(w io.Writer) error {
		r, err := open()
		if err != nil {
			return err
		}
		defer func() { _ = r.Close() }()
		if err = store.CopyN(io.Discard, r, header.size); err == nil {
			err = store.CopyN(w, r, want)
		}
		if err == nil {
			_, err = io.Copy(io.Discard, r) // a zip file's checksum is compared at the end
		}
		return err
	}
	return inOrder(t, header.columnMajor, strings.HasPrefix(header.descr, ">")), nil
}

// inOrder makes a tensor row-major and little-endian, in memory, if it is not.
func inOrder(t store.Tensor, columnMajor, bigEndian bool) store.Tensor {
	if !columnMajor && !bigEndian || slices.Contains(t.Shape, 0) {
		return t
	}
	stored := t
	t.WriteTo = func(w io.Writer) error {
		data, err := stored.Read()
		if err != nil {
			return err
		}
		layout := mem.Dense(slices.Clone(t.Shape)...)
		if columnMajor {
			slices.Reverse(layout.Shape)
			layout = mem.Dense(layout.Shape...)
			slices.Reverse(layout.Shape)
			slices.Reverse(layout.Strides)
		}
		size, ordered := len(data)/layout.Count(), make([]byte, 0, len(data))
		for i := range layout.Count() {
			if ordered = append(ordered, data[layout.At(i)*size:][:size]...); bigEndian {
				slices.Reverse(ordered[i*size:])
			}
		}
		return store.Bytes(ordered)(w)
	}
	return t
}
