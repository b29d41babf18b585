// Package formats reads tensors from the files that people have: safetensors, PyTorch's, numpy's and
// gob, in one file or in shards. It never runs code from a file.
package formats

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/store"
)

// Source is the tensors under a path. They are read when they are asked for, so it must be closed.
type Source struct {
	// File has the tensors of all the parts.
	*store.File
	// Parts is the one file, or the shards.
	Parts []Part
	// Index is nil unless the path led to shards.
	Index *Index

	files openFiles
}

// Part is one file of a source.
type Part struct {
	*store.File
	Path   string
	Format Format
}

// Format is a kind of file.
type Format uint8

// The formats.
const (
	Safetensors Format = iota
	PyTorch
	Numpy
	Gob
)

// Open reads the headers of a file, of the shards that an index lists, or of the model in a folder.
// A file that has a checksum of ours is read through.
func Open(path string) (*Source, error) {
	s := &Source{}
	index, err := findIndex(path)
	switch {
	case err != nil:
	case index == nil:
		s.File, err = s.add(path)
	default:
		err = s.addShards(index)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close may be called more than once.
func (s *Source) Close() { s.files.closeFirst(len(s.files.latest)) }

func (s *Source) add(path string) (*store.File, error) {
	file, err := s.files.add(path)
	if err != nil {
		return nil, err
	}
	part, err := Read(file, file.info.Size(), path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	s.Parts = append(s.Parts, part)
	return part.File, nil
}

// Read is Open for a single file.
func Read(r io.ReaderAt, size int64, path string) (part Part, err error) {
	part.Path = path
	if part.File, part.Format, err = readAny(r, size, path); err != nil {
		return part, err
	}
	seen := map[string]bool{}
	for _, t := range part.Tensors {
		if seen[t.Name] {
			return part, fmt.Errorf("the name %q comes twice", t.Name)
		}
		seen[t.Name] = true
	}
	return part, part.Verify()
}

// OtherExtensions is those by which other programs would take a file for something other than safetensors.
var OtherExtensions = []string{".pt", ".pth", ".npy", ".npz", ".onnx", ".gguf", ".h5", ".pkl", ".gob"}

// HasExtension ignores case, since some systems and people write it in capitals.
func HasExtension(path string, extensions ...string) bool {
	return slices.ContainsFunc(extensions, func(extension string) bool { return WithoutExtension(path, extension) != path })
}

// WithoutExtension cuts off an extension in any case.
func WithoutExtension(path, extension string) string {
	if stem := len(path) - len(extension); stem >= 0 && strings.EqualFold(path[stem:], extension) {
		return path[:stem]
	}
	return path
}

// readAny tells the format from the first bytes, since gob and PyTorch files go by any name.
func readAny(r io.ReaderAt, size int64, path string) (file *store.File, format Format, err error) {
	head := make([]byte, 512)
	_, _ = r.ReadAt(head, 0) // a short file is refused below
	starts := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }
	switch {
	case starts("\x93NUMPY"):
		open := func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(r, 0, size)), nil }
		t, err := readNpy(WithoutExtension(filepath.Base(path), ".npy"), open, size)
		return &store.File{Tensors: []store.Tensor{t}}, Numpy, err
	case starts("PK\x03\x04") || starts("PK\x05\x06"):
		return readZip(r, size)
	case starts("\x80") && bytes.Contains(head[:32], []byte(legacyMagic)), starts(legacyMagicText):
		file, err = readLegacyTorch(r, size)
		return file, PyTorch, err
	case starts("version https://git-lfs"):
		return nil, format, errors.New("it is only a pointer of Git LFS; fetch the file with git lfs pull")
	case head[8] == '{' && head[7] == 0:
		file, err = store.ReadSafetensors(r, size)
		return file, Safetensors, err
	case bytes.HasPrefix(head[257:], []byte("ustar")):
		file, err = readTorchTar(r, size)
		return file, PyTorch, err
	case HasExtension(path, ".onnx"):
		return nil, format, errors.New("ONNX can only be written")
	case HasExtension(path, ".safetensors"):
		file, err = store.ReadSafetensors(r, size)
		return file, Safetensors, err
	}
	file, err = readGob(io.NewSectionReader(r, 0, size))
	return file, Gob, err
}

func readZip(r io.ReaderAt, size int64) (file *store.File, format Format, err error) {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return nil, format, fmt.Errorf("the file is truncated, or is neither an .npz nor PyTorch's: %w", err)
	}
	for _, member := range archive.File {
		if folder, found := strings.CutSuffix(member.Name, "/data.pkl"); found {
			file, err = readTorch(r, archive, folder)
			return file, PyTorch, err
		}
	}
	file, err = readNpz(archive)
	return file, Numpy, err
}
