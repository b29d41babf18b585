package lower

import (
	"cmp"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// SplitScatters lets the gradient of a lookup add its rows straight into the table's gradient. Such
// an output becomes several to the same port: the scatters, the rest, and a zero that checks the sum.
func SplitScatters(g *ir.Graph) *ir.Graph {
	if !slices.ContainsFunc(g.Values, func(v *ir.Value) bool { return v.Op == ir.Scatter }) {
		return g
	}
	s := splitter{Builder: new(ir.Builder), uses: g.Uses(), replaced: make([]*ir.Value, len(g.Values))}
	due := make([][]ir.Output, len(g.Values))
	for _, out := range g.Outputs {
		due[out.Value.ID] = append(due[out.Value.ID], out)
	}
	var outputs []ir.Output
	for _, v := range g.Values {
		s.Origin, s.Backward = v.Origin, v.Backward
		args := make([]*ir.Value, len(v.Args))
		for i, arg := range v.Args {
			args[i] = s.replaced[arg.ID]
		}
		s.replaced[v.ID] = s.Like(v, args...)
		for _, out := range due[v.ID] {
			outputs = append(outputs, s.output(out)...)
		}
	}
	return s.Graph(outputs)
}

type splitter struct {
	*ir.Builder
	uses     []int
	replaced []*ir.Value
}

// takesRows reports whether there is a kernel that scatters into the port of an output.
func takesRows(out ir.Output) bool {
	return out.Type == mem.F32 || out.Type == mem.F64 && out.Value.Origin.Wide
}

func (s splitter) output(out ir.Output) (parts []ir.Output) {
	v := out.Value
	out.Value = s.replaced[v.ID]
	if !out.Accumulate || !takesRows(out) {
		return []ir.Output{out}
	}
	rest, scatters := s.split(v, nil)
	if scatters == nil {
		return []ir.Output{out}
	}
	for _, part := range append(scatters, rest) {
		if part != nil {
			parts = append(parts, ir.Output{Value: part, Port: out.Port, Type: out.Type, Accumulate: true})
		}
	}
	out.Value = s.Constant(0, v.Shape...)
	return append(parts, out)
}

// split returns v as a sum of scatters and a rest, which may be nil. The scatters lie in the order of
// the output, which is v transposed by order, unless that is nil.
func (s splitter) split(v *ir.Value, order []int) (rest *ir.Value, scatters []*ir.Value) {
	inOrder := order == nil || slices.IsSorted(order)
	switch {
	case s.uses[v.ID] > 1 || v.Type != mem.F32:
	case v.Op == ir.Scatter && inOrder:
		return nil, []*ir.Value{s.replaced[v.ID]}
	case v.Op == ir.Reshape && inOrder:
		if rest, scatters = s.split(v.Args[0], nil); rest != nil {
			rest = s.Reshape(rest, v.Shape...)
		}
	case v.Op == ir.Transpose:
		if order == nil {
			order = ir.Axes(len(v.Shape))
		}
		if rest, scatters = s.split(v.Args[0], mem.Permute(v.Ints, order)); rest != nil {
			rest = s.Transpose(rest, v.Ints...)
		}
	case v.Op == ir.Map && v.Fn == pointwise.Add:
		return s.splitSum(v, order)
	case v.Op == ir.Map && v.Fn == pointwise.Div && v.Args[1].Base().Count() == 1: // by the loss scale
		rest, scatters = s.split(v.Args[0], order)
		return s.divide(v, rest, scatters)
	}
	if scatters == nil {
		return s.replaced[v.ID], nil
	}
	return rest, scatters
}

func (s splitter) splitSum(v *ir.Value, order []int) (*ir.Value, []*ir.Value) {
	x, scatters := s.split(v.Args[0], order)
	y, more := s.split(v.Args[1], order)
	switch scatters = append(scatters, more...); {
	case scatters == nil:
		return s.replaced[v.ID], nil
	case x == nil || y == nil:
		return cmp.Or(x, y), scatters
	}
	return s.Map(pointwise.Add, x, y), scatters
}

func (s splitter) divide(v, rest *ir.Value, scatters []*ir.Value) (*ir.Value, []*ir.Value) {
	if scatters == nil {
		return s.replaced[v.ID], nil
	}
	divisor := s.replaced[v.Args[1].Base().ID]
	if rest != nil {
		rest = s.Onto(pointwise.Div, rest, divisor)
	}
	for i, scatter := range scatters {
		args := slices.Clone(scatter.Args)
		for pair := range slices.Chunk(args, 2) {
			pair[0] = s.Onto(pointwise.Div, pair[0], divisor)
		}
		scatters[i] = s.Like(scatter, args...)
	}
	return rest, scatters
}

// putRows returns the last of the steps that scatter the rows of v into memory.
func (a addresser) putRows(v *ir.Value, args []*ir.Value, into *ir.Value, accumulate bool, after ...*ir.Value) *ir.Value {
	for pair := range slices.Chunk(args, 2) {
		args := append([]*ir.Value{a.dense(pair[0], pair[0].Type), a.dense(pair[1], pair[1].Type), into}, after...)
		after = []*ir.Value{a.Add(ir.Value{Op: ir.PutRows, Args: args, Shape: v.Shape, Accumulate: accumulate})}
		accumulate = true
	}
	return after[0]
}

func (a addresser) scatter(v *ir.Value, args []*ir.Value) *ir.Value {
	blank := a.Add(ir.Value{Op: ir.Blank, Shape: v.Shape})
	return a.Add(ir.Value{Op: ir.Filled, Args: []*ir.Value{blank, a.putRows(v, args, blank, false)}, Shape: v.Shape})
}
