package binding

import (
	"errors"
	"math"
	"slices"
	"sync/atomic"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/parallel"
	"github.com/ampgorgonia/amp/internal/state"
)

// anySharded spares programs without sharding all the looking.
var anySharded atomic.Bool

// isGathered reports whether programs must be ready to gather the weight.
func (w *weight) isGathered() bool { return w.stage == 3 || w.shards != nil }

// knownWeight returns nil for a node that is no weight of any machine's, and has no tensor that has been divided.
func knownWeight(n *G.Node) *weight {
	if !anySharded.Load() || n.Op() != nil || n.Graph() == nil {
		return nil
	}
	if shardsOf(n.Value()) != nil {
		stateOf(n.Graph()).weightOf(n)
	}
	s := knownState(n.Graph())
	if s == nil || s.weights[n.ID()] == nil {
		return nil
	}
	s.weights[n.ID()].findShards()
	return s.weights[n.ID()]
}

// gatheredWeight returns nil unless programs gather the weight of a node.
func gatheredWeight(n *G.Node) *weight {
	if w := knownWeight(n); w != nil && w.isGathered() {
		return w
	}
	return nil
}

// findShards follows what the program has bound.
func (w *weight) findShards() {
	value := w.link.sync()
	switch s := shardsOf(value); {
	case s != nil && s.Own.Type == w.Type && mem.SameShape(value.Shape(), w.Shape):
		w.setShards(s)
		if !holdsNumbers(value) {
			w.link.set(nil)
		}
	case value != nil && w.shards != nil && w.stage < 3: // which only reads them
		w.shards = nil
		w.BindSharded(nil)
	}
}

func (w *weight) setShards(s *shards) {
	if w.shards == s {
		return
	}
	w.shards = s
	w.BindSharded(s.Sharded)
	held, shape := refTo(s), w.Shape // since what hangs on the shards may lead here
	w.Lent = func() mem.View { return homeOf(held.get().lent(), shape) }
}

// whole returns the tensor in which the program has the weight, or nil if that is only in its shards.
func (w *weight) whole() G.Value {
	value := w.link.sync()
	if value == nil {
		value = w.shards.lent()
	}
	if value != nil && w.hasOwnTensor(value) && !w.shards.onLoan && w.fillGaps(homeOf(value, w.Shape)) != nil {
		return nil // whoever asks the shards gets the same error
	}
	return value
}

// fillGaps takes a tensor that was left full of NaN, and that the program has written to. It gives the rest their numbers back.
func (w *weight) fillGaps(home mem.View) error {
	host := hostDevice()
	if home.Data == nil || host.Finite(state.Dense(host, home)) {
		return nil
	}
	whole, err := w.Whole()
	if err != nil {
		return err
	}
	written, numbers := mem.As[byte](state.Dense(host, home)), make([]float32, whole.Len)
	host.Copy(mem.Of(mem.F32, numbers).Whole(), home)
	elements, size := mem.As[byte](whole.Buffer), home.Type.Size()
	for i, x := range numbers {
		if !math.IsNaN(float64(x)) {
			copy(elements[i*size:][:size], written[i*size:])
		}
	}
	host.Copy(home, whole)
	return nil
}

// hasOwnTensor reports whether a value is one that has gone into the weight's shards.
func (w *weight) hasOwnTensor(value G.Value) bool {
	return w.shards != nil && shardsOf(value) == w.shards
}

// isChanged reports whether the weight's shards are missing, or behind what the program has.
func (w *weight) isChanged(host kernel.Backend) bool {
	value := w.whole()
	if value == nil {
		return w.shards == nil
	}
	return !w.hasOwnTensor(value) || !w.shards.onLoan || checksumOf(host, homeOf(value, w.Shape)) != w.shards.checksum
}

func checksumOf(host kernel.Backend, v mem.View) uint32 { return state.TensorAt(v).Checksum(host) }

// lend gives the weight's nodes all of it. One rank may do that alone.
func (w *weight) lend(n *G.Node) error {
	if value := w.whole(); value != nil || w.shards == nil {
		w.link.set(value)
		return nil
	}
	whole, err := w.Whole()
	if err != nil {
		return err
	}
	var value G.Value = w.shards.tensor.get()
	if homeOf(value, w.Shape).Data == nil {
		if value, _, err = newValue(n, w.Shape); err != nil {
			return err
		}
	}
	hostDevice().Copy(homeOf(value, w.Shape), whole)
	w.shards.hang(value)
	w.shards.checksum, w.shards.onLoan = checksumOf(hostDevice(), whole), true
	w.link.set(value)
	return nil
}

// divide takes what the program has for some weights into their shards. All ranks call it.
func divide(host kernel.Backend, weights []*weight, zerosDo bool) error {
	edits, values := make([]parallel.Edit, len(weights)), make([]G.Value, len(weights))
	known := map[*cluster.Sharded]*shards{}
	for i, w := range weights {
		if values[i] = w.whole(); w.shards != nil {
			known[w.Sharded] = w.shards
		}
		edits[i] = parallel.Edit{Weight: w.Tensor}
		if w.isChanged(host) { // one rank alone may have downloaded it
			edits[i] = w.editTo(values[i])
		}
	}
	all, err := parallel.Divide(weights[0].cluster(), host, edits, zerosDo)
	if err != nil {
		return err
	}
	for i, w := range weights {
		if known[all[i]] == nil {
			known[all[i]] = &shards{Sharded: all[i]}
		}
		w.setShards(known[all[i]])
		w.Touch()
		w.letGo(host, values[i])
	}
	return nil
}

func (w *weight) cluster() *cluster.Group {
	if w.shards != nil {
		return w.shards.Group()
	}
	return w.group
}

func (w *weight) editTo(value G.Value) parallel.Edit {
	e := parallel.Edit{Weight: w.Tensor, InPlace: w.hasOwnTensor(value)}
	if nodes := w.link.nodes(); value != nil && len(nodes) > 0 {
		e.Value, e.Err = NewInput(w.Name, nodes[0].Dtype(), w.Shape, 0).View(value)
	}
	return e
}

// letGo takes a value, which may be nil, whose elements are in the shards.
func (w *weight) letGo(host kernel.Backend, value G.Value) {
	if value == nil {
		return
	}
	state.Invalidate(host, homeOf(value, w.Shape))
	w.shards.hang(value)
	w.shards.onLoan = false
	w.link.set(nil)
}

// bringUpToDate leaves some weights of stage 3 only in their shards. It needs the other ranks only if any has changed.
func bringUpToDate(host kernel.Backend, weights []*weight) error {
	if slices.ContainsFunc(weights, func(w *weight) bool { return w.isChanged(host) }) {
		return divide(host, weights, false)
	}
	for _, w := range weights {
		w.letGo(host, w.whole())
	}
	return nil
}

// lendAll gives the sharded ones among some nodes their values.
func lendAll(nodes G.Nodes) (err error) {
	for _, n := range nodes {
		if w := gatheredWeight(n); w != nil && err == nil {
			err = w.lend(n)
		}
	}
	if err != nil {
		return errors.Join(errors.New("the weights are sharded, so call Machine.Download or SaveWeights before the cluster is closed"), err)
	}
	return nil
}

// keepShards gives a graph that no longer shares a weight one of its own, in the same shards.
func (s *graphState) keepShards(n *G.Node, shared *weight) {
	w := s.weightOf(n)
	w.stage, w.group = shared.stage, shared.group
	if shared.shards != nil {
		w.setShards(shared.shards)
	}
}
