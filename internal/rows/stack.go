package rows

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// stacker makes the program for n rows from that for one. An axis of size 1 cannot be followed, so
// each value that varies gets a new first axis.
type stacker struct {
	Program
	varies []bool
}

func newStacker(p Program, inputAxes map[int]int) stacker {
	return stacker{p, p.varying(func(v *ir.Value) bool {
		_, isRow := inputAxes[v.Port]
		return v.Op == ir.Input && isRow || v.Op == ir.Uniform
	})}
}

// stack takes every input whose first side is 1 as a row, and joins the outputs along their first axes.
func stack(p Program) (*Batch, error) {
	if p.FoldsFirstAxis != "" {
		return nil, &Mixing{Node: p.FoldsFirstAxis}
	}
	batch := &Batch{Count: 1, InputAxes: map[int]int{}}
	for port, shape := range p.Inputs {
		if len(shape) > 0 && shape[0] == 1 {
			batch.InputAxes[port] = 0
		}
	}
	s := newStacker(p, batch.InputAxes)
	if i := slices.IndexFunc(p.Values, s.mayMix); i >= 0 {
		return nil, mixingAt(p.Values[i])
	}
	for _, out := range p.Outputs {
		axis := None
		if s.varies[out.Value.ID] {
			if axis = 0; len(out.Value.Shape) == 0 {
				return nil, mixingAt(lastFold(out.Value, s.varies))
			}
		}
		batch.OutputAxes = append(batch.OutputAxes, axis)
	}
	batch.Graph, batch.IsCounted = s.graph, slices.ContainsFunc(p.Values, s.countsRows)
	return batch, nil
}

func (s stacker) countsRows(v *ir.Value) bool {
	return v.IsSize() && s.varies[v.Args[1].ID] && v.Ints[0] == 0
}

func (s stacker) mayMix(v *ir.Value) bool {
	both := len(v.Args) == 2 && s.varies[v.Args[0].ID] && s.varies[v.Args[1].ID]
	switch v.Op {
	case ir.Composite: // only of a first side of 1 is it known to count the rows
		if !v.IsSize() {
			return false
		}
		isFirst, isOne := v.Ints[0] == 0, v.Args[0].Number == 1
		if s.varies[v.Args[1].ID] {
			return isFirst != isOne
		}
		return isFirst && isOne // of a state, or of a bias
	case ir.Foreign, ir.Scatter:
		return s.varies[v.ID]
	case ir.Gather:
		return both || s.varies[v.Args[0].ID] && v.Args[0].Shape[1] == 1
	case ir.MatMul: // such as x·xᵀ or xᵀ·x
		return both && len(v.Shape) == 2 && (v.Count() == 1 || v.Args[0].Shape[1] == 1)
	}
	return false
}

func (s stacker) graph(n int) *ir.Graph {
	b, made := new(ir.Builder), make([]*ir.Value, len(s.Values))
	for _, v := range s.Values {
		args := make([]*ir.Value, len(v.Args))
		for i, arg := range v.Args {
			args[i] = made[arg.ID]
		}
		switch b.Origin = v.Origin; {
		case s.countsRows(v):
			made[v.ID] = scaledSize(b, v, n, 1)
		case v.IsSize():
			made[v.ID] = args[0]
		case s.varies[v.ID]:
			made[v.ID] = b.Reshape(s.stacked(b, v, n, args), slices.Concat([]int{n}, v.Shape)...)
		default:
			made[v.ID] = b.Like(v, args...)
		}
	}
	outputs := slices.Clone(s.Outputs)
	for i, out := range outputs {
		if outputs[i].Value = made[out.Value.ID]; s.varies[out.Value.ID] {
			outputs[i].Value = b.Reshape(outputs[i].Value, joined(n, out.Value.Shape)...)
		}
	}
	return b.Graph(outputs)
}

// joined is the shape of n tensors along their first axis.
func joined(n int, shape []int) []int { return slices.Concat([]int{n * shape[0]}, shape[1:]) }

// stacked returns the elements of v for each row in turn, in any shape.
func (s stacker) stacked(b *ir.Builder, v *ir.Value, n int, args []*ir.Value) *ir.Value {
	changed := *v
	switch {
	case v.Op == ir.Composite:
		return s.stackedLayer(b, v, n, args)
	case v.Op == ir.MatMul && len(v.Shape) == 2 && !s.varies[v.Args[0].ID]:
		depth, cols := v.Args[1].Shape[0], v.Shape[1]
		changed.Shape = []int{v.Shape[0], n * cols}
		product := b.Like(&changed, args[0], b.Reshape(b.Transpose(args[1], 1, 0, 2), depth, n*cols))
		return b.Transpose(b.Reshape(product, v.Shape[0], n, cols), 1, 0, 2)
	case v.Op == ir.Gather && s.varies[v.Args[1].ID]:
		changed.Shape = []int{v.Shape[0], n * v.Shape[1], v.Shape[2]}
		return b.Transpose(b.Reshape(b.Like(&changed, args...), v.Shape[0], n, v.Shape[1], v.Shape[2]), 1, 0, 2, 3)
	case v.Op == ir.MatMul && len(v.Shape) == 2 && !s.varies[v.Args[1].ID], v.Op == ir.Gather, v.Op == ir.Reduce, v.Op == ir.Window:
		changed.Shape, args[0] = joined(n, v.Shape), b.Reshape(args[0], joined(n, v.Args[0].Shape)...)
		return b.Like(&changed, args...)
	}
	changed.Shape, changed.Ints = slices.Concat([]int{n}, v.Shape), withFirstAxis(v)
	for i, arg := range v.Args {
		if !s.varies[arg.ID] {
			args[i] = b.Broadcast(b.Reshape(args[i], slices.Concat([]int{1}, arg.Shape)...), slices.Concat([]int{n}, arg.Shape)...)
		}
		if v.Op == ir.MatMul && len(v.Shape) == 3 {
			changed.Shape, args[i] = joined(n, v.Shape), b.Reshape(args[i], joined(n, arg.Shape)...)
		}
	}
	return simplified(b, &changed, args)
}

// stackedLayer returns the expansion where the layer cannot take all rows at once.
func (s stacker) stackedLayer(b *ir.Builder, v *ir.Value, n int, args []*ir.Value) *ir.Value {
	changed := *v
	switch {
	case slices.ContainsFunc(v.Args[2:], func(arg *ir.Value) bool { return s.varies[arg.ID] }) || !s.varies[v.Args[1].ID]:
		return args[0]
	case !slices.Contains(v.MixedAxes(), 0):
		changed.Shape = joined(n, v.Shape)
		args[0], args[1] = b.Reshape(args[0], changed.Shape...), b.Reshape(args[1], joined(n, v.Args[1].Shape)...)
	case v.Composite == ir.MaxPoolLayer || v.Composite == ir.AveragePoolLayer:
		return args[0]
	default:
		changed.Shape, changed.Ints = args[0].Shape, nil
		for _, axis := range v.Ints {
			changed.Ints = append(changed.Ints, axis+1)
		}
	}
	return b.Like(&changed, args...)
}

// withFirstAxis returns the ints of v for one more axis, which its op leaves alone.
func withFirstAxis(v *ir.Value) (ints []int) {
	switch v.Op {
	case ir.Transpose:
		ints = []int{0}
		for _, axis := range v.Ints {
			ints = append(ints, axis+1)
		}
		return ints
	case ir.Slice, ir.Place:
		for _, box := range v.Boxes() {
			ints = slices.Concat(ints, []int{0}, box.Start(), []int{1}, box.Step())
		}
		return ints
	}
	return v.Ints
}
