package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Request says what a module is to compute.
type Request struct {
	// Inputs come first among the module's inputs, in this order. They are read from ports, even
	// those that have an op.
	Inputs G.Nodes
	// The module writes the sum of each of Totals as float64, and each of Values. It adds the gradient of each
	// of Gradients to what its port holds, and checks that.
	Totals, Values, Gradients G.Nodes
	// WideFP16 makes the ports of fp16 gradients fp32.
	WideFP16 bool
	// Unpruned keeps the values that no output needs, so that every imported node has one.
	Unpruned bool
}

// Settings is what an import depends on besides the graph.
type Settings struct {
	Policy Policy
	// Eval is the mode of the dropout and batch-norm nodes that Modes does not hold.
	Eval bool
	// Modes holds the mode that the user has set on a node's op by hand: true for training.
	Modes  map[*G.Node]bool
	Frozen map[*G.Node]bool
	// Moving holds the slices whose places are an input, so that moving them compiles nothing.
	Moving    map[*G.Node]bool
	Narrowing autocast.Narrowing
	// FP32 and Wide hold the nodes that were moved to fp32 and to float64. AllWide says that every one is in float64.
	FP32, Wide map[*G.Node]bool
	AllWide    bool
	// Converting is for a converted model: it marks the layers, and what follows the size of the batch.
	Converting bool
	// Varying is for one whose lengths vary. It marks all that follows any size.
	Varying bool
	// MarksReshapes keeps each reshape apart. That serves a check, and makes no model to run.
	MarksReshapes bool
}

// Module is a graph of values, and what ties its ports to gorgonia's nodes.
type Module struct {
	Graph *ir.Graph
	// Calls is the foreign ops, by the numbers that values give them.
	Calls  []Call
	Inputs []*Input
	// These match the lists of the request.
	TotalPorts, ValuePorts, GradientPorts []int
	// Trained is the batch norms that are in training mode.
	Trained []TrainedNorm
	Slices  []SeenSlice

	// origins is the nodes, by the numbers that values give them.
	origins G.Nodes
	values  map[*G.Node]*ir.Value
	sources map[*G.Node]G.Nodes
}

// TrainedNorm is a batch norm, and the ports that get the mean and the variance of each batch.
type TrainedNorm struct {
	*Norm
	Ports [2]int
}

// Import translates the nodes that a request needs.
func (r *Reader) Import(request Request, s Settings) (*Module, error) {
	im := newImporter(r, s)
	if err := catch(func() { im.answer(request) }); err != nil {
		return nil, err
	}
	return im.Module, nil
}

func (im *importer) answer(request Request) {
	for _, n := range request.Inputs {
		im.values[n] = im.newInput(n)
	}
	if im.Converting {
		im.findOpenSizes(request)
	}
	im.findTaps(slices.Concat(request.Values, request.Totals))
	for _, param := range request.Gradients {
		if im.CostOf(param) == nil {
			im.findTaps(G.Nodes{param.Deriv()})
		}
	}
	var outputs []ir.Output
	output := func(ports *[]int, out ir.Output) {
		out.Port = im.newPort()
		outputs = append(outputs, out)
		*ports = append(*ports, out.Port)
	}
	// The totals come first, so that the forward pass has the same order whatever is published.
	for _, n := range request.Totals {
		output(&im.TotalPorts, ir.Output{Value: im.total(n), Type: mem.F64})
	}
	for _, n := range request.Values {
		output(&im.ValuePorts, ir.Output{Value: im.number(n), Type: TypeOf(n)})
	}
	for _, n := range request.Gradients {
		t := TypeOf(n)
		if t == mem.F16 && request.WideFP16 {
			t = mem.F32
		}
		output(&im.GradientPorts, ir.Output{Value: im.gradientFor(n), Type: t, Accumulate: true, Checked: true})
	}
	outputs = append(outputs, im.statistics...)
	if request.Unpruned {
		im.Module.Graph = &ir.Graph{Values: im.Values(), Outputs: outputs}
	} else {
		im.Module.Graph = im.Builder.Graph(outputs)
	}
	firstDerived := len(im.made)
	for id, passes := range im.Module.Graph.BackwardPasses() {
		im.derive(im.Module.Graph.Values[id], passes)
	}
	im.chooseWidths(firstDerived, im.Inputs[:len(request.Inputs)])
}

// NodeOf returns the node that a value serves, before or after any pass.
func (m *Module) NodeOf(v *ir.Value) *G.Node { return m.origins[v.Origin.Node] }

// ValueOf returns the value of n in m's graph, or else the one that it is a view of, or nil.
func (m *Module) ValueOf(n *G.Node) *ir.Value {
	switch v := m.values[n]; {
	case v == nil || m.Graph.Has(v):
		return v
	case m.Graph.Has(v.Base()):
		return v.Base()
	}
	return nil
}

// SeenSlice is a slice that was compiled in, and its bounds then.
type SeenSlice struct {
	Node   *G.Node
	slice  *tensor.Slice
	bounds [3]int
}

// HasMoved reports whether the program has changed the bounds since.
func (s SeenSlice) HasMoved() bool { return bounds(*s.slice) != s.bounds }
