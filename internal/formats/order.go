package formats

import (
	"bytes"
	"io"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// mostClaimed is the most bytes that are set aside before they are read. A compressed file can claim any size.
const mostClaimed = 1 << 30

// inOrder makes a tensor row-major and little-endian, in memory, if it is not.
func inOrder(t store.Tensor, layout mem.Layout, bigEndian bool) store.Tensor {
	if layout.IsDense() && !bigEndian || slices.Contains(t.Shape, 0) {
		return t
	}
	total, _ := t.Size() // the readers have checked it
	size, writeStored := int(total)/layout.Count(), t.WriteTo
	swapped := size
	if t.Dtype == "C64" {
		swapped /= 2
	}
	t.WriteTo = func(w io.Writer) error {
		stored := bytes.NewBuffer(make([]byte, 0, min(layout.End()*size, mostClaimed)))
		if err := writeStored(stored); err != nil {
			return err
		}
		const pieceSize = 1 << 16
		piece := make([]byte, 0, min(pieceSize, total))
		for i, count := 0, layout.Count(); i < count; piece = piece[:0] {
			for ; i < count && len(piece) < pieceSize; i++ {
				piece = append(piece, stored.Bytes()[layout.At(i)*size:][:size]...)
			}
			for at := 0; bigEndian && at < len(piece); at += swapped {
				slices.Reverse(piece[at:][:swapped])
			}
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
		return nil
	}
	return t
}

// copyOpened copies n bytes from start on. It reads to the end, where a zip file's checksum is compared.
func copyOpened(w io.Writer, open func() (io.ReadCloser, error), start, n int64) error {
	r, err := open()
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	if err = store.CopyN(io.Discard, r, start); err == nil {
		err = store.CopyN(w, r, n)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	return err
}

// gatherer reads a view that leaves gaps, without the longer ones.
type gatherer struct {
	*block
	start    int64
	unit     int
	elements []byte
	span     *bytes.Buffer
}

// gather halves the view until a part is short, or is mostly elements and fits the cache.
func (g gatherer) gather(from, to mem.Layout) error {
	const short, long = 1 << 12, 1 << 20
	span := (from.End() - from.Offset) * g.unit
	if span > long || span > short && span > 2*from.Count()*g.unit {
		axis := slices.MaxFunc(ir.Axes(len(from.Shape)), func(a, b int) int {
			return min(1, from.Shape[a]-1)*from.Strides[a] - min(1, from.Shape[b]-1)*from.Strides[b]
		})
		part := func(l mem.Layout, first, count int) mem.Layout {
			l.Shape, l.Offset = slices.Clone(l.Shape), l.Offset+first*l.Strides[axis]
			l.Shape[axis] = count
			return l
		}
		half, rest := from.Shape[axis]/2, from.Shape[axis]-from.Shape[axis]/2
		if err := g.gather(part(from, 0, half), part(to, 0, half)); err != nil {
			return err
		}
		return g.gather(part(from, half, rest), part(to, half, rest))
	}
	g.span.Reset()
	if err := g.copyRange(g.span, g.start+int64(from.Offset*g.unit), int64(span)); err != nil {
		return err
	}
	for i := range from.Count() {
		copy(g.elements[to.At(i)*g.unit:][:g.unit], g.span.Bytes()[(from.At(i)-from.Offset)*g.unit:])
	}
	return nil
}
