package formats

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// sparseTensor is one of PyTorch's, which is read as a dense one.
type sparseTensor struct {
	// layout is coo, csr, csc, bsr or bsc.
	layout string
	shape  []int
	// indices is the coordinates for coo. The others have where each row or column starts, and the other coordinate.
	indices []store.Tensor
	values  store.Tensor
}

var errSparse = errors.New("the indices of a sparse tensor do not fit its shape")

// sparse takes a layout, and a tuple of the indices, the values and the shape.
func sparse(args tuple) (t store.Tensor, err error) {
	var s sparseTensor
	if layout := at[*object](args, 0); layout != nil {
		s.layout = strings.TrimPrefix(at[string](layout.args, 0), "torch.sparse_")
	}
	data, count := at[tuple](args, 1), map[string]int{"coo": 2, "csr": 3, "csc": 3, "bsr": 3, "bsc": 3}[s.layout]
	if s.shape = naturals(at[any](data, count)); count == 0 || s.shape == nil {
		return t, errTensor
	}
	const mostStored = 256 << 20
	for i := range count {
		if s.values, err = strided(at[*object](data, i)); err != nil {
			return t, err
		} else if size, _ := s.values.Size(); size > mostStored {
			return t, errors.New("it is sparse, and its indices or values are past the limit of 256 MiB")
		} else if i < count-1 {
			s.indices = append(s.indices, s.values)
		}
	}
	t = store.Tensor{Dtype: s.values.Dtype, Shape: s.shape, WriteTo: s.writeDense}
	if size, err := t.Size(); err != nil || size > mostImplied {
		return t, fmt.Errorf("it is sparse, and its shape %v is past the limit of 4 GiB", s.shape)
	}
	return t, nil
}

// entry says where a run of the values goes.
type entry struct{ from, to int }

// entries returns them with the length of each.
func (s sparseTensor) entries() (all []entry, length int, err error) {
	var indices [2][]float64
	for i, t := range s.indices {
		if indices[i], err = t.Numbers(); err != nil {
			return nil, 0, err
		}
	}
	if s.layout == "coo" {
		return s.coordinateEntries(indices[0])
	}
	return s.compressedEntries(indices[0], indices[1])
}

func (s sparseTensor) coordinateEntries(indices []float64) (all []entry, length int, err error) {
	shape := s.indices[0].Shape
	if len(shape) != 2 || shape[0] > len(s.shape) || !slices.Equal(s.values.Shape, slices.Concat(shape[1:], s.shape[shape[0]:])) {
		return nil, 0, errSparse
	}
	length = mem.Count(s.shape[shape[0]:])
	for i := range shape[1] {
		to := 0
		for axis, side := range s.shape[:shape[0]] {
			index := int(indices[axis*shape[1]+i])
			if to = to*side + index; index < 0 || index >= side {
				return nil, 0, errSparse
			}
		}
		all = append(all, entry{i * length, to * length})
	}
	return all, length, nil
}

// compressedEntries treats single elements as blocks of 1×1.
func (s sparseTensor) compressedEntries(starts, others []float64) (all []entry, length int, err error) {
	batchRank := len(s.indices[0].Shape) - 1
	if batchRank < 0 || len(s.shape) < batchRank+2 || len(s.values.Shape) < batchRank+1 {
		return nil, 0, errSparse
	}
	batch, sides, rest := s.shape[:batchRank], s.shape[batchRank:][:2], s.shape[batchRank+2:]
	stored, block := s.values.Shape[batchRank], []int{1, 1}
	if s.layout[0] == 'b' {
		copy(block, s.values.Shape[batchRank+1:])
	}
	major := strings.Index("rc", s.layout[2:])
	batches, length := mem.Count(batch), mem.Count(rest)
	lines := sides[major] / max(1, block[major])
	if len(starts) != batches*(lines+1) || len(others) != batches*stored || mem.Count(s.values.Shape) != len(others)*mem.Count(block)*length {
		return nil, 0, errSparse
	}
	for b := range batches {
		for line := range lines {
			first, end := int(starts[b*(lines+1)+line]), int(starts[b*(lines+1)+line+1])
			if first < 0 || end < first || end > stored {
				return nil, 0, errSparse
			}
			for i := b*stored + first; i < b*stored+end; i++ {
				var place [2]int
				if place[major], place[1-major] = line, int(others[i]); place[1-major] < 0 || place[1-major] >= sides[1-major]/max(1, block[1-major]) {
					return nil, 0, errSparse
				}
				for j := range mem.Count(block) {
					row, col := place[0]*block[0]+j/block[1], place[1]*block[1]+j%block[1]
					all = append(all, entry{(i*mem.Count(block) + j) * length, ((b*sides[0]+row)*sides[1] + col) * length})
				}
			}
		}
	}
	return all, length, nil
}

func (s sparseTensor) writeDense(w io.Writer) error {
	if slices.Contains(s.shape, 0) {
		return nil
	}
	entries, length, err := s.entries()
	values, readErr := s.values.Read()
	if err := cmp.Or(err, readErr); err != nil {
		return err
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return a.to - b.to })
	unit, _ := store.Tensor{Dtype: s.values.Dtype}.Size()
	run := func(e entry) []byte { return values[int64(e.from)*unit:][:int64(length)*unit] }
	written := 0
	for i, e := range entries {
		if i+1 < len(entries) && entries[i+1].to == e.to {
			err = addTo(run(entries[i+1]), run(e), s.values.Dtype)
		} else if err = writeZeros(w, int64(e.to-written)*unit); err == nil {
			written, err = e.to+length, store.Bytes(run(e))(w)
		}
		if err != nil {
			return err
		}
	}
	return writeZeros(w, int64(mem.Count(s.shape)-written)*unit)
}

// addTo sums the values of an index that comes twice.
func addTo(sum, other []byte, dtype string) error {
	switch dtype {
	case "F32":
		addAs[float32](sum, other)
	case "F64":
		addAs[float64](sum, other)
	case "I64":
		addAs[int64](sum, other)
	default:
		return fmt.Errorf("a sparse tensor of %s has an index twice; save it after coalesce()", dtype)
	}
	return nil
}

func addAs[T float32 | float64 | int64](sum, other []byte) {
	sums := mem.As[T](mem.Of(mem.Bytes, sum))
	for i, x := range mem.As[T](mem.Of(mem.Bytes, other)) {
		sums[i] += x
	}
}

var zeros [1 << 16]byte

func writeZeros(w io.Writer, n int64) (err error) {
	for ; n > 0 && err == nil; n -= int64(len(zeros)) {
		_, err = w.Write(zeros[:min(n, int64(len(zeros)))])
	}
	return err
}
