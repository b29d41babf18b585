package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"slices"

	"github.com/ampgorgonia/amp/internal/store"
)

// digests remembers those of each tensor's start, and of all of it.
type digests map[digested]string

type digested struct {
	name  string
	whole bool
}

// areTied reports whether two matrices have the same bytes. Vectors and zeros are often equal by chance.
func (d digests) areTied(a, b store.Tensor) bool {
	if len(a.Shape) < 2 || a.Dtype != b.Dtype || !slices.Equal(a.Shape, b.Shape) {
		return false
	}
	return d.of(a, false) == d.of(b, false) && d.of(a, true) == d.of(b, true) && d.of(a, true) != ""
}

// of is empty for zeros, and for what cannot be read.
func (d digests) of(t store.Tensor, whole bool) string {
	key := digested{t.Name, whole}
	if digest, known := d[key]; known {
		return digest
	}
	w := &digester{sum: sha256.New(), whole: whole}
	if err := t.WriteTo(w); w.sawNumber && (err == nil || errors.Is(err, io.ErrShortWrite)) {
		d[key] = string(w.sum.Sum(nil))
	} else {
		d[key] = ""
	}
	return d[key]
}

type digester struct {
	sum              hash.Hash
	whole, sawNumber bool
}

func (w *digester) Write(data []byte) (int, error) {
	const start = 1 << 12
	var stop error
	if !w.whole {
		data, stop = data[:min(start, len(data))], io.ErrShortWrite
	}
	w.sawNumber = w.sawNumber || len(bytes.TrimLeft(data, "\x00")) > 0
	_, _ = w.sum.Write(data) // a Hash cannot fail
	return len(data), stop
}
