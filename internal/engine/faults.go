package engine

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
)

// Fault is a checked value that was not finite.
type Fault struct {
	Value    *ir.Value
	Inf, NaN bool
	// Narrow says that the value, or the operands of its product, were rounded to half precision.
	Narrow bool
}

// Faults returns the faults of the last run, in the order in which they were met.
func (p *Program) Faults() []Fault {
	var faults []Fault
	for i, flag := range p.flags {
		if v := p.Checked[i]; flag != 0 {
			narrow := v.Type.IsHalf() || v.Round.IsHalf() || v.Op == ir.Put && v.Args[1].Type.IsHalf()
			faults = append(faults, Fault{v, flag&kernel.SawInf != 0, flag&kernel.SawNaN != 0, narrow})
		}
	}
	return faults
}

// Source follows the first fault that matters back through arguments that were not finite, to where
// it began. It passes over a harmless Inf, such as a mask's, since that reaches no such fault. The
// executable must have been compiled with Probe. Source returns nil if no fault matters.
func (p *Program) Source(matters func(Fault) bool) *Fault {
	faults := p.Faults()
	at := slices.IndexFunc(faults, matters)
	if at < 0 {
		return nil
	}
	index := map[*ir.Value]int{}
	for i, f := range faults {
		index[f.Value] = i
	}
	for {
		// A NaN explains a NaN better than an Inf does. Otherwise the earliest argument wins.
		best := -1
		for _, arg := range inputsOf(faults[at].Value) {
			i, ok := index[arg]
			better := func() bool {
				if faults[at].NaN && faults[i].NaN != faults[best].NaN {
					return faults[i].NaN
				}
				return arg.ID < faults[best].Value.ID
			}
			if ok && (best < 0 || better()) {
				best = i
			}
		}
		if best < 0 {
			return &faults[at]
		}
		at = best
	}
}

// inputsOf returns the checked values that v is computed from.
func inputsOf(v *ir.Value) []*ir.Value {
	args := v.Args
	if v.Op == ir.Put {
		args = args[:1]
	}
	var inputs []*ir.Value
	for _, arg := range args {
		if base := arg.Base(); base.Op == ir.Pack || base.Op == ir.PutRows || base.Op == ir.Filled || base.Frozen && base.Op != ir.Input {
			inputs = append(inputs, inputsOf(base)...)
		} else {
			inputs = append(inputs, base)
		}
	}
	return inputs
}
