package ampgorgonia

import (
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
)

// NewTapeMachine takes the place of G.NewTapeMachine, and does what that does with the same options:
// gradients add up only for the nodes of G.BindDualValues, each run makes new tensors, and random
// nodes draw afresh. Named nodes, recurrent states and all nodes of a small graph get a value too, and
// those with a value get their gradient. Options for logging change nothing. [VMOpt] carries this package's
// options. If the graph cannot be compiled, RunAll returns the error.
//
// The program's own solver works as it is. A gradient that is not finite is then set to zero, with a
// warning through package slog. [Step] brings the fused update, and skips such steps instead.
//
// A new machine on the same graph carries on from the last, and compiles nothing again.
func NewTapeMachine(g *G.ExprGraph, opts ...G.VMOpt) *Machine {
	m, err := newMachine(g, nil, defaults(binding.Tape), []Option{WithVMOptions(opts...)})
	if err != nil {
		return &Machine{failure: err}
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
func carriedBy(vm G.VM) *[]Option { return binding.Attached[[]Option](vm) }
