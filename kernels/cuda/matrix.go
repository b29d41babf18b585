package cuda

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/source"
)

// matrix is a batch of row-major matrices. cuBLAS is column-major, so it sees their transposes.
type matrix struct {
	kernel.Operand
	// turned says that neighbours in memory run down the columns.
	turned       bool
	lead, stride int
}

func (m matrix) op() int32 {
	if m.turned {
		return opT
	}
	return opN
}

// tensorCoreBytes is what addresses and leading dimensions must be multiples of, for the fastest kernels.
const tensorCoreBytes = 16

// pitchFor returns how far apart we lay rows of n elements.
func pitchFor(n int, t mem.Type) int {
	unit := tensorCoreBytes / t.Size()
	return ceilDiv(n, unit) * unit
}

func packed(slot, k, n int, t mem.Type) kernel.Operand {
	return kernel.Operand{Slot: slot, Type: t, Layout: mem.Layout{Shape: []int{k, n}, Strides: []int{pitchFor(n, t), 1}}}
}

// asMatrix describes an operand to cuBLAS, if its layout allows.
func asMatrix(o kernel.Operand, batch, rows, cols int) (matrix, bool) {
	axes, splits := o.Layout.Split(batch, rows, cols)
	if !splits || slices.ContainsFunc(axes, func(axis mem.Layout) bool {
		return len(axis.Shape) > 1 || axis.Strides[0] < 0 || axis.Strides[0] > math.MaxInt32
	}) {
		return matrix{}, false
	}
	m, down, across := matrix{Operand: o}, axes[1].Strides[0], axes[2].Strides[0]
	if batch > 1 {
		m.stride = axes[0].Strides[0]
	}
	switch {
	case rows == 1 && across == 1:
		m.lead = pitchFor(cols, o.Type)
	case cols == 1 && down == 1:
		m.turned, m.lead = true, pitchFor(rows, o.Type)
	case across == 1 && down >= cols:
		m.lead = down
	case down == 1 && across >= rows:
		m.turned, m.lead = true, across
	default:
		return m, false
	}
	return m, true
}

// suits reports whether cuBLAS can take m where it lies, at full speed. fp32 uses no tensor cores.
func (p *planner) suits(m matrix, round mem.Type) bool {
	aligned := p.IsAligned(m.Operand, tensorCoreBytes) && m.lead == pitchFor(m.lead, m.Type) && m.stride == pitchFor(m.stride, m.Type)
	return aligned || round == mem.F32
}

// newMatrix returns a temporary.
func (p *planner) newMatrix(t mem.Type, batch, rows, cols int, turned bool) matrix {
	outer, inner := rows, cols
	if turned {
		outer, inner = cols, rows
	}
	lead := pitchFor(inner, t)
	m := matrix{Operand: p.Temporary(t, batch*outer*lead), turned: turned, lead: lead, stride: outer * lead}
	m.Layout = mem.Layout{Shape: []int{batch, rows, cols}, Strides: []int{m.stride, lead, 1}}
	if turned {
		m.Layout.Strides = []int{m.stride, 1, lead}
	}
	return m
}

// side is one operand of each term of a product. Each has the given shape, apart from the summed axis.
type side struct {
	operands []kernel.Operand
	depths   []int
	shape    [3]int
	summed   int
	round    mem.Type
}

// copied is a side in a temporary, and the slots that it came from.
type copied struct {
	matrix
	from []int
}

// reach is how many steps a copy waits for another use. It lets the gates of a recurrent cell share
// one of their input, and its time steps one of each weight, and keeps nothing for the backward pass.
const reach = 12

// joined returns the operands of a side next to each other along the summed axis, in the product's format.
func (p *planner) joined(s side) (matrix, error) {
	shape := s.shape
	shape[s.summed] = s.depths[0]
	first, fits := asMatrix(s.operands[0], shape[0], shape[1], shape[2])
	if len(s.operands) == 1 && fits && first.Type == s.round && p.suits(first, s.round) {
		return first, nil
	}
	key := fmt.Sprint(s)
	if c, found := p.copies[key]; found {
		p.temporaries[c.Slot-p.firstTemporary()].Last = p.step
		return c.matrix, nil
	}
	for _, depth := range s.depths[1:] {
		shape[s.summed] += depth
	}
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

func (s side) shapeOf(term int) []int {
	s.shape[s.summed] = s.depths[term]
	return s.shape[:]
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
			return p.launch(nil, err)
		}
		if !slices.ContainsFunc(kernels, func(k *source.Kernel) bool { return k.Absorb(made[0]) }) {
			kernels = append(kernels, made[0])
		}
		dst.Layout.Offset += s.depths[term] * dst.Layout.Strides[s.summed]
	}
	first := len(p.calls)
	err := p.launch(kernels, nil)
	for i := first; i < len(p.calls); i++ {
		p.calls[i].copies = s.operands
	}
	return err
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
