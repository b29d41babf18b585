package state

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// A program may build its graph anew for each step, so a parameter that a solver has never seen can be
// one that it knows. Or it can be another model's, which must not get that one's moments. In this order,
// a parameter has:
//
//  1. the slot of its tensor;
//  2. the slot of its node;
//  3. a copy of the slot of its predecessor: a weight of its name whose model has ended;
//  4. a new slot.
//
// A model has ended when its machines are closed. So has one that took a single step and was then cloned.

// match is where a parameter's state comes from.
type match struct {
	// slot is nil for a parameter that starts afresh. copied says that it belongs to a predecessor.
	slot   *Slot
	copied bool
	// succeeds says that the predecessor's model has ended.
	succeeds bool
	// original, unless nil, is the open model's weight of which the parameter is a clone.
	original *Slot
}

func (m match) isNew() bool { return m.slot == nil || m.copied }

// match changes nothing. With an error it still returns what is beyond doubt.
func (o *Optimizer) match(host kernel.Backend, params []*Param) ([]match, error) {
	matches, taken := make([]match, len(params)), make(map[*Slot]bool, len(params))
	for i, p := range params {
		matches[i] = o.own(p, taken)
		taken[matches[i].slot] = true
	}
	var doubt error
	for i, p := range params {
		if matches[i].slot != nil {
			continue
		}
		var err error
		matches[i], err = o.predecessor(host, p, i, taken)
		taken[matches[i].slot] = true
		if err != nil && o.Settings.Rule.Moments() > 0 {
			doubt = err
		}
	}
	return matches, doubt
}

func (o *Optimizer) own(p *Param, taken map[*Slot]bool) match {
	known := o.slotOf(p.Key)
	tied := o.byMemory[p.Weight.key]
	if known != nil && !taken[known] && known.weight.key == p.Weight.key {
		return match{slot: known}
	}
	// Two nodes of one graph that hold one tensor have a slot each, as in gorgonia's solvers.
	var other *Slot
	for _, s := range tied {
		if p.Weight.IsBound() && !taken[s] && s.isOfAnotherGraph(p) && (other == nil || s.weight.Name == p.Weight.Name) {
			other = s
		}
	}
	switch {
	case other != nil:
		return match{slot: other}
	case known == nil || taken[known] || !mem.SameShape(known.weight.Shape, p.Weight.Shape):
		return match{}
	}
	// The node has another tensor now. A graph that it had the old one in common with keeps the slot.
	return match{slot: known, copied: known.key != p.Key}
}

func (s *Slot) isOfAnotherGraph(p *Param) bool {
	return p.Key.Owner == nil || s.key.Owner != p.Key.Owner
}

func (o *Optimizer) namesakes(p *Param) (all []*Slot) {
	for _, s := range o.slots {
		if s.weight.Name == p.Weight.Name && s.isOfAnotherGraph(p) && mem.SameShape(s.weight.Shape, p.Weight.Shape) {
			all = append(all, s)
		}
	}
	return all
}

func (s *Slot) isClosed() bool { return s.key.Owner != nil && s.key.Owner.IsClosed() }

func (o *Optimizer) predecessor(host kernel.Backend, p *Param, position int, taken map[*Slot]bool) (match, error) {
	if original := o.clonedFrom(host, p, position, taken); original != nil {
		switch {
		case original.isClosed() || original.steps <= 1:
			return match{slot: original, copied: true, succeeds: true}, nil
		case original.original != nil && original.original.bypassed:
			return match{}, fmt.Errorf("weight %q is a clone of a clone, and the first model has not been stepped since, so the solver cannot tell whether they are one model; "+
				"close each machine before the next one steps, or give each model a solver of its own", p.Weight.Name)
		}
		return match{original: original}, nil
	}
	closed := slices.DeleteFunc(o.namesakes(p), func(s *Slot) bool { return taken[s] || !s.isClosed() })
	if len(closed) > 1 {
		closed = slices.DeleteFunc(closed, func(s *Slot) bool { return s.position != position })
	}
	switch len(closed) {
	case 0:
		return match{}, nil
	case 1:
		return match{slot: closed[0], copied: true, succeeds: true}, nil
	}
	return match{}, fmt.Errorf("the solver has moments for %d closed models with a weight %q, and cannot tell which this one carries on; "+
		"bind that model's tensors, or give each model a solver of its own", len(closed), p.Weight.Name)
}

// clonedFrom returns the latest slot whose weight has the elements of p, and its name or its position.
func (o *Optimizer) clonedFrom(host kernel.Backend, p *Param, position int, taken map[*Slot]bool) *Slot {
	if !p.Weight.IsBound() {
		return nil
	}
	for _, s := range slices.Backward(o.slots) {
		alike := s.weight.Name == p.Weight.Name || s.position == position
		if alike && !taken[s] && s.isOfAnotherGraph(p) && s.weight.IsBound() && sameElements(host, s.weight.present(host), p.Weight.home) {
			return s
		}
	}
	return nil
}
