package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"

	"github.com/ampgorgonia/amp/internal/mem"
)

// The metadata of a sealed file: one that holds state of ours, under a checksum.
const (
	kindKey, versionKey, stateKey, checksumKey = "amp.kind", "amp.version", "amp.state", "amp.crc32c"
)

// The kinds of sealed file.
const (
	Checkpoint = "checkpoint"
	Model      = "converted model"
)

// versions holds the format version in which each kind is written.
var versions = map[string]int{Checkpoint: 2, Model: 3}

// Load reads a whole safetensors file into memory.
func Load(path string) (*File, error) {
	r, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	info, err := r.Stat()
	if err != nil {
		return nil, err
	}
	file, err := ReadSafetensors(r, info.Size())
	if err == nil {
		err = file.hold()
	}
	if err == nil {
		err = file.Verify()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// hold reads all the tensors into one block.
func (f *File) hold() error {
	starts := make([]int, len(f.Tensors)+1)
	for i, t := range f.Tensors {
		size, _ := t.Size() // the reader has checked it against the file's
		starts[i+1] = starts[i] + (int(size)/mem.Alignment+1)*mem.Alignment
	}
	block, err := mem.NewBlock(starts[len(f.Tensors)])
	if err != nil {
		return err
	}
	for i := range f.Tensors {
		t := &f.Tensors[i]
		size, _ := t.Size()
		data := block.Bytes[starts[i]:][:size]
		if _, err := io.ReadFull(t.section, data); err != nil {
			return fmt.Errorf("tensor %q is truncated or unreadable: %w", t.Name, err)
		}
		t.Held = mem.Of(mem.Bytes, data)
		t.WriteTo = func(w io.Writer) error {
			defer runtime.KeepAlive(block)
			return Bytes(data)(w)
		}
	}
	f.Memory = block
	return nil
}

// Save writes f atomically.
func (f *File) Save(path string) error { return Replace(path, f.WriteSafetensors) }

// IsSealed reports whether f has any sign of a seal.
func (f *File) IsSealed() bool { return cmp.Or(f.Metadata[kindKey], f.Metadata[checksumKey]) != "" }

// Kind is that of a sealed file, or else empty.
func (f *File) Kind() string { return f.Metadata[kindKey] }

// Version is the format version of a sealed file.
func (f *File) Version() int {
	n, _ := strconv.Atoi(f.Metadata[versionKey]) // the checksum covers it
	return n
}

// Checksum is the one that a sealed file claims.
func (f *File) Checksum() string { return f.Metadata[checksumKey] }

// Seal adds state, a format version and a checksum to f.
func (f *File) Seal(kind string, state any) error {
	text, err := json.Marshal(state)
	if err != nil {
		return err
	}
	f.Metadata = map[string]string{kindKey: kind, versionKey: strconv.Itoa(versions[kind]), stateKey: string(text)}
	f.Metadata[checksumKey], err = f.checksum()
	return err
}

// Unseal decodes the state of a file that has been verified.
func (f *File) Unseal(kind string, state any) error {
	if f.Metadata[kindKey] != kind {
		return fmt.Errorf("the file is no %s, but %s", kind, cmp.Or(f.Metadata[kindKey], "plain tensors"))
	}
	return json.Unmarshal([]byte(f.Metadata[stateKey]), state)
}

// BreakSeal drops the checksum and the state, for a file whose tensors are going to change.
func (f *File) BreakSeal() {
	for _, key := range []string{kindKey, versionKey, stateKey, checksumKey} {
		delete(f.Metadata, key)
	}
}

// Verify reads a sealed file through, and compares its checksum.
func (f *File) Verify() error {
	if !f.IsSealed() {
		return nil
	}
	if newest, known := versions[f.Metadata[kindKey]]; known && f.Version() > newest {
		return fmt.Errorf("the file has format version %d, but this release reads up to %d", f.Version(), newest)
	}
	if sum, err := f.checksum(); err != nil || sum != f.Metadata[checksumKey] {
		return errors.Join(errors.New("the file is corrupted: its checksum does not match"), err)
	}
	return nil
}

func (f *File) checksum() (string, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	_, _ = fmt.Fprintln(sum, f.Metadata[kindKey], f.Metadata[versionKey], f.Metadata[stateKey]) // a Hash cannot fail
	for _, t := range slices.SortedFunc(slices.Values(f.Tensors), func(a, b Tensor) int { return cmp.Compare(a.Name, b.Name) }) {
		_, _ = fmt.Fprintln(sum, t.Name, t.Dtype, t.Shape)
		if err := t.WriteTo(sum); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%08x", sum.Sum32()), nil
}
