package ampgorgonia

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/runner"
	"github.com/ampgorgonia/amp/internal/wide"
)

// maxRegions is the most regions that one run moves to float64 one by one, before it moves all nodes.
const maxRegions = 32

// faults holds, by port, the float64 outputs of a run that are not finite.
type faults map[int]uint32

func (c *compiled) float64Faults() (found faults) {
	add := func(port int, flags uint32) {
		if found == nil {
			found = faults{}
		}
		found[port] = flags
	}
	for i, result := range c.results {
		if result.Type != mem.F64 {
			continue
		}
		if flags := wide.Flags(mem.As[float64](result)); flags != 0 {
			add(c.module.ValuePorts[i], flags)
		}
	}
	for _, f := range c.Faults() {
		if isGradient(f) && f.Value.Args[1].Type == mem.F64 {
			add(f.Value.Args[1].Port, kernel.SawNaN) // Inf is no better in a gradient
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
func (f faults) leadsTo(found runner.Fault) bool {
	v := found.Value
	return v.Op == ir.Put && v.Args[1].External && f[v.Args[1].Port] != 0 || v.Op == ir.Foreign
}

// wide returns the nodes that were moved to float64.
func (p *program) wide() map[*G.Node]bool {
	names, nodes := map[string]bool{}, map[*G.Node]bool{}
	for _, name := range p.progress.Widened {
		names[name] = true
	}
	for _, n := range p.model.Nodes {
		if len(names) > 0 && names[p.healedName(n)] {
			nodes[n] = true
		}
	}
	return nodes
}

// widener repeats a run of a float64 graph, until it is as finite as in float64.
type widener struct {
	*program
	// restore takes back what a run has added to the gradients.
	restore func() error
}

func (w widener) cure() error {
	seen := w.current.float64Faults()
	w.faultyRuns++
	if len(seen) == 0 {
		w.faultyRuns, w.incurable = 0, nil
	}
	// The same outputs may be faulty for another reason by now, so they are examined ever less often.
	if len(seen) == 0 || len(seen.beyond(w.incurable)) == 0 && !isPowerOfTwo(w.faultyRuns) || w.readsNaN() {
		return nil
	}
	var err error
	if w.incurable, err = w.widen(seen); err != nil {
		return err
	}
	return w.repeat(w.current, w.restore)
}

// widen returns the faults that float64 has too, if it has come to learn them.
func (w widener) widen(seen faults) (incurable faults, err error) {
	source, _, err := w.trace(seen)
	if err != nil || source != nil && w.leftToFP16(source) {
		return nil, err
	}
	exact, err := w.try(variant{format: mem.F64, values: w.model.Published, gradients: true})
	if err != nil {
		return nil, err
	}
	incurable = exact.float64Faults()
	for round := 0; ; round++ {
		source, n, err := w.trace(seen.beyond(incurable))
		if err != nil || source == nil || w.leftToFP16(source) {
			return incurable, err
		}
		moved := w.nextRegion(n, round)
		if len(moved) == 0 {
			return seen, nil
		}
		w.move(moved, n)
		if err := w.recompile(); err != nil {
			return nil, err
		}
		if err := w.repeat(w.current, w.restore); err != nil {
			return nil, err
		}
		seen = w.current.float64Faults()
	}
}

// leftToFP16 reports whether a fault is one for the loss scale or for healing to cure.
func (w widener) leftToFP16(f *runner.Fault) bool {
	return w.config.format == mem.F16 && f.Narrow && (f.Value.Backward && w.progress.Scaling != nil || w.config.healing != nil && len(w.model.Params) > 0)
}

// readsNaN spares a batch of bad data the search.
func (w widener) readsNaN() bool {
	return slices.ContainsFunc(w.current.module.Inputs, func(in *frontend.Input) bool {
		view, err := in.Current()
		return err == nil && view.Type == mem.F64 && wide.Flags(mem.As[float64](in.Dense(view, w.place.host)))&kernel.SawNaN != 0
	})
}

// try runs another variant once.
func (w widener) try(v variant) (*compiled, error) {
	c, err := w.compile(v)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c, w.repeat(c, w.restore)
}

// trace returns where the first of the faults began, or nil.
func (w widener) trace(f faults) (*runner.Fault, *G.Node, error) {
	if len(f) == 0 {
		return nil, nil, nil
	}
	v := w.ownVariant()
	v.probe = true
	probe, err := w.try(v)
	if err != nil {
		return nil, nil, err
	}
	source := probe.Source(f.leadsTo)
	if source == nil {
		return nil, nil, nil
	}
	return source, probe.module.NodeOf(source.Value), nil
}

// nextRegion returns the nodes to move for a fault that began at n. If those around it have moved
// already, the cause lies further back.
func (w widener) nextRegion(n *G.Node, round int) G.Nodes {
	moved := w.wide()
	fresh := func(nodes G.Nodes) G.Nodes {
		return slices.DeleteFunc(slices.Clone(nodes), func(n *G.Node) bool { return moved[n] || w.model.IsBackward(n) })
	}
	if region := fresh(w.model.Region(n)); len(region) > 0 && round < maxRegions {
		return region
	}
	var border G.Nodes
	for n := range moved {
		border = append(border, fresh(w.model.Children(n))...)
	}
	if region := fresh(w.model.Region(border...)); len(region) > 0 && round < maxRegions {
		return region
	}
	return fresh(w.model.Nodes)
}

func (w widener) move(nodes G.Nodes, source *G.Node) {
	for _, n := range nodes {
		w.progress.Widened = append(w.progress.Widened, w.healedName(n))
	}
	cmp.Or(w.config.healing, slog.Default()).Warn("moved nodes to float64, since they were not finite in fp32",
		"around", frontend.Name{Node: source}.String(), "nodes", len(nodes))
}
