package tile

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// writer makes the step of one stage.
type writer struct {
	*rewriter
	family *family
	kernel.Tiled
	args []*ir.Value
	// exact and rounded hold the instruction that gives a value, before and after its rounding.
	exact, rounded map[*ir.Value]int
	kept           map[keeping]int
}

type keeping struct {
	instr int
	round mem.Type
}

// step returns the value that computes a stage, and replaces its exits.
func (r *rewriter) step(s *stage) *ir.Value {
	if s.step != nil {
		return s.step
	}
	f := s.family
	w := &writer{
		rewriter: r, family: f, Tiled: kernel.Tiled{Batch: f.batch, M: f.m, N: f.n},
		exact: map[*ir.Value]int{}, rounded: map[*ir.Value]int{}, kept: map[keeping]int{},
	}
	blanks := make([]*ir.Value, len(s.exits))
	for i, v := range s.exits {
		blanks[i] = w.exit(v)
	}
	for _, out := range s.published {
		w.publish(out)
	}
	if len(s.exits) > 0 {
		r.actAs(s.exits[0])
	}
	s.step = r.Add(ir.Value{Op: ir.Tiled, Args: w.args, Type: mem.Bytes, Tiling: &w.Tiled})
	for i, v := range s.exits {
		r.actAs(v)
		result := r.Add(ir.Value{Op: ir.Filled, Args: []*ir.Value{blanks[i], s.step}, Type: blanks[i].Type, Shape: blanks[i].Shape})
		if w.isTurnedSink(v) {
			result = r.SwapLast(result)
		}
		r.replaced[v.ID] = r.Cast(result, v.Type)
	}
	return s.step
}

func (w *writer) publish(out ir.Output) {
	x := w.read(out.Value, false)
	w.actAs(out.Value)
	port := w.Add(ir.Value{Op: ir.Blank, External: true, Port: out.Port, Type: out.Type, Shape: out.Value.Shape})
	w.add(kernel.Instr{Op: kernel.Store, X: x, At: w.operand(port)})
}

func (w *writer) isTurnedSink(v *ir.Value) bool {
	return v.Op == ir.MatMul && !w.family.members[v.Args[0]] && !w.family.members[v.Args[1]]
}

// exit adds what computes v, and returns the memory that it goes to.
func (w *writer) exit(v *ir.Value) *ir.Value {
	f, x := w.family, v.Args[0]
	switch {
	case v.Op == ir.Gather:
		blank := w.blank(v, v.Type, v.Shape)
		w.add(kernel.Instr{Op: kernel.Pick, X: w.read(x, false), Index: w.lookup(w.value(v.Args[1]), blank)})
		return blank
	case f.reducesRows(v):
		blank := w.blank(v, v.Type, v.Shape)
		w.add(kernel.Instr{Op: kernel.Store, PerRow: true, X: w.compute(v, true), At: w.operand(blank)})
		return blank
	case v.Op == ir.Reduce:
		return w.sink(x, mem.F32, true, w.Constant(1, f.batch, 1, f.m), w.blank(v, mem.F32, v.Shape))
	case f.members[x]:
		return w.sink(x, v.Round, false, w.value(v.Args[1]), w.blank(v, v.Type, v.Shape))
	case f.members[v.Args[1]]:
		return w.sink(v.Args[1], v.Round, true, w.value(x), w.blank(v, mem.F32, v.Shape))
	}
	turned := slices.Clone(v.Shape)
	slices.Reverse(turned[len(turned)-2:])
	return w.sink(x.Args[0], v.Round, true, w.SwapLast(w.value(v.Args[1])), w.blank(v, mem.F32, turned))
}

func (w *writer) blank(exit *ir.Value, t mem.Type, shape []int) *ir.Value {
	w.actAs(exit)
	return w.Add(ir.Value{Op: ir.Blank, Type: t, Shape: shape})
}

func (w *writer) sink(member *ir.Value, round mem.Type, sumsRows bool, other, result *ir.Value) *ir.Value {
	key := keeping{w.compute(member, false), round}
	if member.Type != round {
		key.instr = w.read(member, false)
	}
	if _, ok := w.kept[key]; !ok {
		w.kept[key], w.Kept = len(w.Kept), append(w.Kept, round)
		w.add(kernel.Instr{Op: kernel.Keep, X: key.instr, Index: w.kept[key]})
	}
	summed := w.N
	if sumsRows {
		summed = w.M
	}
	w.Sinks = append(w.Sinks, kernel.Sink{
		Kept: w.kept[key], Width: other.Count() / w.Batch / summed, SumsRows: sumsRows, Other: w.operand(other), Result: w.operand(result),
	})
	return result
}

func (w *writer) lookup(indices, values *ir.Value) int {
	w.Lookups = append(w.Lookups, kernel.Lookup{Indices: w.operand(indices), Values: w.operand(values)})
	return len(w.Lookups) - 1
}

// operand makes a value of the new graph an argument of the step.
func (w *writer) operand(v *ir.Value) kernel.Operand {
	w.args = append(w.args, v)
	return kernel.Operand{Slot: len(w.args) - 1}
}

func (w *writer) add(in kernel.Instr) int {
	w.Code = append(w.Code, in)
	return len(w.Code) - 1
}

// read returns the instruction that gives v as it would be stored, so that all stages agree on it.
func (w *writer) read(v *ir.Value, perRow bool) int {
	for v.Op == ir.Reshape {
		v = v.Args[0]
	}
	result := w.compute(v, perRow)
	if op := w.Code[result].Op; !v.Type.IsHalf() || !v.IsCast() && (op == kernel.Load || op == kernel.Spread) {
		return result
	}
	if _, ok := w.rounded[v]; !ok {
		w.rounded[v] = w.add(kernel.Instr{Op: kernel.Round, PerRow: perRow, X: result, At: kernel.Operand{Type: v.Type}})
	}
	return w.rounded[v]
}

func (w *writer) compute(v *ir.Value, perRow bool) int {
	if _, ok := w.exact[v]; !ok {
		w.exact[v] = w.instruction(v, perRow)
	}
	return w.exact[v]
}

func (w *writer) instruction(v *ir.Value, perRow bool) int {
	f := w.family
	computed := f.members[v] || perRow && f.followsReduction(v)
	switch {
	case !perRow && f.spreads(v) && f.followsReduction(v.Args[0]):
		return w.add(kernel.Instr{Op: kernel.Spread, X: w.read(v.Args[0], true)})
	case !computed:
		return w.add(kernel.Instr{Op: kernel.Load, PerRow: perRow, At: w.operand(w.value(v))})
	case v.Op == ir.Reshape:
		return w.compute(v.Args[0], perRow)
	case v.IsCast():
		return w.read(v.Args[0], perRow)
	case v.Op == ir.Reduce:
		return w.add(kernel.Instr{Op: kernel.ReduceRows, Fn: v.Fn, PerRow: true, X: w.read(v.Args[0], false)})
	case v.Op == ir.Scatter:
		return w.add(kernel.Instr{Op: kernel.Scattered, Index: w.lookup(w.value(v.Args[1]), w.value(v.Args[0]))})
	case v.Op == ir.MatMul:
		a, b := w.operand(w.value(v.Args[0])), w.operand(w.value(v.Args[1]))
		w.Sources = append(w.Sources, kernel.Source{K: v.Args[0].Count() / f.rows(), Round: v.Round, A: a, B: b})
		return w.add(kernel.Instr{Op: kernel.Multiplied, Index: len(w.Sources) - 1})
	}
	x, y := w.read(v.Args[0], perRow), w.read(v.Args[len(v.Args)-1], perRow)
	return w.add(kernel.Instr{Op: kernel.Map, Fn: v.Fn, PerRow: perRow, X: x, Y: y})
}
