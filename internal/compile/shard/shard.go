// Package shard makes steps of the collectives of ZeRO's stages 2 and 3. A sharded weight or gradient is then a value in
// the arena like any other, and has memory only from its first use to its last.
package shard

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Ports is those that have no memory of the caller's.
type Ports struct {
	// Gathered is inputs, and Sent outputs that accumulate. Each has a callee, in this order from FirstCallee on, which
	// gives all the elements or takes them.
	Gathered, Sent []int
	FirstCallee    int
}

type sharder struct {
	*ir.Builder
	// callees is by port.
	callees map[int]int
	// By the ID of a value: whether it follows from gathered weights alone, and else what stands for it.
	derived  []bool
	replaced []*ir.Value
	// copies is what stands for the derived values in each pass.
	copies map[copyKey]*ir.Value
	// sums is the memory of each sent port.
	sums map[int]*ir.Value
}

type copyKey struct {
	value    *ir.Value
	backward bool
}

// Apply takes an addressed graph. Each pass gathers a weight just before its first reader, and rounds or packs it anew. A gradient is
// sent after the last write to it.
func Apply(g *ir.Graph, ports Ports) *ir.Graph {
	if len(ports.Gathered)+len(ports.Sent) == 0 {
		return g
	}
	s := &sharder{
		Builder: new(ir.Builder), callees: map[int]int{}, derived: make([]bool, len(g.Values)), replaced: make([]*ir.Value, len(g.Values)),
		copies: map[copyKey]*ir.Value{}, sums: map[int]*ir.Value{},
	}
	for i, port := range slices.Concat(ports.Gathered, ports.Sent) {
		s.callees[port] = ports.FirstCallee + i
	}
	lastWrites := map[int]*ir.Value{}
	for _, v := range g.Values {
		if s.isSent(v.Target()) {
			lastWrites[v.Target().Port] = v
		}
	}
	sends := map[int]*ir.Value{}
	for _, v := range g.Values {
		if s.derived[v.ID] = s.isDerived(v); s.derived[v.ID] || s.isSent(v) {
			continue
		}
		s.replaced[v.ID] = s.copyOf(v)
		if target := v.Target(); s.isSent(target) && lastWrites[target.Port] == v {
			sends[target.Port] = s.send(target.Port, s.replaced[v.ID])
		}
	}
	outputs := slices.Clone(g.Outputs)
	for i, out := range outputs {
		if outputs[i].Value = sends[out.Port]; outputs[i].Value == nil {
			outputs[i].Value = s.replaced[out.Value.ID]
		}
	}
	return s.Graph(outputs)
}

// isSent reports whether v, which may be nil, is the port of a sharded gradient.
func (s *sharder) isSent(v *ir.Value) bool {
	if v == nil || !v.External {
		return false
	}
	_, found := s.callees[v.Port]
	return found
}

func (s *sharder) isDerived(v *ir.Value) bool {
	switch v.Op {
	case ir.Input:
		_, found := s.callees[v.Port]
		return found
	case ir.View, ir.Map, ir.Pack:
		isDerived := func(arg *ir.Value) bool { return s.derived[arg.ID] }
		isOther := func(arg *ir.Value) bool { return !isDerived(arg) && arg.Base().Op != ir.Constant }
		return slices.ContainsFunc(v.Args, isDerived) && !slices.ContainsFunc(v.Args, isOther)
	}
	return false
}

func (s *sharder) copyOf(v *ir.Value) *ir.Value {
	changed := *v
	if target := v.Target(); s.isSent(target) && s.sums[target.Port] == nil {
		s.Origin, s.Backward = v.Origin, v.Backward
		s.sums[target.Port] = s.Add(ir.Value{Op: ir.Blank, Port: target.Port, Type: target.Type, Shape: target.Shape})
		changed.Accumulate = false
	}
	return s.add(&changed, v.Backward)
}

// add gives v the arguments that stand for its own in a pass.
func (s *sharder) add(v *ir.Value, backward bool) *ir.Value {
	args := make([]*ir.Value, len(v.Args))
	for i, arg := range v.Args {
		switch {
		case s.derived[arg.ID]:
			args[i] = s.derive(arg, backward)
		case s.isSent(arg):
			args[i] = s.sums[arg.Port]
		default:
			args[i] = s.replaced[arg.ID]
		}
	}
	s.Origin, s.Backward = v.Origin, backward
	return s.Like(v, args...)
}

func (s *sharder) derive(v *ir.Value, backward bool) *ir.Value {
	key := copyKey{v, backward}
	if s.copies[key] != nil {
		return s.copies[key]
	}
	if v.Op == ir.Input {
		v = &ir.Value{Op: ir.Foreign, Collective: true, Callee: s.callees[v.Port], Shape: v.Shape, Type: v.Type, Origin: v.Origin}
	}
	s.copies[key] = s.add(v, backward)
	return s.copies[key]
}

func (s *sharder) send(port int, lastWrite *ir.Value) *ir.Value {
	sum := s.sums[port]
	filled := s.Add(ir.Value{Op: ir.Filled, Args: []*ir.Value{sum, lastWrite}, Shape: sum.Shape, Type: sum.Type})
	return s.Add(ir.Value{Op: ir.Foreign, Collective: true, Callee: s.callees[port], Args: []*ir.Value{filled}, ArgTypes: []mem.Type{sum.Type}})
}
