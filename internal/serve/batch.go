package serve

import (
	"fmt"
	"runtime"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/rows"
)

// FindBatch proves which axes follow the number of rows.
func (s *Source) FindBatch() (_ *rows.Batch, err error) {
	defer bug.Recover(&err)
	defer runtime.KeepAlive(s)
	batch, err := rows.Find(s.rowsProgram(s.Graph))
	if err != nil {
		return nil, err
	}
	// The kernels see the bytes of a dtype that they do not know as one more axis.
	for _, in := range s.Inputs {
		if axis, hasRows := batch.InputAxes[in.Number]; hasRows && axis >= len(in.Shape) {
			return nil, fmt.Errorf("%q has no axis for rows", in.Name)
		}
	}
	for i, out := range s.Outputs {
		if batch.OutputAxes[i] >= len(out.Shape) {
			return nil, fmt.Errorf("%q has no axis for rows", out.Name)
		}
	}
	for i, state := range s.States {
		axis, hasRows := batch.InputAxes[state.Input]
		if next := batch.OutputAxes[len(s.Outputs)-len(s.States)+i]; hasRows && axis != next || !hasRows && next != rows.None {
			return nil, fmt.Errorf("the state %q has no axis for the rows of its next value", s.Inputs[len(s.Inputs)-len(s.States)+i].Name)
		}
	}
	return batch, nil
}

// BatchIn finds the batch again in the graph for other lengths.
func (s *Source) BatchIn(g *ir.Graph, own *rows.Batch) (*rows.Batch, error) {
	defer runtime.KeepAlive(s)
	return rows.FindLike(s.rowsProgram(g), own)
}

func (s *Source) rowsProgram(g *ir.Graph) rows.Program {
	p := rows.Program{Graph: g, Inputs: map[int][]int{}, Weights: map[int]func() mem.Buffer{}, FoldsFirstAxis: s.FoldsFirstAxis, Lengths: map[int][]int{}}
	for _, in := range s.Inputs {
		p.Inputs[in.Number], p.Order = in.Shape, append(p.Order, in.Number)
	}
	for _, w := range s.Weights {
		p.Weights[w.Port] = w.Elements
	}
	if s.Varying != nil {
		for _, a := range s.Varying.Axes {
			p.Lengths[a.Port] = append(p.Lengths[a.Port], a.Axis)
		}
	}
	return p
}
