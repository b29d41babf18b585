package binding

import (
	"maps"
	"regexp"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// graph is an engine.Graph.
type graph struct {
	*Machine
	// only, unless nil, is the nodes to compute in place of the machine's values and gradients.
	only G.Nodes
}

func (m *Machine) graphOf(only G.Nodes) engine.Graph { return graph{m, only} }

// Imported returns what a compiled graph of a machine's was made from.
func Imported(c *engine.Compiled) *importer.Module { return c.Module.Source.(*importer.Module) }

func (g graph) Import(p engine.Precision) (*engine.Module, error) {
	request := importer.Request{Totals: g.Costs, Values: g.Published, WideFP16: p.Scaled}
	var places []int
	for i, n := range g.Params {
		if g.trains() || !g.withoutGrad[n] {
			request.Gradients, places = append(request.Gradients, n), append(places, i)
		}
	}
	if g.only != nil {
		request = importer.Request{Totals: g.Costs, Values: g.only}
	}
	imported, err := g.Reader.Import(request, g.settings(p))
	if err != nil {
		return nil, err
	}
	module := &engine.Module{
		Graph: imported.Graph, Callees: Callees(imported, g.Config.SetsModes), Source: imported,
		CostPorts: imported.TotalPorts, ValuePorts: imported.ValuePorts,
		StateOfCallee: func(callee int) (uint64, bool) { return stateOfOp(imported.Calls[callee].Node.Op()) },
		Inputs:        g.newFeeder(imported).inputs,
		NodeOf:        func(v *ir.Value) engine.Node { return g.describe(imported.NodeOf(v)) },
	}
	if g.member == nil { // the machine is only trying whether it compiles
		return module, nil
	}
	for i, port := range imported.GradientPorts {
		module.Gradients = append(module.Gradients, engine.GradientPort{Port: port, Param: g.gradients[places[i]].Param})
	}
	for _, in := range imported.Inputs {
		if g.gathered[in.Node] && in.Norm == nil && in.Fixed == nil && in.Slice == nil {
			module.Gathered = append(module.Gathered, in.Port)
		}
	}
	for _, trained := range imported.Trained {
		n := state.NewNorm(trained.Name, trained.Running()) // of another graph, in an op of ours
		if own := g.norms[trained.Node]; own != nil {
			n = own.Norm
		}
		module.Norms = append(module.Norms, engine.NormPorts{Ports: trained.Ports, Norm: n, Momentum: trained.Momentum()})
	}
	return module, nil
}

func (m *Machine) settings(p engine.Precision) importer.Settings {
	s := importer.Settings{
		Policy: m.Config.Policy, Eval: m.Config.VM.Eval, Modes: m.modes.current, Frozen: m.frozen,
		Narrowing: p.Narrowing, FP32: m.named(p.Moves.FP32), Wide: m.named(p.Moves.Float64), AllWide: p.Format == mem.F64, Moving: map[*G.Node]bool{},
	}
	for id := range m.state.moving {
		s.Moving[m.node(id)] = true
	}
	if len(m.gathered) > 0 { // a lasting copy would be whole
		s.Frozen = maps.Clone(m.frozen)
		maps.DeleteFunc(s.Frozen, func(n *G.Node, _ bool) bool { return m.gathered[n] })
	}
	if p.Once {
		s.Frozen = nil
	}
	return s
}

// joinedPrefix starts the names of moved nodes in the graphs that have joined another's training.
var joinedPrefix = regexp.MustCompile(`^[0-9]+/`)

// moveName is what state.Moves calls n.
func (m *Machine) moveName(n *G.Node) string {
	if m.state.joined {
		return "1/" + n.Name()
	}
	return n.Name()
}

// named returns the nodes that have some such names.
func (m *Machine) named(names []string) map[*G.Node]bool {
	if len(names) == 0 {
		return nil
	}
	wanted, nodes := map[string]bool{}, map[*G.Node]bool{}
	for _, name := range names {
		wanted[name], wanted[joinedPrefix.ReplaceAllLiteralString(name, "1/")] = true, true
	}
	for _, n := range m.Nodes {
		if wanted[m.moveName(n)] {
			nodes[n] = true
		}
	}
	return nodes
}

// Moved returns the nodes that checks have moved to a wider type.
func (m *Machine) Moved() map[*G.Node]bool {
	moves := m.training.Moves()
	return m.named(slices.Concat(moves.FP32, moves.Float64))
}

func (m *Machine) describe(n *G.Node) engine.Node {
	return engine.Node{
		Name: n.Name(), MoveName: m.moveName(n), Label: importer.Name{Node: n}.String(), Ref: refTo(n),
	}
}

// NodeOf returns the node at which a fault began, or nil. It looks for another rank's in the graph of near, which may be nil.
func NodeOf(cause *state.Cause, near *G.Node) *G.Node {
	if r, ok := cause.Ref.(ref[G.Node]); ok {
		return r.get()
	}
	if near == nil || near.Graph() == nil || cause.Node == "" {
		return nil
	}
	nodes := near.Graph().AllNodes()
	if i := slices.IndexFunc(nodes, func(n *G.Node) bool { return n.Name() == cause.Node }); i >= 0 {
		return nodes[i]
	}
	return nil
}

// Plan returns what the next run would use, and the same in fp32. Neither is loaded.
func (m *Machine) Plan() (own, inFP32 *engine.Compiled, err error) {
	err = m.with(func() error {
		if err := m.refresh(); err != nil {
			return err
		}
		own = m.Session.Current()
		if inFP32, err = m.Session.Compile(m.graphOf(nil), mem.F32, false); err == nil {
			inFP32.Narrowed = true
		}
		return err
	})
	return own, inFP32, err
}

// Evaluate computes some floating-point nodes in a program of their own, and changes nothing.
func (m *Machine) Evaluate(nodes G.Nodes, format mem.Type, scale float64) (map[*G.Node][]float32, error) {
	values := map[*G.Node][]float32{}
	return values, m.with(func() error {
		if m.readModes() {
			m.Session.Invalidate()
		}
		c, err := m.Session.Compile(m.graphOf(append(G.Nodes{}, nodes...)), format, false)
		if err != nil {
			return err
		}
		buffers, err := m.Session.Try(c, scale)
		for i, buffer := range buffers {
			values[nodes[i]] = make([]float32, buffer.Len)
			m.Engine.Host.Copy(mem.Of(mem.F32, values[nodes[i]]).Whole(), buffer.Whole())
		}
		return err
	})
}
