package ampgorgonia

import (
	"maps"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Memory is sizes in bytes.
type Memory struct {
	// Weights counts the parameters, the frozen inputs with their copies, and the other inputs that
	// products and lookups use as weights.
	Weights, Gradients int
	// Moments is the solver's, with the master copies of half parameters. It is 0 for a solver that
	// Step does not know, which keeps its own state. In a cluster it is this rank's share.
	Moments int
	// Activations is the memory in which all other values of both passes take turns, and that of the
	// published values.
	Activations int
}

func (c *compiled) activations() int { return c.Arena.Size + publishedBytes(c.module) }

func publishedBytes(module *frontend.Module) (bytes int) {
	for _, out := range module.Graph.Outputs {
		if slices.Contains(module.ValuePorts, out.Port) {
			bytes += out.Value.Count() * out.Type.Size()
		}
	}
	return bytes
}

func (m *Machine) memory(c *compiled) (sizes Memory) {
	sizes.Activations, sizes.Weights = c.activations(), c.Frozen.Size
	bytes := func(n *G.Node) int { return mem.Count(n.Shape()) * int(n.Dtype().Size()) }
	var solver frontend.SolverSettings
	if m.trainer.hasSolver() {
		solver, _ = frontend.ReadSolver(m.trainer.solvers[0]) // a step reports any error
	}
	isParam := map[*G.Node]bool{}
	for _, n := range m.model.Params {
		isParam[n] = true
		sizes.Weights, sizes.Gradients = sizes.Weights+bytes(n), sizes.Gradients+bytes(n)
		_, own := m.trainer.Shard.Span(mem.Count(n.Shape()))
		sizes.Moments += solver.StateBytes(frontend.TypeOf(n)) * own
	}
	weights := fixedWeights(c.module, isParam)
	maps.Copy(weights, m.program.settings.Frozen)
	for n := range weights {
		if !isParam[n] {
			sizes.Weights += bytes(n)
		}
	}
	return sizes
}

// fixedWeights tells weights that nobody has declared from data. They are tables, the right operands
// of products, and the left operands of computed values, but never meet a declared weight.
func fixedWeights(module *frontend.Module, isParam map[*G.Node]bool) map[*G.Node]bool {
	weights, data := map[*G.Node]bool{}, map[*G.Node]bool{}
	for _, v := range module.Graph.Values {
		if v.Op != ir.MatMul && v.Op != ir.Gather {
			continue
		}
		for i, arg := range v.Args {
			x, other := arg.Base(), v.Args[1-i].Base()
			switch {
			case x.Op != ir.Input || !x.Type.IsFloat():
			case other.Op == ir.Input && (other.Frozen || isParam[module.NodeOf(other)]):
				data[module.NodeOf(x)] = true
			case v.Op == ir.Gather || i == 1 || other.Op != ir.Input:
				weights[module.NodeOf(x)] = true
			}
		}
	}
	maps.DeleteFunc(weights, func(n *G.Node, _ bool) bool { return data[n] })
	return weights
}
