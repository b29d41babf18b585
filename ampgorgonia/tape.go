package ampgorgonia

import (
	"log/slog"
	"math/bits"
	"math/rand/v2"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/train"
)

// NewTapeMachine takes the place of G.NewTapeMachine, and does what that does with the same options:
// gradients add up only for the nodes of G.BindDualValues, each run makes new tensors, and random
// nodes draw afresh. Options for logging change nothing. [VMOpt] carries this package's options. If
// the graph cannot be compiled, RunAll returns the error.
//
// The program's own solver works as it is. A gradient that is not finite is then set to zero, with a
// warning through package slog. [Machine.Solver] brings the fused update, and skips such steps instead.
//
// Another machine on the same graph, with the same options, reuses what this one has compiled.
func NewTapeMachine(g *G.ExprGraph, opts ...G.VMOpt) *Machine {
	c := defaults
	c.likeStock, c.seed = true, rand.Uint64()
	m, err := newMachine(g, nil, c, []Option{WithVMOptions(opts...)})
	if err != nil {
		return &Machine{failure: err, trainer: &trainer{Progress: train.NewProgress(new(train.Course), nil, 0)}}
	}
	return m
}

// VMOpt carries options to NewTapeMachine, also through code that passes on only gorgonia's. A stock
// machine ignores it.
func VMOpt(opts ...Option) G.VMOpt {
	return func(vm G.VM) {
		carried := carriedBy(vm)
		*carried = append(*carried, opts...)
	}
}

// carriedBy returns the options that were applied to a stock machine.
func carriedBy(vm G.VM) *[]Option { return frontend.Attached[[]Option](vm) }

// leavesStepToProgram says that the program calls its solver itself, so no step can be skipped.
func (c config) leavesStepToProgram(t *trainer) bool { return c.likeStock && !t.hasSolver() }

// lowerScale repeats a run with ever lower scales, for as long as the scale makes it overflow.
func (d diagnosis) lowerScale(restore func() error) error {
	if !d.current.overflowed() {
		return nil
	}
	tooLarge, err := d.scaleWasTooLarge()
	if err != nil {
		return err
	}
	if !tooLarge {
		return d.repeat(d.current, restore) // finding that out has spoiled the run's results
	}
	for {
		d.trainer.Scaling.Update(false)
		if err := d.repeat(d.current, restore); err != nil {
			return err
		}
		if !d.current.overflowed() || !d.scaleCanFall() {
			return nil
		}
	}
}

// isPowerOfTwo picks the first of a streak of bad runs, and ever fewer of the later ones.
func isPowerOfTwo(streak int) bool { return bits.OnesCount(uint(streak)) == 1 }

// endRun counts a run whose gradients the program steps itself.
func (t *trainer) endRun() {
	streak := t.Streak + 1
	t.EndStep(t.loss)
	if t.Overflow && isPowerOfTwo(streak) {
		slog.Warn("the gradients were not finite, and were set to zero; with Machine.Solver the step would be skipped", "runs in a row", streak, "cause", t.cause)
	}
}
