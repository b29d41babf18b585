package binding

import (
	"errors"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/update"
)

// A program may step one of gorgonia's solvers both through us and by its own Step, in any order. So we take
// over the moments that the solver has gathered, and lend it ours after each step: the same memory for a
// tensor of its type, and otherwise a copy.

// lentMoments is what a solver has of ours, by the positions in its latest step.
type lentMoments struct {
	// slots is nil before the first loan.
	slots []*state.Slot
	likes []like
	past  stock.Past
	// withheld says that we have moments for the solver that could not be lent.
	withheld bool
	// mark is that of the solver's moments when we last looked, and stepped says that they have changed since the loan.
	mark    [2]int
	stepped bool
}

var errOwnStepWithoutMoments = errors.New("the solver's own Step was called without the moments that a checkpoint, the ranks or a device hold; step it with ampgorgonia.Step")

// checkWithheld returns an error if the solver has taken a step of its own without the moments that we have.
func (s *solverState) checkWithheld(solver G.Solver) error {
	if !s.lent.withheld {
		return nil
	}
	past, err := access().Past(solver)
	if err == nil && len(past.Moments) > 0 {
		return errOwnStepWithoutMoments
	}
	return err
}

// markOf changes with each step of a solver's own.
func markOf(past stock.Past) (mark [2]int) {
	mark[0] = past.Count
	for _, moments := range past.Moments {
		if view, err := tensors.View(moments[0]); err == nil {
			mark[1] += int(state.SampleOf(view))
		}
	}
	return mark
}

// noticeOwnStep reports whether the solver has taken a step of its own since we last looked.
func (s *solverState) noticeOwnStep(solver G.Solver) bool {
	if len(s.lent.past.Moments) == 0 {
		return false
	}
	past, err := access().Past(solver)
	mark := markOf(past)
	changed := err == nil && mark != s.lent.mark
	s.lent.mark, s.lent.stepped = mark, s.lent.stepped || changed
	return changed
}

// like is the form of the value that a solver expects for a parameter.
type like struct {
	dtype  tensor.Dtype
	shape  tensor.Shape
	scalar bool
}

// hasUnknownPast reports whether a solver has moments of its own, which no step of ours has taken over.
func (s *solverState) hasUnknownPast() bool {
	solver := s.solver()
	if solver == nil {
		return false
	}
	past, err := access().Past(solver)
	return err != nil || s.lent.slots == nil && len(past.Moments) > 0
}

// takeOver gives new slots the moments that the solver has gathered. slots and the counts of elements are by
// position, with nil for a parameter that is listed again.
func (s *solverState) takeOver(host kernel.Backend, solver G.Solver, slots []*state.Slot, counts []int) error {
	past, err := access().Past(solver)
	// A solver's own steps go by position, in whatever graph.
	if err != nil || s.lent.slots != nil && !s.lent.stepped || len(past.Moments) != len(slots) {
		return err
	}
	for i, slot := range slots {
		if slot != nil && slot.Count() == 0 && s.copyIn(host, slot, past.Moments[i], counts[i]) {
			slot.SetCount(past.Count)
		}
	}
	return nil
}

// copyIn reports false, and changes nothing, unless the moments have so many elements each.
func (s *solverState) copyIn(host kernel.Backend, slot *state.Slot, moments [2]G.Value, count int) bool {
	var views []mem.View
	for _, moment := range moments[:s.Settings.Rule.Moments()] {
		view, err := tensors.View(moment)
		if err != nil || !view.Type.IsFloat() || view.Layout.Count() != count {
			return false
		}
		views = append(views, view)
	}
	for i, view := range views {
		own := &slot.Moments[i]
		if !own.IsBound() {
			own.Bind(mem.Alloc(view.Type, count).Whole())
		}
		if view.Data != own.Home().Data {
			host.Copy(own.Home(), view)
		}
	}
	return true
}

// takeBack takes in what the solver's own steps have done since the last loan.
func (s *solverState) takeBack(host kernel.Backend, solver G.Solver) error {
	lent := &s.lent
	if len(lent.past.Moments) == 0 {
		return s.checkWithheld(solver)
	}
	s.noticeOwnStep(solver)
	past, err := access().Past(solver)
	counts := lent.past.Count > 0 || past.Count > 0
	if err != nil || len(past.Moments) != len(lent.slots) || counts && past.Count == lent.past.Count {
		return err
	}
	for i, slot := range lent.slots {
		if slot != nil && s.copyIn(host, slot, past.Moments[i], mem.Count(lent.likes[i].shape)) {
			slot.SetCount(slot.Count() + past.Count - lent.past.Count)
		}
	}
	lent.past = past
	return nil
}

// lendFor lends the slots of a step, if the host has them whole. Otherwise the solver gets none.
func (s *solverState) lendFor(host kernel.Backend, solver G.Solver, slots []*state.Slot, weights []G.Value, whole bool) error {
	isNarrow := func(w G.Value) bool { return w.Dtype() != tensor.Float32 && w.Dtype() != tensor.Float64 }
	s.lent.withheld = !whole || slices.ContainsFunc(weights, isNarrow)
	if s.lent.withheld {
		slots, weights = []*state.Slot{}, nil
	}
	s.lent.slots, s.lent.likes = slots, s.lent.likes[:0]
	for _, w := range weights {
		_, scalar := w.(G.Scalar)
		s.lent.likes = append(s.lent.likes, like{w.Dtype(), slices.Clone(w.Shape()), scalar})
	}
	return s.lend(host, solver)
}

// lendLoaded follows a load. Only a solver that was given to the machine has its moments by then, and only an
// earlier step tells in which order it wants them.
func (s *solverState) lendLoaded(host kernel.Backend, known knownSolver, hasMoments bool) error {
	if !known.given || len(s.lent.slots) == 0 {
		s.lent.slots, s.lent.withheld = []*state.Slot{}, hasMoments
	}
	return s.lend(host, known.solver)
}

// lend gives the solver the moments that the slots of the latest loan have now.
func (s *solverState) lend(host kernel.Backend, solver G.Solver) error {
	before, err := access().Past(solver)
	if err != nil || !before.Kept {
		return err
	}
	past := stock.Past{Moments: make([][2]G.Value, len(s.lent.slots))}
	// These never write a scalar's moment, but they do read it.
	forgetsScalars := s.Settings.Rule == update.Momentum || s.Settings.Rule == update.AdaGrad
	for i, slot := range s.lent.slots {
		if forgetsScalars && s.lent.likes[i].scalar {
			continue
		}
		for moment := 0; slot != nil && moment < s.Settings.Rule.Moments() && slot.Moments[moment].IsBound(); moment++ {
			var old G.Value
			if i < len(s.lent.past.Moments) && i < len(before.Moments) && before.Moments[i][moment] == s.lent.past.Moments[i][moment] {
				old = before.Moments[i][moment]
			}
			past.Moments[i][moment] = s.lent.likes[i].show(host, slot.Moments[moment].Home(), old)
			past.Count = max(past.Count, slot.Count())
		}
	}
	if s.Settings.Rule.Moments() < 2 { // only Adam counts
		past.Count = 0
	}
	s.lent.past, s.lent.mark, s.lent.stepped = past, markOf(past), false
	return access().SetPast(solver, past)
}

// show returns a moment as a value. old is nil, or the one that it returned last time.
func (l like) show(host kernel.Backend, moment mem.View, old G.Value) G.Value {
	view, err := tensors.View(old)
	fits := err == nil && old.Dtype() == l.dtype && old.Shape().Eq(l.shape)
	if moment.Type == tensors.TypeOf(l.dtype) && !l.scalar {
		if fits && view.Data == moment.Data {
			return old
		}
		var backing any = mem.As[float32](moment.Buffer)
		if moment.Type == mem.F64 {
			backing = mem.As[float64](moment.Buffer)
		}
		return tensor.New(tensor.WithShape(l.shape...), tensor.WithBacking(backing))
	}
	if !fits {
		var buffer mem.Buffer
		if old, buffer = tensors.NewDense(l.dtype, l.shape); l.scalar {
			old, buffer = tensors.New(l.dtype, nil)
		}
		view = buffer.Whole()
	}
	host.Copy(view, moment)
	return old
}
