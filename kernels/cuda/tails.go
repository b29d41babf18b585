package cuda

import (
	"reflect"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/source"
)

// use is an operand of a step.
type use struct {
	kernel.Operand
	isWritten bool
}

func usesOf(step kernel.Step) (all []use) {
	kernel.Visit(step, func(o kernel.Operand, written bool) { all = append(all, use{o, written}) })
	return all
}

// tailsOf returns the next steps, as far as they only map the column reductions of f, as a batch norm's statistics do.
// The kernel that finishes those can go on with them, since each thread needs only what it has written itself.
func (p *planner) tailsOf(f *kernel.Fused) (tails []*kernel.Fused) {
	if !source.HasJoin(f) {
		return nil
	}
	var uses []use
	for _, in := range f.Code {
		if in.Op == kernel.ReduceColumns {
			uses = append(uses, use{in.At, true})
		}
	}
	count := uses[0].Layout.Count()
	for _, step := range p.steps[p.step+1:] {
		next, isFused := step.(*kernel.Fused)
		if !isFused || !onlyMaps(next) || next.Rows*next.Cols != count || p.crosses(uses, usesOf(next)) {
			break
		}
		tails, uses = append(tails, next), append(uses, usesOf(next)...)
	}
	return tails
}

func onlyMaps(f *kernel.Fused) bool {
	return f.Product == nil && !slices.ContainsFunc(f.Code, func(in kernel.Instr) bool { return in.PerRow || in.Op == kernel.ReduceColumns })
}

// crosses reports whether a thread may meet an element that another has used, where either writes it.
func (p *planner) crosses(earlier, later []use) bool {
	return slices.ContainsFunc(earlier, func(x use) bool {
		return slices.ContainsFunc(later, func(y use) bool { return (x.isWritten || y.isWritten) && p.mayMeet(x.Operand, y.Operand) })
	})
}

// mayMeet reports whether two operands may share an element at different places in their order.
func (p *planner) mayMeet(x, y kernel.Operand) bool {
	if x.Slot != y.Slot || x.Type != y.Type {
		return p.order.Overlap(x.Slot, y.Slot)
	}
	xLow, xHigh := x.Layout.Span()
	yLow, yHigh := y.Layout.Span()
	return xLow <= yHigh && yLow <= xHigh && !reflect.DeepEqual(x.Layout.Simplify(), y.Layout.Simplify())
}
