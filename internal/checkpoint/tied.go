package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// checkTied returns an error if weights that have one memory would get different elements.
func (s *Saved) checkTied(tensors []*state.Tensor) error {
	stored, sums := s.file.ByName(), digests{}
	first := map[mem.ViewKey]string{}
	for _, t := range tensors {
		if t.Kind != state.Weight || !t.IsBound() {
			continue
		}
		other, isTied := first[t.Home().Key()]
		if !isTied {
			first[t.Home().Key()] = t.Name
			continue
		}
		a, b := stored[other], stored[t.Name]
		if a.Dtype == b.Dtype && s.transposed[other] == s.transposed[t.Name] && sums.of(a, true) != sums.of(b, true) {
			return fmt.Errorf("weights %q and %q have one tensor, but the file has different elements for them", other, t.Name)
		}
	}
	return nil
}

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
