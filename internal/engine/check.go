package engine

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"log/slog"
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// maxTrials bounds each round of the search for the nodes at fault.
const maxTrials = 32

// checks is how the runs of a module are compared with its declared types.
type checks struct {
	check.Narrowed
	tolerance check.Tolerance
	// key is that of its schedule.
	key string
	// shapes holds those of the inputs, by port.
	shapes map[int][]int
}

// checksOf returns nil if the module is never compared. A fixed policy is, if it has float64 nodes or heals, but
// only for being as finite.
func (s *Session) checksOf(m *Module, narrowed check.Narrowed) *checks {
	c := &checks{Narrowed: narrowed, tolerance: check.Finite, shapes: map[int][]int{}}
	if s.Tolerance != nil {
		c.tolerance = *s.Tolerance
	}
	if c.IsEmpty() || s.Tolerance == nil && s.Healing == nil && len(c.Regions) == 0 {
		return nil
	}
	// The key leaves out names and what is published, so that it serves the model's next graph too.
	key := fnv.New64a()
	for _, v := range m.Graph.Values {
		switch v.Op {
		case ir.Input:
			c.shapes[v.Port] = v.Shape
			if v.Frozen { // which narrows more products
				key.Write(fmt.Append(nil, v.Shape))
			}
		case ir.MatMul, ir.Uniform:
			key.Write(fmt.Append(nil, v.Shape, v.Ints))
		}
	}
	key.Write(fmt.Append(nil, s.Format, s.Narrowing, c.tolerance, len(m.Norms), len(m.Gradients)))
	c.key = fmt.Sprintf("%016x", key.Sum64())
	return c
}

func (c *checks) isScheduled() bool { return c != nil && c.tolerance != check.Finite }

func (c *checks) watch(format mem.Type) compile.Watch {
	switch {
	case c == nil:
		return 0
	case !c.isScheduled():
		return compile.WatchResults
	case format == mem.F16 || len(c.Regions) > 0:
		return compile.WatchRanges
	}
	return compile.WatchDomains
}

// checking is how far a run has come with its check.
type checking struct {
	// key is empty if there is no schedule.
	key      string
	schedule check.Schedule
	sizes    check.Sizes
	due      bool
	// alarmed says that the schedule has counted the run's faults.
	alarmed bool
}

// planCheck finds out, before the run, whether it is to be compared.
func (r *running) planCheck() {
	c := r.current
	if c.checks == nil {
		return
	}
	r.key, r.schedule = c.checks.key, r.trainer.Schedule(c.checks.key)
	if !c.checks.isScheduled() {
		return
	}
	for _, in := range c.inputs {
		if in.Frozen == nil && !r.trainer.residence.Holds(in.tensor()) {
			r.sizes.Measure(in.Port, in.Elements, c.checks.shapes[in.Port], in.IsParam)
		}
	}
	otherWeights := !r.trains() && r.hasOtherWeights()
	r.due = r.schedule.IsDue(r.sizes) || otherWeights
}

func (r *running) hasOtherWeights() bool {
	changes, checks := r.schedule.Changes(), int64(0)
	for _, in := range r.current.inputs {
		if in.Weight != nil {
			checks += in.Weight.Checks()
		}
		if in.Elements.Type.IsFloat() && !r.trainer.residence.Holds(in.tensor()) {
			changes.See(in.Port, in.Elements)
		}
	}
	return changes.IsDue(checks)
}

func (r *running) trains() bool { return len(r.current.Module.Gradients) > 0 && !r.trainer.Eval }

// tellReaders brings a check to the other graphs that read the parameters.
func (r *running) tellReaders() {
	if r.trains() {
		for _, g := range r.current.Module.Gradients {
			g.Param.Weight.CountCheck()
		}
	}
}

// countForChecks follows a run that has come to its end.
func (r *running) countForChecks() {
	if r.key != "" {
		r.schedule.Count(r.current.cost())
		r.trainer.SetSchedule(r.key, r.schedule)
	}
}

// check is a remedy. It compares the run with the declared types, if that is due or anything was not finite,
// and moves the nodes at fault.
func (r *running) check() (moved bool, err error) {
	c := r.current
	if c.checks == nil {
		return false, nil
	}
	faults, inResults := c.faultNumbers()
	if !r.alarmed {
		r.alarmed = true
		if !r.schedule.Alarm(faults, inResults) && !r.due {
			return false, nil
		}
	}
	if !r.due {
		if excused, err := r.isExcused(faults); excused || err != nil {
			return false, err
		}
	}
	t, err := r.newTrials()
	if err != nil {
		return false, err
	}
	verdict := t.judge(t.own)
	r.logger().Debug("compared a run with the declared dtype", "run", r.schedule.Runs+1, "value_error", verdict.Values.Size, "gradient_error", verdict.Gradients.Size)
	if !verdict.Passes() {
		return true, r.move(t, verdict)
	}
	r.schedule.Excuse(faults, inResults)
	if r.due {
		verdict.Inconclusive = verdict.Inconclusive || t.withoutGradients
		r.schedule.Passed(verdict, c.cost(), r.sizes)
		r.due = false
		r.tellReaders()
	}
	return false, nil
}

// isExcused reports whether the faults are plainly no type's: there are none, an input holds a NaN, or the scale will fall.
func (r *running) isExcused(faults []int) (bool, error) {
	if len(faults) == 0 || slices.ContainsFunc(r.current.inputs, r.holdsNaN) {
		return true, nil
	}
	if !r.scaleMayFall() || slices.ContainsFunc(r.current.Faults(), func(f Fault) bool { return !f.Value.Backward && !isGradient(f) }) {
		return false, nil
	}
	return r.scaleWasTooLarge()
}

func (r *running) scaleMayFall() bool {
	return r.trainer.Scaling.IsOn() && len(r.current.faultyParams()) > 0 && r.trainer.ScaleCanFall()
}

// faultNumbers gives each fault of the last run a number, and reports whether any is in its results.
func (c *Compiled) faultNumbers() (numbers []int, inResults bool) {
	for i, flags := range c.flags {
		if flags != 0 {
			target := c.Checked[i].Target()
			numbers, inResults = append(numbers, i<<2|int(flags)), inResults || target != nil && (target.External || c.Checked[i].Checked)
		}
	}
	return numbers, inResults
}

// move widens few nodes with which the run passes, and says so.
func (r *running) move(t *trials, failed check.Verdict) error {
	c := r.current
	found, err := c.checks.Search(maxTrials, func(more check.Moves) (bool, error) {
		precision := c.precision
		precision.Moves = precision.Moves.Union(c.Module.named(more))
		results, err := t.run(precision)
		return err == nil && t.judge(results).HasRoom(), err
	})
	if err != nil {
		return err
	}
	before := r.trainer.Moves()
	r.trainer.Move(c.Module.named(found))
	if c.precision.Moves.Union(c.Module.named(found)).Equal(c.precision.Moves) {
		return fmt.Errorf("internal error: node %s is off by %.3g, and no node can be widened", c.Module.NodeOf(failed.Worst.Output.Value).Label, failed.Worst.Size)
	}
	if !r.trainer.Moves().Equal(before) {
		r.logMove("fp32", found.FP32, failed.Worst)
		r.logMove("float64", found.Float64, failed.Worst)
	}
	r.scaleIsCause = nil
	r.trainer.MakeChecksDue()
	r.tellReaders()
	r.schedule.Moved()
	r.due = c.checks.isScheduled()
	return nil
}

func (m *Module) named(moves check.Moves) state.Moves {
	names := func(values []*ir.Value) (all []string) {
		for _, v := range values {
			if name := m.NodeOf(v).MoveName; !slices.Contains(all, name) {
				all = append(all, name)
			}
		}
		return all
	}
	return state.Moves{FP32: names(moves.FP32), Float64: names(moves.Float64)}
}

func (r *running) logger() *slog.Logger { return cmp.Or(r.Healing, slog.Default()) }

func (r *running) logMove(to string, values []*ir.Value, worst check.Error) {
	const listed = 8
	if len(values) == 0 {
		return
	}
	module := r.current.Module
	var nodes []string
	for _, v := range values {
		if label := module.NodeOf(v).Label; !slices.Contains(nodes, label) {
			nodes = append(nodes, label)
		}
	}
	if len(nodes) > listed {
		nodes = append(nodes[:listed], fmt.Sprintf("and %d more", len(nodes)-listed))
	}
	what := "node " + module.NodeOf(worst.Output.Value).Label
	if worst.Output.Value.Op == ir.Gradient {
		what = "the gradient of " + what
	}
	why := fmt.Sprintf("%s was off by %.3g%%, where %.3g%% is allowed", what, 100*worst.Size, 100*worst.Limit)
	if math.IsInf(worst.Size, 0) {
		why = what + " was not finite, though it is in the declared dtype"
	}
	r.logger().Warn("moved nodes to "+to, "nodes", nodes, "because", why, "step", r.trainer.Counts().Steps+1)
}
