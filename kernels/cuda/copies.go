package cuda

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/source"
)

// side is one operand of each term of a product. Each has the given shape, apart from the summed axis.
type side struct {
	operands []kernel.Operand
	depths   []int
	shape    [3]int
	summed   int
	round    mem.Type
}

// sideOf returns one of a single term.
func sideOf(o kernel.Operand, shape [3]int, summed int, round mem.Type) side {
	s := side{operands: []kernel.Operand{o}, depths: []int{shape[summed]}, shape: shape, summed: summed, round: round}
	s.shape[summed] = 0
	return s
}

func (s side) term(i int) side {
	s.operands, s.depths = s.operands[i:i+1], s.depths[i:i+1]
	return s
}

func (s side) shapeOf(term int) []int {
	s.shape[s.summed] = s.depths[term]
	return s.shape[:]
}

// depth is that of all the terms.
func (s side) depth() (sum int) {
	for _, depth := range s.depths {
		sum += depth
	}
	return sum
}

func (s side) count() int { return mem.Count(s.shapeOf(0)) / s.depths[0] * s.depth() }

// copied is a side in a temporary, and the slots that it came from.
type copied struct {
	matrix
	from []int
}

// reach is how many steps a copy waits for another use. It lets the gates of a recurrent cell share
// one of their input, and its time steps one of each weight, and keeps nothing for the backward pass.
const reach = 12

// inPlace describes a side that cuBLAS can read where it lies.
func (p *planner) inPlace(s side) (matrix, bool) {
	shape := s.shapeOf(0)
	m, fits := asMatrix(s.operands[0], shape[0], shape[1], shape[2])
	return m, len(s.operands) == 1 && fits && m.Type == s.round && p.suits(m, s.round)
}

// joined returns the operands of a side next to each other along the summed axis, in the product's format.
func (p *planner) joined(s side) (matrix, error) {
	if m, isInPlace := p.inPlace(s); isInPlace {
		return m, nil
	}
	key := fmt.Sprint(s)
	if c, found := p.copies[key]; found {
		p.temporaries[c.Slot-p.firstTemporary()].Last = p.step
		return c.matrix, nil
	}
	shape := s.shape
	shape[s.summed] = s.depth()
	// Keeping the order in which it lies makes the copy read neighbours.
	axes, _ := s.operands[0].Layout.Split(s.shapeOf(0)...)
	runs := func(axis mem.Layout) bool { return axis.Count() > 1 && axis.Strides[len(axis.Strides)-1] == 1 }
	c := copied{matrix: p.newMatrix(s.round, shape[0], shape[1], shape[2], runs(axes[1]) && !runs(axes[2]))}
	for _, o := range s.operands {
		c.from = append(c.from, o.Slot)
	}
	p.copies[key] = c
	return c.matrix, p.fill(c.matrix, s)
}

// fill copies terms that are alike in one launch.
func (p *planner) fill(m matrix, s side) error {
	var kernels []*source.Kernel
	dst := m.Operand
	for term, src := range s.operands {
		dst.Layout.Shape = s.shapeOf(term)
		to := dst
		if axes, _ := src.Layout.Split(dst.Layout.Shape...); m.turned {
			src.Layout, to.Layout = mem.Join(src.Layout.Offset, axes[0], axes[2], axes[1]), dst.Layout.Permute([]int{0, 2, 1})
		}
		made, err := source.Fused(conversion(to, src), p)
		if err != nil {
			return fmt.Errorf("cuda: %w", err)
		}
		if !slices.ContainsFunc(kernels, func(k *source.Kernel) bool { return k.Absorb(made[0]) }) {
			kernels = append(kernels, made[0])
		}
		dst.Layout.Offset += s.depths[term] * dst.Layout.Strides[s.summed]
	}
	first := len(p.calls)
	p.addKernels(kernels)
	for i := first; i < len(p.calls); i++ {
		p.calls[i].copies = s.operands
	}
	return nil
}

// forgetCopiesOf drops the copies that a step outdates, and those that nothing will use again.
func (p *planner) forgetCopiesOf(step kernel.Step) {
	_, written := kernel.Access(step)
	isOutdated := func(from int) bool {
		return slices.ContainsFunc(written, func(slot int) bool { return p.order.Overlap(from, slot) })
	}
	maps.DeleteFunc(p.copies, func(_ string, c copied) bool {
		expired := p.step-p.temporaries[c.Slot-p.firstTemporary()].Last >= reach
		return expired || slices.ContainsFunc(c.from, isOutdated)
	})
}
