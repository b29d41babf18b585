package ampgorgonia

import (
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Memory is sizes in bytes.
type Memory struct {
	// Weights counts the parameters, the frozen inputs with their copies, and the other inputs that
	// products and lookups use as weights. Of what is sharded, these count this rank's share.
	Weights, Gradients int
	// Moments is the solver's, with the master copies of half parameters. It is 0 for a solver that
	// Step does not know, which keeps its own state. In a cluster it is this rank's share.
	Moments int
	// Activations is the memory in which all other values of both passes take turns, that of the
	// published values, and a GPU's workspace. Sharded weights and gradients take their turns there too.
	Activations int
}

func (m *Machine) memory(c *engine.Compiled) (sizes Memory) {
	sizes.Activations, sizes.Weights = c.Activations(), c.Frozen.Size
	bytes := func(n *G.Node) int { return mem.Count(n.Shape()) * int(n.Dtype().Size()) }
	solver, shard := m.bound.SolverSettings(), m.bound.Status(false).Shard
	fixed := m.bound.FixedWeights(binding.Imported(c))
	for i, stage := range m.bound.Stages() {
		n := m.bound.Params[i]
		delete(fixed, n)
		weights, gradients := mem.Count(n.Shape()), mem.Count(n.Shape())
		_, own := shard.Span(weights)
		if stage >= 2 {
			gradients = own
		}
		if stage == 3 {
			weights = own
		}
		sizes.Weights += weights * int(n.Dtype().Size())
		sizes.Gradients += gradients * int(n.Dtype().Size())
		if importer.TypeOf(n) == mem.F16 && m.bound.Config.Scaling.IsOn() {
			sizes.Gradients += gradients * mem.F32.Size() // which has the range for it
		}
		settings := solver
		if !m.config.resident {
			settings = solver.OnHost(importer.TypeOf(n), mem.Count(n.Shape()), c.Narrowed)
		}
		sizes.Moments += settings.StateBytes(importer.TypeOf(n)) * own
	}
	for n := range fixed {
		sizes.Weights += bytes(n)
	}
	return sizes
}
