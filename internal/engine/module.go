package engine

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// Graph is the user's graph, as a session sees it. Nodes go by the names that state.Moves holds.
type Graph interface {
	// Import returns what a run computes.
	Import(Precision) (*Module, error)
}

// Precision is the types in which a graph is computed.
type Precision struct {
	Format    mem.Type
	Narrowing autocast.Narrowing
	Moves     state.Moves
	// Scaled says that the loss is scaled. The ports of fp16 gradients are then fp32, which has the range for them.
	Scaled bool
	// Once says that the module runs once, so that a copy of a frozen input would not pay.
	Once bool
}

// Node is a node of the user's graph.
type Node struct {
	// Name is its own, MoveName that in state.Moves, and Label what messages call it.
	Name, MoveName, Label string
	// Ref is the binding's handle for it, which keeps nothing alive.
	Ref any
}

// Module is a graph of values, and what its ports are for.
type Module struct {
	Graph   *ir.Graph
	Callees kernel.Callees
	// StateOfCallee returns a digest of what a foreign op remembers, if that can be known.
	StateOfCallee func(callee int) (digest uint64, known bool)

	CostPorts, ValuePorts []int
	Gradients             []GradientPort
	Norms                 []NormPorts
	// Gathered is the ports of the weights that may be sharded.
	Gathered []int

	// Source is what the binding has made the module from.
	Source any
	// Inputs returns what the graph holds for its inputs now.
	Inputs func(uses func(port int) bool) ([]Input, error)
	// NodeOf returns the node that a value serves, before or after any pass.
	NodeOf func(*ir.Value) Node
}

// Input is what a run reads from a port.
type Input struct {
	Port int
	// Home is the user's memory, and Elements the same numbers, dense and of the port's type.
	Home     mem.View
	Elements mem.Buffer
	// Frozen is nil unless the input is.
	Frozen *state.Tensor
	// Weight is nil unless it is a parameter of any graph, frozen or shared.
	Weight *state.Tensor
	// Sharded, unless nil, is where a run gathers the input from. Home and Elements are then this rank's shard.
	Sharded *cluster.Sharded
	// IsParam says that it has a gradient.
	IsParam bool
}

// tensor returns one that has the input's home.
func (in *Input) tensor() *state.Tensor {
	if in.Weight != nil && in.Weight.IsAt(&in.Home) {
		return in.Weight
	}
	return state.TensorAt(in.Home)
}

// GradientPort is where a run adds a parameter's gradient.
type GradientPort struct {
	Port  int
	Param *state.Param
}

// NormPorts is where a run writes the statistics of a batch, for a batch norm in training mode.
type NormPorts struct {
	Ports    [2]int
	Norm     *state.Norm
	Momentum float64
}

// PublishedBytes is the size of the values that are written out.
func (m *Module) PublishedBytes() (bytes int) {
	for _, out := range m.Graph.Outputs {
		if slices.Contains(m.ValuePorts, out.Port) {
			bytes += out.Value.Count() * out.Type.Size()
		}
	}
	return bytes
}
