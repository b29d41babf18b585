package fuse

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Memory tells Emit where things are.
type Memory interface {
	// Slot returns the slot of a value that is stored, or of a port.
	Slot(*ir.Value) int
	// Flag returns the word in which to report that v is not finite, if that is wanted.
	Flag(v *ir.Value) (kernel.Operand, bool)
}

// Emit returns the step that computes a group, or nil if there is nothing to do.
func (s *Schedule) Emit(group *Group, memory Memory) kernel.Step {
	e := emitter{Schedule: s, group: group, memory: memory}
	switch v := group.Members[0]; {
	case v.Op == ir.Filled:
		return nil
	case v.Op == ir.Pack:
		return &kernel.Pack{K: v.Shape[0], N: v.Shape[1], Round: v.Round, Dst: e.operand(v), Src: e.operand(v.Args[0]), Frozen: v.Frozen}
	case v.Op == ir.Gather || v.Op == ir.PutRows:
		return e.gather(v)
	case v.Op == ir.Tiled:
		return e.tiled(v)
	case v.Op == ir.Foreign:
		call := &kernel.Call{Callee: v.Callee, Result: e.operand(v)}
		for _, arg := range v.Args {
			call.Args = append(call.Args, e.operand(arg))
		}
		return call
	case len(group.Members) == 1 && isExactCopy(v):
		return &kernel.Call{Callee: kernel.CopyBytes, Result: e.target(v), Args: []kernel.Operand{e.operand(v.Args[0])}}
	}
	return e.fused()
}

// isExactCopy reports whether v only moves elements that fp32 could not carry.
func isExactCopy(v *ir.Value) bool {
	if v.Op != ir.Put || v.Accumulate || v.Checked || v.Wide && v.Args[0].Base().Op != ir.Foreign {
		return false
	}
	x := v.Args[0]
	return x.Type >= mem.F64 && x.Type == v.Args[1].Type && x.Where().IsDense() && v.Layout.IsDense()
}

type emitter struct {
	*Schedule
	group  *Group
	memory Memory
	code   []kernel.Instr
	// made holds the instruction that gives each member, and each value read from outside.
	made map[use]int
}

type use struct {
	value  *ir.Value
	perRow bool
	// final says that the instruction has any rounding and spreading that readers need.
	final bool
}

func (e *emitter) operand(v *ir.Value) kernel.Operand {
	return kernel.Operand{Slot: e.memory.Slot(v.Base()), Type: v.Type, Layout: v.Where()}
}

func (e *emitter) target(put *ir.Value) kernel.Operand {
	return kernel.Operand{Slot: e.memory.Slot(put.Args[1]), Type: put.Args[1].Type, Layout: put.Layout}
}

func (e *emitter) gather(v *ir.Value) kernel.Step {
	shape, table, picked := v.Args[0].Shape, v.Args[0], v
	if v.Op == ir.PutRows {
		shape, table, picked = v.Shape, v.Args[2], v.Args[0]
	}
	return &kernel.Gather{
		Outer: shape[0], Size: shape[1], Inner: shape[2], Reversed: v.Op == ir.PutRows, Accumulate: v.Accumulate,
		Table: e.operand(table), Indices: e.operand(v.Args[1]), Picked: e.operand(picked),
	}
}

// tiled gives the step of v the places of its arguments.
func (e *emitter) tiled(v *ir.Value) kernel.Step {
	t := *v.Tiling
	t.Sources, t.Lookups, t.Sinks, t.Code = slices.Clone(t.Sources), slices.Clone(t.Lookups), slices.Clone(t.Sinks), slices.Clone(t.Code)
	t.Workspace = e.operand(v)
	place := func(operands ...*kernel.Operand) {
		for _, o := range operands {
			*o = e.operand(v.Args[o.Slot])
		}
	}
	for i := range t.Sources {
		place(&t.Sources[i].A, &t.Sources[i].B)
	}
	for i := range t.Lookups {
		place(&t.Lookups[i].Indices, &t.Lookups[i].Values)
	}
	for i := range t.Sinks {
		place(&t.Sinks[i].Other, &t.Sinks[i].Result)
	}
	for i, in := range t.Code {
		switch in.Op {
		case kernel.Load:
			t.Code[i] = e.fetch(v.Args[in.At.Slot], in.PerRow)
		case kernel.Store:
			place(&t.Code[i].At)
		}
	}
	return &t
}

func (e *emitter) fused() kernel.Step {
	g := e.group
	f := &kernel.Fused{Cols: g.cols, Segment: g.segment}
	for _, size := range slices.Backward(g.Members[0].Shape) {
		if f.Cols <= 1 && g.product == nil {
			f.Cols = size
		}
	}
	f.Cols = max(f.Cols, 1)
	f.Rows = g.count / f.Cols
	if v := g.product; v != nil {
		m := v.Shape[len(v.Shape)-2]
		f.Product = &kernel.Product{Batch: f.Rows / m, M: m, N: f.Cols, Round: v.Round, MayRound: e.isHalf(v)}
		for pair := range slices.Chunk(v.Args, 2) {
			packed := pair[1].Op == ir.Pack
			f.Product.Terms = append(f.Product.Terms, kernel.Term{
				K: pair[0].Shape[len(v.Shape)-1], A: e.operand(pair[0]), B: e.operand(pair[1]), Packed: packed, Frozen: packed && pair[1].Frozen,
			})
		}
	}
	e.made = make(map[use]int, 2*len(g.Members))
	for _, v := range g.Members {
		e.member(v)
	}
	f.Code = e.code
	return f
}

// isHalf reports whether a product has the type that it rounds to, or is only read by casts to that.
func (e *emitter) isHalf(product *ir.Value) bool {
	needsMore := func(v *ir.Value) bool {
		reads := slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return arg.Base() == product })
		return reads && (!v.IsCast() || v.Type != product.Round)
	}
	return product.Type == product.Round || !e.stored[product.ID] && !slices.ContainsFunc(e.group.Members, needsMore)
}

func (e *emitter) add(in kernel.Instr) int {
	e.code = append(e.code, in)
	return len(e.code) - 1
}

func (e *emitter) member(v *ir.Value) {
	perRow := e.perRow[v.ID]
	var result int
	switch {
	case v.Op == ir.MatMul:
		result = e.add(kernel.Instr{Op: kernel.Result})
	case v.Op == ir.Put:
		e.put(v, e.read(v.Args[0], perRow))
		return
	case v.Op == ir.Reduce && !perRow:
		e.add(kernel.Instr{Op: kernel.ReduceColumns, Fn: v.Fn, X: e.read(v.Args[0], false), At: e.operand(v)})
		return
	case v.Op == ir.Reduce:
		result = e.add(kernel.Instr{Op: kernel.ReduceRows, Fn: v.Fn, PerRow: true, X: e.read(v.Args[0], false)})
	case v.IsCast():
		result = e.read(v.Args[0], perRow)
	default:
		x, y := e.read(v.Args[0], perRow), e.read(v.Args[len(v.Args)-1], perRow)
		result = e.add(kernel.Instr{Op: kernel.Map, Fn: v.Fn, PerRow: perRow, X: x, Y: y})
	}
	e.made[use{v, perRow, false}] = result
	if e.stored[v.ID] {
		e.add(kernel.Instr{Op: kernel.Store, PerRow: perRow, X: result, At: e.operand(v)})
	}
	if flag, ok := e.memory.Flag(v); ok {
		e.add(kernel.Instr{Op: kernel.Check, PerRow: perRow, X: e.read(v, perRow), At: flag})
	}
}

func (e *emitter) put(v *ir.Value, x int) {
	perRow, target := e.perRow[v.ID], e.target(v)
	if v.Accumulate && !v.Checked && target.Type == mem.F64 {
		// A sum in fp32 would lose a small change to a float64 weight.
		e.add(kernel.Instr{Op: kernel.AddTo, PerRow: perRow, X: x, At: target})
		return
	}
	if v.Accumulate {
		old := e.add(kernel.Instr{Op: kernel.Load, PerRow: perRow, At: target})
		x = e.add(kernel.Instr{Op: kernel.Map, Fn: pointwise.Add, PerRow: perRow, X: old, Y: x})
	}
	// Adding zero is how a sum that others have made is checked.
	if source := v.Args[0].Base(); !v.Accumulate || source.Op != ir.Constant || source.Number != 0 {
		e.add(kernel.Instr{Op: kernel.Store, PerRow: perRow, X: x, At: target})
	}
	if flag, ok := e.memory.Flag(v); ok {
		e.add(kernel.Instr{Op: kernel.Check, PerRow: perRow, X: e.round(x, target.Type, perRow), At: flag})
	}
}

func (e *emitter) round(x int, t mem.Type, perRow bool) int {
	if t == mem.F32 || t == mem.F64 {
		return x
	}
	return e.add(kernel.Instr{Op: kernel.Round, PerRow: perRow, X: x, At: kernel.Operand{Type: t}})
}

// read returns the instruction that gives v to a reader of the given level.
func (e *emitter) read(v *ir.Value, perRow bool) int {
	base := v.Base()
	inGroup := e.Schedule.group[base.ID] == e.group
	if inGroup {
		v = base
	}
	result, ok := e.made[use{v, perRow, true}]
	switch {
	case ok:
	case inGroup && perRow != e.perRow[base.ID]:
		result = e.add(kernel.Instr{Op: kernel.Spread, X: e.read(base, true)})
	case inGroup:
		// All readers of a value must see the same numbers, whether or not they go through memory.
		if result = e.made[use{v, perRow, false}]; e.stored[v.ID] && (v.Type.IsHalf() || v.Type.IsFP8()) {
			result = e.add(kernel.Instr{Op: kernel.Load, PerRow: perRow, At: e.operand(v)})
		} else if e.stored[v.ID] || v.Pinned {
			result = e.round(result, v.Type, perRow)
		}
	default:
		result = e.add(e.fetch(v, perRow))
	}
	e.made[use{v, perRow, true}] = result
	return result
}

// fetch returns the instruction that gives a value from outside the step.
func (e *emitter) fetch(v *ir.Value, perRow bool) kernel.Instr {
	switch base := v.Base(); base.Op {
	case ir.Constant:
		return kernel.Instr{Op: kernel.Constant, PerRow: perRow, Value: float32(base.Number), Exact: base.Number}
	case ir.Uniform:
		key := kernel.Operand{Slot: e.memory.Slot(base), Layout: mem.Dense(2)}
		return kernel.Instr{Op: kernel.Uniform, PerRow: perRow, At: key, Stream: uint32(base.Ints[0])}
	}
	return kernel.Instr{Op: kernel.Load, PerRow: perRow, At: e.operand(v)}
}
