package binding

import (
	"bytes"
	"math"
	"sync"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// At stage 3 a weight lives in its shards, and its nodes have no value. The tensor that they had is filled with NaN, so that
// nothing stale can be read, and stands for the shards in any graph that holds it. The program may get it back whole, or bind
// another. Then that is the truth, until the training next needs the weight.

// shards is those of one weight, or of several that are tied.
type shards struct {
	*cluster.Sharded
	// tensor is the one that has held the weight whole, if the program still has it.
	tensor ref[tensor.Dense]
	// checksum is that of the tensor, if it is on loan.
	checksum uint32
	onLoan   bool
}

// divided is what hangs on a tensor that has gone into shards.
type divided struct{ *shards }

// byAddress leads from the memory of such a tensor, if dense, to a weak reference to its shards. Other tensors may show that memory too.
var byAddress sync.Map

// addresses hangs on shards, and takes their entries out of byAddress.
type addresses struct {
	all   []uintptr
	entry ref[shards]
}

func (a *addresses) drop() {
	for _, address := range a.all {
		byAddress.CompareAndDelete(address, a.entry)
	}
}

// hang makes a value the one that stands for s.
func (s *shards) hang(value G.Value) {
	Attached[divided](value).shards = s
	dense, _ := value.(*tensor.Dense)
	if s.tensor.get() == dense {
		return
	}
	s.tensor = refTo(dense)
	if address := denseAddress(value, s.Count); address != 0 {
		a := Attached[addresses](s)
		a.all, a.entry = append(a.all, address), refTo(s)
		byAddress.Store(address, a.entry)
	}
}

// denseAddress is 0 unless a value has so many elements, one after the other.
func denseAddress(value G.Value, count int) uintptr {
	view, err := tensors.View(value)
	if err != nil || !view.Layout.IsDense() || view.Layout.Count() != count {
		return 0
	}
	return uintptr(view.Data)
}

// shardsOf returns those that a value stands for, or nil.
func shardsOf(value G.Value) *shards {
	if d := lookUp[divided](value); d != nil {
		return d.shards
	}
	view, err := tensors.View(value)
	if err != nil {
		return nil
	}
	entry, _ := byAddress.Load(uintptr(view.Data))
	known, _ := entry.(ref[shards])
	// The address may have been given to other memory since, but not to one with NaN alone.
	if s := known.get(); s != nil && denseAddress(value, s.Count) != 0 && !holdsNumbers(value) {
		Attached[divided](value).shards = s
		return s
	}
	return nil
}

// lent returns nil unless the program has their tensor, with numbers in it. s may be nil.
func (s *shards) lent() G.Value {
	if s == nil {
		return nil
	}
	if kept := s.tensor.get(); kept != nil && holdsNumbers(kept) {
		return kept
	}
	return nil
}

// holdsNumbers is false for a tensor as it is left when it goes into shards.
func holdsNumbers(value G.Value) bool {
	home := homeOf(value, value.Shape())
	if home.Data == nil {
		return false
	}
	if !math.IsNaN(state.SampledNumbers(hostDevice(), home)[0]) {
		return true
	}
	elements, size := mem.As[byte](state.Dense(hostDevice(), home)), home.Type.Size()
	return !bytes.Equal(elements[size:], elements[:len(elements)-size])
}
