package ir

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Reshape gives the elements of x, in order, another shape.
func (b *Builder) Reshape(x *Value, shape ...int) *Value {
	switch {
	case slices.Equal(x.Shape, shape):
		return x
	case x.Op == Reshape:
		return b.Reshape(x.Args[0], shape...)
	}
	return b.view(Reshape, x, shape, nil)
}

// ReshapeAsItLies is Reshape, but keeps a transposition outermost where no new axis mixes two that
// it has parted. So an image stays channel-last when its rows and columns become one axis.
func (b *Builder) ReshapeAsItLies(x *Value, shape ...int) *Value {
	if x.Op != Transpose || x.Base().Op.IsLeaf() {
		return b.Reshape(x, shape...)
	}
	layout, ok := mem.Dense(x.Args[0].Shape...).Permute(x.Ints).Reshape(shape)
	if !ok {
		return b.Reshape(x, shape...)
	}
	order := Axes(len(shape))
	slices.SortStableFunc(order, func(i, j int) int { return layout.Strides[j] - layout.Strides[i] })
	return b.Transpose(b.Reshape(x.Args[0], mem.Permute(shape, order)...), Inverse(order)...)
}

func (b *Builder) view(op Op, x *Value, shape, ints []int) *Value {
	if x.Op == Constant {
		return b.Constant(x.Number, shape...)
	}
	return b.Add(Value{Op: op, Args: []*Value{x}, Shape: shape, Ints: ints})
}

// Transpose returns the value whose axis i is axis order[i] of x.
func (b *Builder) Transpose(x *Value, order ...int) *Value {
	if x.Op == Transpose {
		return b.Transpose(x.Args[0], mem.Permute(x.Ints, order)...)
	}
	shape := mem.Permute(x.Shape, order)
	if x.Op == Broadcast {
		// Repeated elements lie in no order, so they must have no say in that of a result.
		return b.Broadcast(b.Transpose(x.Args[0], order...), shape...)
	}
	if slices.IsSorted(slices.DeleteFunc(slices.Clone(order), func(axis int) bool { return x.Shape[axis] == 1 })) {
		return b.Reshape(x, shape...)
	}
	return b.view(Transpose, x, shape, order)
}

// SwapLast transposes the last two axes.
func (b *Builder) SwapLast(x *Value) *Value {
	order := Axes(len(x.Shape))
	slices.Reverse(order[len(order)-2:])
	return b.Transpose(x, order...)
}

// Axes returns 0 to rank-1.
func Axes(rank int) []int {
	axes := make([]int, rank)
	for i := range axes {
		axes[i] = i
	}
	return axes
}

// Inverse returns the order that undoes a transposition.
func Inverse(order []int) []int {
	inverse := make([]int, len(order))
	for i, axis := range order {
		inverse[axis] = i
	}
	return inverse
}

// Broadcast repeats x along its axes of size 1. A single number fits any rank.
func (b *Builder) Broadcast(x *Value, shape ...int) *Value {
	if x.Count() == 1 {
		x = b.Reshape(x, slices.Repeat([]int{1}, len(shape))...)
	}
	switch {
	case slices.Equal(x.Shape, shape):
		return x
	case x.Op == Broadcast:
		x = x.Args[0]
	}
	return b.view(Broadcast, x, shape, nil)
}

// Stretch repeats each element along an axis, in the order in which x lies in memory.
func (b *Builder) Stretch(x *Value, axis, times int) *Value {
	if x.Op == Transpose {
		return b.Transpose(b.Stretch(x.Args[0], x.Ints[axis], times), x.Ints...)
	}
	outer, inner := mem.Count(x.Shape[:axis+1]), mem.Count(x.Shape[axis+1:])
	shape := slices.Clone(x.Shape)
	shape[axis] *= times
	return b.Reshape(b.Broadcast(b.Reshape(x, outer, 1, inner), outer, times, inner), shape...)
}

// Box says where a tensor lies in a larger one of the same rank: a start for each axis, then a
// step for each axis.
type Box []int

// NewBox returns the box that starts at the origin with steps of 1.
func NewBox(rank int) Box {
	return append(make(Box, rank, 2*rank), slices.Repeat([]int{1}, rank)...)
}

// Start returns the first index on each axis.
func (box Box) Start() []int { return box[:len(box)/2] }

// Step returns the distance between indices on each axis.
func (box Box) Step() []int { return box[len(box)/2:] }

func (box Box) permute(order []int) Box {
	return append(mem.Permute(box.Start(), order), mem.Permute(box.Step(), order)...)
}

// Inner returns where a box within this one lies in the whole.
func (box Box) Inner(inner Box) Box {
	whole := slices.Clone(inner)
	for axis, step := range box.Step() {
		whole.Start()[axis] = box.Start()[axis] + inner.Start()[axis]*step
		whole.Step()[axis] *= step
	}
	return whole
}

// Slice picks the elements of x in a box.
func (b *Builder) Slice(x *Value, box Box, shape ...int) *Value {
	if slices.Equal(x.Shape, shape) && slices.Equal(box, NewBox(len(shape))) {
		return x
	}
	if x.Op == Transpose {
		back := Inverse(x.Ints)
		return b.Transpose(b.Slice(x.Args[0], box.permute(back), mem.Permute(shape, back)...), x.Ints...)
	}
	if x.Op == Slice {
		return b.Slice(x.Args[0], Box(x.Ints).Inner(box), shape...)
	}
	return b.view(Slice, x, shape, box)
}

// KeptSlice is Slice, but is neither dropped nor merged. At another size it may take something else.
func (b *Builder) KeptSlice(x *Value, box Box, shape ...int) *Value {
	if x.Op == Transpose {
		back := Inverse(x.Ints)
		return b.Transpose(b.KeptSlice(x.Args[0], box.permute(back), mem.Permute(shape, back)...), x.Ints...)
	}
	return b.view(Slice, x, shape, box)
}

// Place returns the sum of the parts, each in its box, and zero elsewhere.
func (b *Builder) Place(parts []*Value, boxes []Box, shape ...int) *Value {
	if len(parts) == 1 && slices.Equal(parts[0].Shape, shape) && slices.Equal(boxes[0], NewBox(len(shape))) {
		return parts[0]
	}
	order, parts := b.untransposed(parts)
	var ints []int
	for _, box := range boxes {
		ints = append(ints, box.permute(Inverse(order))...)
	}
	return b.Transpose(b.Add(Value{Op: Place, Args: parts, Ints: ints, Shape: mem.Permute(shape, Inverse(order)), Type: parts[0].movedType()}), order...)
}

// Boxes returns the box of each argument of a Place.
func (v *Value) Boxes() []Box {
	boxes := make([]Box, len(v.Args))
	for i := range boxes {
		boxes[i] = v.Ints[i*2*len(v.Shape):][:2*len(v.Shape)]
	}
	return boxes
}

// Disjoint reports whether no two arguments of a Place can meet.
func (v *Value) Disjoint() bool {
	boxes := v.Boxes()
	apart := func(i, j int) bool {
		for axis := range v.Shape {
			p, q := boxes[i].Start()[axis], boxes[j].Start()[axis]
			step, other := boxes[i].Step()[axis], boxes[j].Step()[axis]
			pLast, qLast := p+(v.Args[i].Shape[axis]-1)*step, q+(v.Args[j].Shape[axis]-1)*other
			if max(p, pLast) < min(q, qLast) || max(q, qLast) < min(p, pLast) || step == other && (p-q)%step != 0 {
				return true
			}
		}
		return false
	}
	for i := range boxes {
		for j := range i {
			if !apart(i, j) {
				return false
			}
		}
	}
	return true
}

// untransposed undoes, on all the values, the first transposition among them. Computing in the
// order in which a value lies in memory keeps images channel-last from one convolution to the next.
func (b *Builder) untransposed(values []*Value) (order []int, undone []*Value) {
	i := slices.IndexFunc(values, func(v *Value) bool { return v.Op == Transpose })
	if i < 0 {
		return Axes(len(values[0].Shape)), values
	}
	order = values[i].Ints
	for _, v := range values {
		undone = append(undone, b.Transpose(v, Inverse(order)...))
	}
	return order, undone
}

// View returns the elements of a stored value that a layout picks.
func (b *Builder) View(base *Value, layout mem.Layout, shape ...int) *Value {
	return b.Add(Value{Op: View, Args: []*Value{base}, Shape: shape, Layout: layout.Simplify()})
}

// Where returns the layout of v in its base, in an addressed graph.
func (v *Value) Where() mem.Layout {
	if v.Op == View {
		return v.Layout
	}
	return mem.Dense(v.Count())
}

// InMemory reports whether v can have an address. Constants and random numbers are made in place.
func (v *Value) InMemory() bool { return v.Base().Op != Constant && v.Base().Op != Uniform }
