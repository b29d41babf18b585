// Package fashion loads Fashion-MNIST for the examples. The data is Zalando's; see data/LICENSE.
package fashion

import (
	"compress/gzip"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"

	"gorgonia.org/tensor"
)

// The size of an image, and the number of kinds of garment.
const (
	Side    = 28
	Pixels  = Side * Side
	Classes = 10
)

// maxImages is the most that a file may hold.
const maxImages = 1 << 20

//go:embed data/*.gz
var embedded embed.FS

// Set is images with their labels.
type Set struct{ pixels, labels []byte }

// Load reads the four files of the full set from dir, gzipped or not. With an empty dir it returns
// the embedded subset: 4,000 training and 1,000 test images.
func Load(dir string) (train, test *Set, err error) {
	files := os.DirFS(dir)
	if dir == "" {
		files, _ = fs.Sub(embedded, "data")
	}
	if train, err = loadSet(files, "train"); err == nil {
		test, err = loadSet(files, "t10k")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading Fashion-MNIST from %q: %w", dir, err)
	}
	return train, test, nil
}

func loadSet(files fs.FS, part string) (*Set, error) {
	pixels, err := readIDX(files, part+"-images-idx3-ubyte", Side, Side)
	if err != nil {
		return nil, err
	}
	labels, err := readIDX(files, part+"-labels-idx1-ubyte")
	switch {
	case err != nil:
		return nil, err
	case len(pixels) != len(labels)*Pixels:
		return nil, fmt.Errorf("%s has %d images but %d labels", part, len(pixels)/Pixels, len(labels))
	case slices.Max(labels) >= Classes:
		return nil, fmt.Errorf("%s has the label %d, but there are %d classes", part, slices.Max(labels), Classes)
	}
	return &Set{pixels, labels}, nil
}

// readIDX reads a file of items that each have the given sides.
func readIDX(files fs.FS, name string, sides ...uint32) ([]byte, error) {
	file, err := files.Open(name)
	zipped := errors.Is(err, fs.ErrNotExist)
	if zipped {
		file, err = files.Open(name + ".gz")
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var r io.Reader = file
	if zipped {
		if r, err = gzip.NewReader(file); err != nil {
			return nil, fmt.Errorf("%s.gz: %w", name, err)
		}
	}
	header, size := make([]uint32, 2+len(sides)), 1
	if binary.Read(r, binary.BigEndian, header) != nil || header[0] != 0x801+uint32(len(sides)) || !slices.Equal(header[2:], sides) {
		return nil, fmt.Errorf("%s is not an IDX file of bytes with sides %v", name, sides)
	}
	if header[1] == 0 || header[1] > maxImages {
		return nil, fmt.Errorf("%s has %d items, not 1 to %d", name, header[1], maxImages)
	}
	for _, n := range header[1:] {
		size *= int(n)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return data, nil
}

// Len is the number of images.
func (s *Set) Len() int { return len(s.labels) }

// Batches returns a function that gives the indices of the next batch. It shuffles each epoch anew.
func (s *Set) Batches(size int, rng *rand.Rand) func() []int {
	var order []int
	return func() []int {
		for len(order) < size {
			order = append(order, rng.Perm(s.Len())...)
		}
		batch := order[:size]
		order = order[size:]
		return batch
	}
}

// Fill copies images, with pixels from 0 to 1, into a float tensor, and their one-hot labels into
// another, which may be nil.
func (s *Set) Fill(images, labels tensor.Tensor, indices []int) {
	if pixels, ok := images.Data().([]float64); ok {
		fill(s, pixels, labels, indices)
	} else {
		fill(s, images.Data().([]float32), labels, indices)
	}
}

func fill[T float32 | float64](s *Set, pixels []T, labels tensor.Tensor, indices []int) {
	for row, index := range indices {
		for i, pixel := range s.pixels[index*Pixels:][:Pixels] {
			pixels[row*Pixels+i] = T(pixel) * (1.0 / 255)
		}
		if labels != nil {
			oneHot := labels.Data().([]T)[row*Classes:][:Classes]
			clear(oneHot)
			oneHot[s.labels[index]] = 1
		}
	}
}

// Accuracy fills images with each batch of the set in turn, and returns the percentage for which the
// right class has the highest of the scores that classify returns.
func (s *Set) Accuracy(images tensor.Tensor, classify func() ([]float32, error)) (float64, error) {
	indices, right := make([]int, images.Shape()[0]), 0
	for first := 0; first < s.Len(); first += len(indices) {
		for i := range indices {
			indices[i] = min(first+i, s.Len()-1)
		}
		s.Fill(images, nil, indices)
		scores, err := classify()
		if err != nil {
			return 0, err
		}
		for row := range min(len(indices), s.Len()-first) {
			if own := scores[row*Classes:][:Classes]; slices.Index(own, slices.Max(own)) == int(s.labels[first+row]) {
				right++
			}
		}
	}
	return 100 * float64(right) / float64(s.Len()), nil
}
