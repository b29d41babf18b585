package mem

import "slices"

// Split regroups the axes of l so that part i picks counts[i] elements, as if l had that shape. It
// fails where a boundary falls inside an axis that it does not divide. The parts are simplified and
// have no offset.
func (l Layout) Split(counts ...int) ([]Layout, bool) {
	rest := l.Simplify()
	parts := make([]Layout, len(counts))
	axis := len(rest.Shape) - 1
	for i, count := range slices.Backward(counts) {
		var part Layout
		for count > 1 {
			take := min(count, rest.Shape[axis])
			if count%take != 0 || rest.Shape[axis]%take != 0 {
				return nil, false
			}
			part.Shape = slices.Insert(part.Shape, 0, take)
			part.Strides = slices.Insert(part.Strides, 0, rest.Strides[axis])
			count /= take
			rest.Strides[axis] *= take
			if rest.Shape[axis] /= take; rest.Shape[axis] == 1 {
				axis--
			}
		}
		parts[i] = part.Simplify()
	}
	return parts, true
}

// Join is the reverse of Split.
func Join(offset int, parts ...Layout) Layout {
	out := Layout{Offset: offset}
	for _, part := range parts {
		out.Shape, out.Strides = append(out.Shape, part.Shape...), append(out.Strides, part.Strides...)
	}
	return out.Simplify()
}
