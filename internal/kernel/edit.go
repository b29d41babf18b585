package kernel

import "slices"

// Moved returns a copy of a step whose operands have the slots that slotFor gives them.
func Moved(step Step, slotFor func(slot int) int) Step {
	return edited(step, func(o *Operand, _ bool) { o.Slot = slotFor(o.Slot) })
}

// WithoutChecks returns a step that computes the same, and reports no Inf or NaN.
func WithoutChecks(step Step) Step {
	step = Moved(step, func(slot int) int { return slot })
	var code []Instr
	switch step := step.(type) {
	case *Fused:
		code = step.Code
	case *Tiled:
		code = step.Code
	case *Wide:
		step.Step = WithoutChecks(step.Step)
	}
	for i, in := range code {
		if in.Op == Check {
			code[i] = Instr{Op: Constant, PerRow: in.PerRow} // so that the others keep their indices
		}
	}
	return step
}

// Access returns the slots that a step reads and those that it writes.
func Access(step Step) (reads, writes []int) {
	Visit(step, func(o Operand, written bool) {
		if written {
			writes = append(writes, o.Slot)
		} else {
			reads = append(reads, o.Slot)
		}
	})
	return reads, writes
}

// Visit calls f with each operand of a step. One that is written may be read too.
func Visit(step Step, f func(o Operand, written bool)) {
	edited(step, func(o *Operand, written bool) { f(*o, written) })
}

type editor func(o *Operand, written bool)

func edited(step Step, edit editor) Step {
	switch step := step.(type) {
	case *Fused:
		return edit.fused(*step)
	case *Tiled:
		return edit.tiled(*step)
	case *Pack:
		p := *step
		edit(&p.Src, false)
		edit(&p.Dst, true)
		return &p
	case *Gather:
		g := *step
		edit(&g.Indices, false)
		edit(&g.Table, g.Reversed)
		edit(&g.Picked, !g.Reversed)
		return &g
	case *Wide:
		return &Wide{edited(step.Step, edit), step.Integer}
	default:
		return edit.call(*step.(*Call))
	}
}

func (edit editor) code(code []Instr) []Instr {
	code = slices.Clone(code)
	for i := range code {
		switch in := &code[i]; in.Op {
		case Load, Uniform:
			edit(&in.At, false)
		case Store, ReduceColumns, Check, AddTo:
			edit(&in.At, true)
		}
	}
	return code
}

func (edit editor) fused(f Fused) Step {
	f.Code = edit.code(f.Code)
	if f.Product != nil {
		product := *f.Product
		f.Product = &product
		f.Product.Terms = slices.Clone(f.Product.Terms)
		for i := range f.Product.Terms {
			edit(&f.Product.Terms[i].A, false)
			edit(&f.Product.Terms[i].B, false)
		}
	}
	return &f
}

func (edit editor) tiled(t Tiled) Step {
	t.Code, t.Sources, t.Lookups, t.Sinks = edit.code(t.Code), slices.Clone(t.Sources), slices.Clone(t.Lookups), slices.Clone(t.Sinks)
	edit(&t.Workspace, true)
	for i := range t.Sources {
		edit(&t.Sources[i].A, false)
		edit(&t.Sources[i].B, false)
	}
	for i := range t.Lookups {
		edit(&t.Lookups[i].Indices, false)
		edit(&t.Lookups[i].Values, slices.ContainsFunc(t.Code, func(in Instr) bool { return in.Op == Pick && in.Index == i }))
	}
	for i := range t.Sinks {
		edit(&t.Sinks[i].Other, false)
		edit(&t.Sinks[i].Result, true)
	}
	return &t
}

func (edit editor) call(c Call) Step {
	c.Args = slices.Clone(c.Args)
	for i := range c.Args {
		edit(&c.Args[i], false)
	}
	edit(&c.Result, true)
	return &c
}
