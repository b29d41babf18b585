package varying

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Sized is a program at some sizes. Its graph reads the feeds too.
type Sized struct {
	*ir.Graph
	Feeds []Feed
}

// maker makes the graph for some sizes. A value without elements, such as an empty cache, is nil.
type maker struct {
	*Program
	b     *ir.Builder
	sizes Sizes
	// padded says that the caches have room at their ends, and that no number in the graph may follow what they hold.
	padded bool
	// exporting keeps every layer.
	exporting bool
	made      []*ir.Value
	// halves holds, for a view of a cache and its new positions, the same view of each.
	halves [][2]*ir.Value
	feeds  []Feed
	fed    map[string]*ir.Value
}

// Graph returns one that serves all sizes whose Compiled sizes are the same. They must have passed Check.
func (p *Program) Graph(sizes Sizes) Sized {
	return (&maker{Program: p, sizes: p.Compiled(sizes), padded: p.isPadded(sizes)}).graph()
}

// Plain returns the graph for just these sizes.
func (p *Program) Plain(sizes Sizes) Sized { return (&maker{Program: p, sizes: sizes}).graph() }

func (m *maker) graph() Sized {
	m.b, m.fed = &ir.Builder{MarksLayers: m.exporting}, map[string]*ir.Value{}
	m.made, m.halves = make([]*ir.Value, len(m.nodes)), make([][2]*ir.Value, len(m.nodes))
	for _, n := range m.nodes {
		m.b.Origin = n.Origin
		shape := n.places.shapeAt(n.Shape, m.sizes.of)
		if mem.Count(shape) == 0 {
			continue
		}
		args := make([]*ir.Value, len(n.args))
		for i, arg := range n.args {
			args[i] = m.made[arg.id]
		}
		m.made[n.id] = m.value(n, shape, m.masked(n, args))
		m.halve(n)
	}
	outputs := slices.Clone(m.Outputs)
	for i, n := range m.outputs {
		outputs[i].Value = m.made[n.id]
	}
	return Sized{m.b.Graph(outputs), m.feeds}
}

func (m *maker) value(n *node, shape []int, args []*ir.Value) *ir.Value {
	b, changed := m.b, *n.Value
	changed.Shape = shape
	if len(n.starts) > 0 {
		changed.Ints = slices.Clone(n.Ints)
		for place, start := range n.starts {
			changed.Ints[place] = start.At(m.sizes)
		}
	}
	switch {
	case n.pattern != nil:
		return b.Reshape(m.patterned(n), shape...)
	case n.CountsPlaces():
		return m.size(n, args)
	case n.Op == ir.Composite && (n.Composite == ir.RepeatLayer || n.Composite == ir.ReshapeLayer):
		return args[0]
	case n.Op == ir.Composite:
		return b.LayerLike(&changed, args...)
	case n.Op == ir.Reshape:
		return b.Reshape(args[0], shape...)
	case n.Op == ir.Transpose:
		return b.Transpose(args[0], n.Ints...)
	case n.Op == ir.Broadcast:
		return b.Broadcast(args[0], shape...)
	case n.Op == ir.Reduce && args[0].Shape[1] == 1: // which the builder never makes, and no later pass expects
		return m.rounded(args[0], n.Type)
	case n.Op == ir.Slice:
		return m.slice(n, args[0], changed.Ints, shape)
	case n.Op == ir.Place:
		return m.place(&changed, args)
	case n.IsCast() && !n.Pinned && n.Type.IsHalf():
		return b.Cast(args[0], n.Type) // which goes below the views that a layer's mark has hidden
	case n.Op == ir.MatMul:
		return m.product(n, &changed, args)
	}
	return b.Like(&changed, args...)
}

func (m *maker) size(n *node, args []*ir.Value) *ir.Value {
	switch {
	case m.moves(n.number):
		return m.b.Reshape(m.feed(Feed{Type: mem.F32, Start: n.number}), n.Shape...)
	case n.IsSize() && args[0] != nil:
		return m.b.Size(args[0], n.Ints[0])
	}
	return m.b.Constant(float64(n.number.At(m.sizes)))
}

func (m *maker) place(v *ir.Value, parts []*ir.Value) *ir.Value {
	boxes := v.Boxes()
	v.Ints, v.Args = nil, nil
	for i, part := range parts {
		if part != nil {
			v.Ints, v.Args = append(v.Ints, boxes[i]...), append(v.Args, part)
		}
	}
	if len(v.Args) == 1 && len(parts) > 1 { // an empty cache
		return m.rounded(v.Args[0], v.Type)
	}
	return m.b.Add(*v)
}

func (m *maker) rounded(x *ir.Value, t mem.Type) *ir.Value {
	if t.IsHalf() {
		return m.b.Cast(x, t)
	}
	return x
}

func (m *maker) feed(f Feed) *ir.Value {
	key := fmt.Sprint(f)
	if m.fed[key] == nil {
		var shape []int
		for _, l := range f.Lengths {
			shape = append(shape, l.At(m.sizes))
		}
		f.Port = m.FreePort + len(m.feeds)
		m.feeds, m.fed[key] = append(m.feeds, f), m.b.Input(f.Port, f.Type, shape...)
	}
	return m.fed[key]
}

// patterned returns a weight at the sizes, in the parts of its pattern.
func (m *maker) patterned(n *node) *ir.Value {
	p := n.pattern
	shape, small := p.apart.shapeAt(p.parts, m.sizes.of), slices.Repeat([]int{1}, len(p.parts))
	if p.changing != nil {
		for _, at := range p.changing {
			small[at.axis] = shape[at.axis]
		}
		return m.b.Broadcast(m.b.Reshape(m.rounded(m.feed(p.feed), n.Type), small...), shape...)
	}
	copy(small, p.parts)
	for _, at := range p.apart {
		small[at.axis] = 1
	}
	first := m.b.Slice(m.b.Reshape(m.b.Like(n.Value), p.parts...), ir.NewBox(len(small)), small...)
	return m.b.Broadcast(first, shape...)
}
