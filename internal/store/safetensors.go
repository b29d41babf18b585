// Package store reads and writes files of tensors.
//
// It has its own code for safetensors, because github.com/nlpodyssey/safetensors needs a whole file
// in one slice and refuses the dtypes that it does not know, which a converter must pass through.
package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ampgorgonia/amp/internal/mem"
)

// MaxHeader is the format's limit on the size of its header.
const MaxHeader = 100_000_000

const metadataKey = "__metadata__"

// FormatKey is the metadata that says whose layout the tensors have. Python's loaders ask for FormatPyTorch.
const (
	FormatKey     = "format"
	FormatPyTorch = "pt"
)

// TiedKey starts the metadata that names, for a tensor, another that it is one with.
const TiedKey = "amp.tied."

// bits is the size of each dtype of the format.
var bits = map[string]int64{
	"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "BOOL": 8, "U8": 8, "I8": 8,
	"F8_E5M2": 8, "F8_E4M3": 8, "F8_E8M0": 8, "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8,
	"I16": 16, "U16": 16, "F16": 16, "BF16": 16, "I32": 32, "U32": 32, "F32": 32, "C64": 64, "F64": 64, "I64": 64, "U64": 64,
}

// Dtypes holds the format's name for each of our types.
var Dtypes = []string{
	mem.F32: "F32", mem.BF16: "BF16", mem.F16: "F16", mem.F64: "F64", mem.E4M3: "F8_E4M3", mem.E5M2: "F8_E5M2",
	mem.Int: fmt.Sprint("I", strconv.IntSize), mem.Bool: "BOOL", mem.Bytes: "U8",
}

// Tensor is a dense, little-endian tensor of a file.
type Tensor struct {
	Name, Dtype string
	Shape       []int
	// WriteTo writes its bytes.
	WriteTo func(io.Writer) error
	// Held is its bytes, if Load has read them. They last as long as the file's Memory.
	Held mem.Buffer

	// Place is equal for tensors that are one in their file. It may be empty.
	Place string

	section *io.SectionReader
}

// File is tensors, and text about them.
type File struct {
	Tensors  []Tensor
	Metadata map[string]string
	// LeftOut says what else the file holds, which is no tensor that we can read.
	LeftOut []string
	// Memory is nil unless Load has read the file.
	Memory *mem.Block
}

// ByName returns the tensors of f.
func (f *File) ByName() map[string]Tensor {
	all := make(map[string]Tensor, len(f.Tensors))
	for _, t := range f.Tensors {
		all[t.Name] = t
	}
	return all
}

// Ties returns, by the name of a tensor, others that the metadata says it has. Python's safetensors stores only one of them.
func (f *File) Ties() map[string][]string {
	all, ties := f.ByName(), map[string][]string{}
	for _, key := range slices.Sorted(maps.Keys(f.Metadata)) {
		name, isOurs := strings.CutPrefix(key, TiedKey)
		_, isStored := all[name]
		other := f.Metadata[key]
		switch _, isTensor := all[other]; {
		case !isTensor:
		case isOurs && isStored:
			ties[other], ties[name] = append(ties[other], name), append(ties[name], other)
		case !isStored && strings.Contains(key, ".") && !strings.HasPrefix(key, "amp."):
			ties[other] = append(ties[other], name)
		}
	}
	return ties
}

// Float returns the type of t, if it is a floating-point one that the kernels convert.
func (t Tensor) Float() (mem.Type, bool) {
	i := slices.Index(Dtypes, t.Dtype)
	return mem.Type(max(i, 0)), i >= 0 && mem.Type(i).IsAnyFloat()
}

// Size returns the number of bytes in t.
func (t Tensor) Size() (int64, error) {
	size, known := bits[t.Dtype]
	if !known {
		return 0, fmt.Errorf("tensor %q has the unknown dtype %q", t.Name, t.Dtype)
	}
	// The other sides of an empty tensor must be sane too.
	for _, side := range t.Shape {
		if side < 0 || size > math.MaxInt64/int64(max(side, 1)) {
			return 0, fmt.Errorf("the size of tensor %q, of shape %v, overflows", t.Name, t.Shape)
		}
		size *= int64(max(side, 1))
	}
	if slices.Contains(t.Shape, 0) {
		return 0, nil
	}
	return (size + 7) / 8, nil
}

// Bytes returns a WriteTo for data.
func Bytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// Read returns all the bytes of t.
func (t Tensor) Read() ([]byte, error) {
	var data bytes.Buffer
	size, err := t.Size()
	if err == nil {
		data.Grow(int(min(size, 64<<20))) // a compressed file can claim any size
		err = t.WriteTo(&data)
	}
	if err == nil && int64(data.Len()) != size {
		err = fmt.Errorf("tensor %q has %d bytes, but its shape needs %d", t.Name, data.Len(), size)
	}
	return data.Bytes(), err
}

type entry struct {
	Dtype   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

// ReadSafetensors checks the header of a file. The tensors are read from r when they are asked for.
func ReadSafetensors(r io.ReaderAt, size int64) (*File, error) {
	var length uint64
	if binary.Read(io.NewSectionReader(r, 0, size), binary.LittleEndian, &length) != nil {
		return nil, errors.New("the file is truncated: it ends before its header")
	} else if length > MaxHeader {
		return nil, fmt.Errorf("the header claims %d bytes, but the limit of safetensors is 100 MB", length)
	}
	start := 8 + int64(length)
	if start > size {
		return nil, errors.New("the file is truncated: it ends inside its header")
	}
	file, entries, err := readHeader(json.NewDecoder(io.NewSectionReader(r, 8, start-8)))
	if err != nil {
		return nil, fmt.Errorf("the header is not that of a safetensors file: %w", err)
	}
	slices.SortStableFunc(file.Tensors, func(a, b Tensor) int { return slices.Compare(entries[a.Name].Offsets, entries[b.Name].Offsets) })
	var end int64
	for i, t := range file.Tensors {
		from, to := entries[t.Name].Offsets[0], entries[t.Name].Offsets[1]
		switch want, err := t.Size(); {
		case err != nil:
			return nil, err
		case from < end:
			return nil, fmt.Errorf("tensor %q overlaps what comes before it", t.Name)
		case from > end:
			return nil, fmt.Errorf("there is a gap before tensor %q", t.Name)
		case to < from || to-from != want:
			return nil, fmt.Errorf("tensor %q has the offsets %d to %d, but its shape needs %d bytes", t.Name, from, to, want)
		case to > size-start:
			return nil, fmt.Errorf("the file is truncated: it ends inside tensor %q", t.Name)
		}
		file.Tensors[i].WriteTo = func(w io.Writer) error { return CopyN(w, io.NewSectionReader(r, start+from, to-from), to-from) }
		file.Tensors[i].section = io.NewSectionReader(r, start+from, to-from)
		end = to
	}
	if end != size-start {
		return nil, fmt.Errorf("%d bytes follow the last tensor", size-start-end)
	}
	return file, nil
}

// CopyN copies exactly n bytes, in pieces that suit a disk and the cache.
func CopyN(w io.Writer, r io.Reader, n int64) error {
	piece := make([]byte, min(n, 1<<19))
	for ; n > 0; n -= int64(len(piece)) {
		piece = piece[:min(n, int64(len(piece)))]
		if _, err := io.ReadFull(r, piece); err != nil {
			return fmt.Errorf("the data is truncated or unreadable: %w", err)
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// readHeader goes key by key, since a map would hide a name that comes twice.
func readHeader(d *json.Decoder) (*File, map[string]entry, error) {
	if token, err := d.Token(); token != json.Delim('{') {
		return nil, nil, cmp.Or(err, errors.New("it is no JSON object"))
	}
	file, entries := &File{}, map[string]entry{}
	for d.More() {
		token, err := d.Token()
		name, _ := token.(string)
		var e entry
		if _, twice := entries[name]; err == nil && twice {
			err = fmt.Errorf("the name %q comes twice", name)
		} else if err == nil && name == metadataKey {
			err = d.Decode(&file.Metadata)
		} else if err == nil {
			if err = d.Decode(&e); err == nil && (len(e.Offsets) != 2 || e.Shape == nil) {
				err = fmt.Errorf("tensor %q lacks its shape or its two offsets", name)
			}
			file.Tensors = append(file.Tensors, Tensor{Name: name, Dtype: e.Dtype, Shape: e.Shape})
		}
		if entries[name] = e; err != nil {
			return nil, nil, err
		}
	}
	_, err := d.Token()
	return file, entries, err
}

// WriteSafetensors writes the widest dtypes first, which aligns every tensor.
func (f *File) WriteSafetensors(w io.Writer) error {
	tensors := slices.Clone(f.Tensors)
	slices.SortStableFunc(tensors, func(a, b Tensor) int { return cmp.Compare(bits[b.Dtype], bits[a.Dtype]) })
	header := map[string]any{}
	if len(f.Metadata) > 0 {
		header[metadataKey] = f.Metadata
	}
	var end int64
	for _, t := range tensors {
		size, err := t.Size()
		if err != nil {
			return err
		} else if header[t.Name] != nil || t.Name == metadataKey || !utf8.ValidString(t.Name) {
			return fmt.Errorf("the name %q comes twice, is reserved, or is not UTF-8", t.Name)
		}
		header[t.Name] = entry{t.Dtype, append([]int{}, t.Shape...), []int64{end, end + size}}
		end += size
	}
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	if text = append(text, "       "[:-len(text)&7]...); len(text) > MaxHeader {
		return fmt.Errorf("the header would take %d bytes, but the limit of safetensors is 100 MB", len(text))
	}
	if _, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)); err != nil {
		return err
	}
	for _, t := range tensors {
		if err := t.WriteTo(w); err != nil {
			return err
		}
	}
	return nil
}
