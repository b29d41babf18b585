package engine

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// This file is for programs whose tensors share memory, other than as one and the same view.

// detachInputs copies those that lie in a gradient, which the run would change while it reads them. The
// copies last until the run has ended, since a check or a repeat reads the inputs again.
func (r *running) detachInputs() error {
	c := r.current
	if len(c.Module.Gradients) == 0 {
		return nil
	}
	r.overlaps.Start()
	for i := range c.inputs {
		r.overlaps.Add(c.inputs[i].tensor().Extent(i))
	}
	for i, g := range c.Module.Gradients {
		r.overlaps.Add(g.Param.Gradient.Extent(len(c.inputs) + i))
	}
	r.overlaps.Each(func(first, second int) {
		if first >= len(c.inputs) || second < len(c.inputs) {
			return
		}
		if r.detached == nil {
			r.detached = map[mem.ViewKey]mem.Buffer{}
		}
		in := c.inputs[first]
		copied := mem.Alloc(in.Elements.Type, in.Elements.Len)
		copy(mem.As[byte](copied), mem.As[byte](in.Elements))
		r.detached[in.Home.Key()] = copied
	})
	if r.detached == nil {
		return nil
	}
	return r.bindInputs(c)
}

// turns cuts an update where a weight shares elements with an earlier one, as a transposed view of it does. A
// weight that is not dense is updated in a copy, which would undo the other's update. It returns where each turn ends.
func (u *Updater) turns(up Update) (ends []int, err error) {
	u.overlaps.Start()
	for i, p := range up.Params {
		u.overlaps.Add(p.Weight.Extent(i))
	}
	u.overlaps.Each(func(first, second int) {
		x, y := up.Params[first].Weight, up.Params[second].Weight
		if x.Home().Key() == y.Home().Key() || !u.sharing.Share(x.Home(), y.Home()) {
			return
		}
		hasMaster := up.Settings[first].HasMaster(x.Home().Type) || up.Settings[second].HasMaster(y.Home().Type)
		if hasMaster || !up.Shard.IsWhole() || !u.engine.Device.SharesHostMemory() {
			err = fmt.Errorf("the weights %s and %s are different views of the same elements, which resident weights, ranks and master copies cannot keep as one; "+
				"use one node, and transpose or slice it in the graph", x.Name, y.Name)
		}
		ends = append(ends, second)
	})
	slices.Sort(ends)
	return append(slices.Compact(ends), len(up.Params)), err
}

// part returns the update of some of the parameters.
func (u Update) part(first, end int) Update {
	u.Params, u.Settings, u.Slots = u.Params[first:end], u.Settings[first:end], u.Slots[first:end]
	return u
}
