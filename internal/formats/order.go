package formats

import (
	"bytes"
	"io"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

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
		var stored bytes.Buffer
		if err := writeStored(&stored); err != nil {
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
