package ampgorgonia

import (
	"fmt"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/train"
)

// trainer is the progress and the solvers of the machines that train one model together.
type trainer struct {
	*train.Progress
	eval    bool
	solvers []G.Solver
	// models is those of the open machines, and joined counts all that there have been.
	models []*frontend.Model
	joined int
	// team is nil unless there are other ranks.
	team *team

	// These describe the latest run and step. No result depends on them.
	loss, norm float64
	cause      *NonFiniteError
}

// newTrainer takes a solver that may be nil.
func newTrainer(g *G.ExprGraph, solver G.Solver, c config) *trainer {
	t := &trainer{eval: c.vm.Eval}
	var owner any = g
	if solver != nil {
		owner, t.solvers = solver, []G.Solver{solver}
	}
	scaling := c.scaler
	if scaling != nil && solver == nil && (c.vm.Eval || c.guest) {
		own := *scaling
		scaling = &own
	}
	t.Progress = train.NewProgress(frontend.CourseOf(owner, t.eval), scaling, c.seed)
	if scaling == nil && c.format == mem.F16 {
		t.UseDefaultScaler()
	}
	if c.group != nil && !c.guest {
		t.team = &team{Group: c.group, weights: map[*frontend.Model]G.Nodes{}, culprit: c.group.Rank()}
		t.Shard = c.group.Shard()
	}
	return t
}

func (t *trainer) hasSolver() bool { return len(t.solvers) > 0 }

// add makes s one of the solvers, unless it is already.
func (t *trainer) add(s G.Solver) {
	same := func(other G.Solver) bool {
		if reflect.ValueOf(s).Comparable() {
			return s == other
		}
		return reflect.TypeOf(s) == reflect.TypeOf(other)
	}
	if !t.hasSolver() {
		t.Follow(frontend.CourseOf(s, t.eval))
	}
	if !slices.ContainsFunc(t.solvers, same) {
		t.solvers = append(t.solvers, s)
	}
}

func (t *trainer) join(model *frontend.Model) {
	t.models = append(t.models, model)
	t.joined++
	if t.team != nil {
		t.team.weights[model] = model.CommonWeights()
	}
}

func (t *trainer) leave(model *frontend.Model) {
	t.models = slices.DeleteFunc(t.models, func(other *frontend.Model) bool { return other == model })
	if t.team != nil {
		delete(t.team.weights, model)
	}
	if len(t.models) == 0 {
		for _, s := range t.solvers {
			model.Orphan(s)
		}
	}
}

// table lists all the state of training.
func (t *trainer) table() train.Table {
	table := train.Table{Fields: t.Fields()}
	for _, model := range t.models {
		table.Rows = slices.Concat(table.Rows, model.WeightRows(model.Params), model.Gradients.Rows())
		for _, norm := range model.Norms() {
			table.Rows = append(table.Rows, norm.Rows()...)
			if !t.eval { // or else its runs change no statistic, so it must never take one back
				table.Rows = append(table.Rows, t.UndoRows(norm)...)
			}
		}
		for number, s := range t.solvers {
			table.Rows = append(table.Rows, model.MomentRows(number, s, t.Shard)...)
		}
	}
	return table
}

func (t *trainer) clearGradients(r *train.Residence) {
	for _, gradient := range t.table().Views(train.Gradient) {
		r.Clear(gradient)
	}
}

// endStep returns an error if too many steps in a row have been skipped, unless the scale is still
// falling: after many gradients of 0 it has a long way down.
func (t *trainer) endStep(maxSkips int) error {
	scale := t.Scale()
	t.EndStep(t.loss)
	switch {
	case t.Streak < maxSkips || t.Scale() < scale:
		return nil
	case t.cause == nil && t.team != nil:
		return fmt.Errorf("%d steps in a row were skipped because a gradient was not finite, the last on rank %d", t.Streak, t.team.culprit)
	case t.cause == nil:
		return fmt.Errorf("%d steps in a row were skipped because a gradient was not finite; this machine did not see where that began", t.Streak)
	}
	t.cause.Skips = t.Streak
	return t.cause
}
