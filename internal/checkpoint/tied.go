package checkpoint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// checkTied returns an error if weights that have one memory would get different elements.
func (s *Saved) checkTied(host kernel.Backend, tensors []*state.Tensor) error {
	// Views of all the same elements may have them in other orders.
	type extent struct {
		start      *byte
		end, count int
	}
	stored, first := s.file.ByName(), map[extent]*state.Tensor{}
	for _, t := range tensors {
		if t.Kind != state.Weight || !t.IsBound() {
			continue
		}
		home := t.Home()
		key := extent{(*byte)(home.Data), home.Layout.End(), home.Layout.Count()}
		other, isTied := first[key]
		if !isTied {
			first[key] = t
			continue
		}
		a, b := stored[other.Name], stored[t.Name]
		if a.Dtype != b.Dtype || home.Key() != other.Home().Key() || s.transposed[other.Name] != s.transposed[t.Name] {
			a, b = s.asLoaded(host, other, a), s.asLoaded(host, t, b)
		}
		if digestOf(a, true) != digestOf(b, true) {
			return fmt.Errorf("weights %q and %q have one tensor, but the file has different elements for them", other.Name, t.Name)
		}
	}
	return nil
}

// asLoaded returns a tensor that writes the bytes which a weight would get.
func (s *Saved) asLoaded(host kernel.Backend, weight *state.Tensor, stored store.Tensor) store.Tensor {
	return store.Tensor{WriteTo: func(w io.Writer) error {
		layout := weight.Home().Layout
		if !weight.Shard.IsWhole() {
			layout = mem.Dense(weight.Shape...)
		}
		to := s.asStored(weight, mem.View{Buffer: mem.Alloc(weight.Type, layout.End()), Layout: layout})
		return cmp.Or(stored.CopyTo(host, to), store.Bytes(mem.As[byte](to.Buffer))(w))
	}}
}

// originals finds the loaded matrix that has the same bytes as another. Vectors and zeros are often equal by chance.
type originals struct {
	// unread and byStart hold the loaded matrices by their dtype and shape, and then by the digest of their start too.
	unread, byStart map[string][]store.Tensor
	// wholes remembers their whole digests.
	wholes map[string]string
}

func kindOf(t store.Tensor) string { return fmt.Sprint(t.Dtype, t.Shape) }

func newOriginals(tensors []store.Tensor, isLoaded map[string]bool) originals {
	o := originals{map[string][]store.Tensor{}, map[string][]store.Tensor{}, map[string]string{}}
	for _, t := range tensors {
		if isLoaded[t.Name] && len(t.Shape) >= 2 {
			o.unread[kindOf(t)] = append(o.unread[kindOf(t)], t)
		}
	}
	return o
}

// of returns the original's name, or is empty.
func (o originals) of(t store.Tensor) string {
	kind := kindOf(t)
	alike, anyAlike := o.unread[kind]
	if !anyAlike {
		return ""
	}
	for _, loaded := range alike {
		start := kind + digestOf(loaded, false)
		o.byStart[start] = append(o.byStart[start], loaded)
	}
	o.unread[kind] = nil
	candidates := o.byStart[kind+digestOf(t, false)]
	if candidates == nil {
		return ""
	}
	whole := digestOf(t, true)
	for _, loaded := range candidates {
		if _, known := o.wholes[loaded.Name]; !known {
			o.wholes[loaded.Name] = digestOf(loaded, true)
		}
		if whole != "" && o.wholes[loaded.Name] == whole {
			return loaded.Name
		}
	}
	return ""
}

func areEqual(a, b store.Tensor) bool {
	return kindOf(a) == kindOf(b) && digestOf(a, true) == digestOf(b, true)
}

// digestOf is that of a tensor's start, or of all of it. It is empty for zeros, and for what cannot be read.
func digestOf(t store.Tensor, whole bool) string {
	w := &digester{sum: sha256.New(), whole: whole}
	if err := t.WriteTo(w); w.sawNumber && (err == nil || errors.Is(err, io.ErrShortWrite)) {
		return string(w.sum.Sum(nil))
	}
	return ""
}

type digester struct {
	sum              hash.Hash
	whole, sawNumber bool
}

func (w *digester) Write(data []byte) (int, error) {
	const start = 1 << 8
	var stop error
	if !w.whole {
		data, stop = data[:min(start, len(data))], io.ErrShortWrite
	}
	w.sawNumber = w.sawNumber || len(bytes.TrimLeft(data, "\x00")) > 0
	_, _ = w.sum.Write(data) // a Hash cannot fail
	return len(data), stop
}
