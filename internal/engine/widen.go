package engine

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/wide"
)

// maxRegions is the most regions that one run moves to float64 one by one, before it moves all nodes.
const maxRegions = 32

// faults holds, by port, the float64 outputs of a run that are not finite.
type faults map[int]uint32

func (c *Compiled) float64Faults(values []mem.Buffer) faults {
	found := faults{}
	for i, value := range values {
		if value.Type != mem.F64 {
			continue
		}
		if flags := wide.Flags(mem.As[float64](value)); flags != 0 {
			found[c.Module.ValuePorts[i]] = flags
		}
	}
	for _, f := range c.Faults() {
		if isGradient(f) && f.Value.Target().Type == mem.F64 {
			found[portOf(f.Value)] = kernel.SawNaN // Inf is no better in a gradient
		}
	}
	return found
}

// beyond returns the faults that other does not have too.
func (f faults) beyond(other faults) faults {
	f = maps.Clone(f)
	maps.DeleteFunc(f, func(port int, flags uint32) bool { return flags&^other[port] == 0 })
	return f
}

// leadsTo reports whether a fault that a probe has found may be one of f. A foreign op's result is
// published as it is, so no check stands at its port.
func (f faults) leadsTo(found Fault) bool {
	v := found.Value
	return v.Op == ir.Put && v.Args[1].External && f[v.Args[1].Port] != 0 || v.Op == ir.Foreign
}

// widening is how far one run has come in moving nodes to float64.
type widening struct {
	// begun says that the faults were found worth a search, and ended that nothing more is to be tried.
	begun, ended bool
	regions      int
}

func (r *running) mayWiden() bool { return r.current.Module.HasFloat64 && r.Format != mem.F64 }

// widen is a remedy. It moves nodes until the run is as finite as in float64.
func (r *running) widen() (moved bool, err error) {
	w := &r.widening
	if !r.mayWiden() || w.ended {
		return false, nil
	}
	seen := r.current.float64Faults(r.values)
	if !w.begun {
		if w.begun, err = r.beginWidening(seen); !w.begun {
			w.ended = true
			return false, err
		}
	}
	source, node, err := r.trace(seen.beyond(r.incurable))
	if err != nil || source == nil || r.leftToFP16(source) {
		return false, err
	}
	region := r.graph.Region(node, r.trainer.Moves().Float64, w.regions >= maxRegions)
	if len(region) == 0 {
		r.incurable = seen
		return false, nil
	}
	w.regions++
	r.trainer.Move(state.Moves{Float64: region})
	r.scaleIsCause = nil
	cmp.Or(r.Healing, slog.Default()).Warn("moved nodes to float64, since they were not finite in fp32", "around", node.Label, "nodes", len(region))
	return true, nil
}

// beginWidening reports whether the faults are worth a search, and then learns which float64 has too.
func (r *running) beginWidening(seen faults) (bool, error) {
	if len(seen) == 0 {
		r.float64Runs, r.incurable = 0, nil
		return false, nil
	}
	r.float64Runs++
	// The same outputs may be faulty for another reason by now, so they are examined ever less often.
	known := len(seen.beyond(r.incurable)) == 0 && !isPowerOfTwo(r.float64Runs)
	if known || slices.ContainsFunc(r.current.inputs, r.holdsNaN) {
		return false, nil
	}
	r.incurable = nil
	source, _, err := r.trace(seen)
	if err != nil || source != nil && r.leftToFP16(source) {
		return false, err
	}
	exact, err := r.Compile(r.graph, mem.F64, false)
	if err != nil {
		return false, err
	}
	values, err := r.Try(exact, r.trainer.Scale())
	if err != nil {
		return false, err
	}
	r.incurable = exact.float64Faults(values)
	return true, nil
}

// leftToFP16 reports whether a fault is one for the loss scale or for healing to cure.
func (r *running) leftToFP16(f *Fault) bool {
	forScale := f.Value.Backward && r.trainer.Scaling.IsOn()
	forHealing := r.Healing != nil && len(r.current.Module.Gradients) > 0
	return r.Format == mem.F16 && f.Narrow && (forScale || forHealing)
}

// trace returns where the first of the faults began, or nil.
func (r *running) trace(f faults) (*Fault, Node, error) {
	if len(f) == 0 {
		return nil, Node{}, nil
	}
	probe, err := r.Compile(r.graph, r.Format, true)
	if err == nil {
		_, err = r.Try(probe, r.trainer.Scale())
	}
	if err != nil {
		return nil, Node{}, err
	}
	source := probe.Source(f.leadsTo)
	if source == nil {
		return nil, Node{}, nil
	}
	return source, probe.Module.NodeOf(source.Value), nil
}
