package store

import (
	"io"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// pieceSize is about the number of elements that are in memory at a time.
const pieceSize = 1 << 17

// pieces hands on what is written to it, whenever its buffer is full and at the end.
type pieces struct {
	buffer               mem.Buffer
	filled, first, total int
	visit                func(first int, piece mem.Buffer) error
}

func (p *pieces) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		if p.first == p.total {
			return 0, io.ErrShortWrite
		}
		piece := p.buffer.Slice(0, min(p.buffer.Len, p.total-p.first))
		n := copy(mem.As[byte](piece)[p.filled:], rest)
		if rest, p.filled = rest[n:], p.filled+n; p.filled < piece.Size() {
			break
		}
		if err := p.visit(p.first, piece); err != nil {
			return 0, err
		}
		p.filled, p.first = 0, p.first+piece.Len
	}
	return len(data), nil
}

// eachPiece reads a floating-point tensor, at most size elements at a time.
func (t Tensor) eachPiece(size int, visit func(first int, piece mem.Buffer) error) error {
	from, _ := t.Float()
	total := mem.Count(t.Shape)
	return t.WriteTo(&pieces{buffer: mem.Alloc(from, min(size, total)), total: total, visit: visit})
}

// try reads t, and returns the error that converting it would meet.
func (t Tensor) try(backend kernel.Backend, to mem.Type) error {
	if from, _ := t.Float(); from == to {
		return t.WriteTo(io.Discard)
	}
	converted := mem.Alloc(to, min(pieceSize, mem.Count(t.Shape)))
	return t.eachPiece(pieceSize, func(_ int, piece mem.Buffer) error {
		return convert(backend, converted.Slice(0, piece.Len), piece.Whole())
	})
}

// CopyTo converts a floating-point tensor into as many elements, a piece at a time.
func (t Tensor) CopyTo(backend kernel.Backend, dst mem.View) error {
	whole := dst.Layout.Simplify()
	width := whole.Count() / whole.Shape[0]
	return t.eachPiece(max(1, pieceSize/width)*width, func(first int, piece mem.Buffer) error {
		to := mem.Layout{Shape: slices.Clone(whole.Shape), Strides: whole.Strides, Offset: whole.At(first)}
		to.Shape[0] = piece.Len / width
		from := mem.Dense(to.Shape...)
		if to.Strides[0] < to.Strides[len(to.Strides)-1] {
			to, from = to.Reversed(), from.Reversed() // jumping about is cheaper in the piece, which is in the cache
		}
		backend.Copy(mem.View{Buffer: dst.Buffer, Layout: to}, mem.View{Buffer: piece, Layout: from})
		return nil
	})
}

// As returns the elements of a floating-point tensor in a type. They are those it holds, if they can be.
func (t Tensor) As(backend kernel.Backend, to mem.Type) (mem.Buffer, error) {
	count := mem.Count(t.Shape)
	if t.Held.Data != nil && t.Dtype == Dtypes[to] {
		return mem.Buffer{Data: t.Held.Data, Len: count, Type: to}, nil
	}
	elements, err := backend.Alloc(to, count)
	if err != nil {
		return elements, err
	}
	return elements, t.CopyTo(backend, elements.Whole())
}
