package lower

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// SumShifts computes a Place of shifted multiples of one tensor as a sum of its slices, which takes one
// pass for all parts. The gradients of a depthwise convolution and of an average pooling are such.
func SumShifts(g *ir.Graph) *ir.Graph {
	if !slices.ContainsFunc(g.Values, func(v *ir.Value) bool { return shiftsOf(v, v.Args) != nil }) {
		return g
	}
	found := make([]*shifts, len(g.Values))
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		s := shiftsOf(v, args)
		if v.Op == ir.Slice && found[v.Args[0].ID] != nil {
			s = found[v.Args[0].ID].cropped(v) // which leaves out the padding of an image
		}
		if found[v.ID] = s; s == nil {
			return b.Like(v, args...)
		}
		b.Origin = s.origin
		return s.sum(b)
	})
}

// shifts is the parts of a Place, of one shape and with the same steps.
type shifts struct {
	origin *ir.Origin
	shape  []int
	steps  []int
	// moves marks the axes along which the parts start at different places.
	moves  []bool
	source *ir.Value
	parts  []shift
}

// shift is the source, times a factor unless that is nil. It may start outside the shape.
type shift struct {
	factor *ir.Value
	start  []int
}

// shiftsOf returns nil unless v is such a Place.
func shiftsOf(v *ir.Value, args []*ir.Value) *shifts {
	if v.Op != ir.Place || len(args) < 2 || v.Type != mem.F32 || v.Pinned {
		return nil
	}
	boxes := v.Boxes()
	s := &shifts{origin: v.Origin, shape: v.Shape, steps: boxes[0].Step(), moves: make([]bool, len(v.Shape))}
	for _, box := range boxes {
		if !slices.Equal(box.Step(), s.steps) || slices.Min(s.steps) < 1 {
			return nil
		}
		for axis, start := range box.Start() {
			s.moves[axis] = s.moves[axis] || start != boxes[0].Start()[axis]
		}
	}
	for i, part := range args {
		source, factor := s.factors(part)
		if i > 0 && source != s.source {
			return nil
		}
		s.source, s.parts = source, append(s.parts, shift{factor, boxes[i].Start()})
	}
	if v.Disjoint() {
		return nil
	}
	return s
}

// factors splits off one that is the same along the axes that move.
func (s *shifts) factors(part *ir.Value) (source, factor *ir.Value) {
	if part.Op != ir.Map || part.Fn != pointwise.Mul || part.Pinned || part.Origin.Wide != s.origin.Wide {
		return part, nil
	}
	for i, x := range slices.Backward(part.Args) {
		isSame := x.Op == ir.Constant || x.Op == ir.Broadcast
		for axis, moves := range s.moves {
			isSame = isSame && (!moves || x.Op == ir.Constant || x.Args[0].Shape[axis] == 1)
		}
		if isSame {
			return part.Args[1-i], x
		}
	}
	return part, nil
}

// cropped returns the shifts that a slice takes, or nil if it skips elements or cuts an axis that does not move.
func (s *shifts) cropped(slice *ir.Value) *shifts {
	box, crop := ir.Box(slice.Ints), *s
	crop.shape, crop.parts = slice.Shape, nil
	for axis, step := range box.Step() {
		if step != 1 || !s.moves[axis] && slice.Shape[axis] != s.shape[axis] {
			return nil
		}
	}
	for _, part := range s.parts {
		part.start = slices.Clone(part.start)
		for axis, first := range box.Start() {
			part.start[axis] -= first
		}
		crop.parts = append(crop.parts, part)
	}
	return &crop
}

// phase returns the elements that a part meets if it goes on for ever. They are a box and its shape, which
// may be empty. The part's own element first comes to lie on the first of them.
func (s *shifts) phase(part shift) (box ir.Box, shape, first []int) {
	box, shape, first = slices.Concat(part.start, s.steps), slices.Clone(s.source.Shape), make([]int, len(s.shape))
	for axis, step := range s.steps {
		if s.moves[axis] {
			start := (part.start[axis]%step + step) % step
			box[axis], shape[axis], first[axis] = start, (s.shape[axis]-start+step-1)/step, (start-part.start[axis])/step
		}
	}
	return box, shape, first
}

// padded returns the source with zeros wherever a phase looks past it, and where it starts there.
func (s *shifts) padded(b *ir.Builder) (*ir.Value, []int) {
	box, end := ir.NewBox(len(s.shape)), slices.Clone(s.source.Shape)
	for _, part := range s.parts {
		_, shape, first := s.phase(part)
		for axis := range shape {
			box[axis], end[axis] = max(box[axis], -first[axis]), max(end[axis], first[axis]+shape[axis])
		}
	}
	for axis, before := range box.Start() {
		end[axis] += before
	}
	padded := b.Place([]*ir.Value{s.source}, []ir.Box{box}, end...)
	if s.source.Type.IsHalf() {
		padded = b.Cast(padded, s.source.Type)
	}
	return padded, box.Start()
}

func (s *shifts) sum(b *ir.Builder) *ir.Value {
	padded, before := s.padded(b)
	var sums []*ir.Value
	var boxes []ir.Box
	for _, part := range s.parts {
		box, shape, first := s.phase(part)
		if mem.Count(shape) == 0 {
			continue
		}
		from := ir.NewBox(len(shape))
		for axis := range shape {
			from[axis] = before[axis] + first[axis]
		}
		term := b.Slice(padded, from, shape...)
		switch {
		case part.factor == nil:
		case part.factor.Op == ir.Constant:
			term = b.With(pointwise.Mul, term, part.factor.Number)
		default:
			term = b.Onto(pointwise.Mul, term, part.factor.Args[0])
		}
		if i := slices.IndexFunc(boxes, func(other ir.Box) bool { return slices.Equal(box, other) }); i >= 0 {
			sums[i] = b.Map(pointwise.Add, sums[i], term)
		} else {
			sums, boxes = append(sums, term), append(boxes, box)
		}
	}
	if sums == nil {
		return b.Constant(0, s.shape...)
	}
	return b.Place(sums, boxes, s.shape...)
}
