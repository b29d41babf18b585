// Package onnx writes a converted model in ONNX.
//
// The graph is made for a number of rows that no other side is a multiple of. So whatever is a multiple of it
// follows the batch, and is computed from the shape of an input. Lengths that vary are told by their numbers too.
package onnx

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/quantise"
	"github.com/ampgorgonia/amp/internal/rows"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/varying"
)

// exporter makes each value when it is first needed, so that a layer's expansion is left out.
type exporter struct {
	*Model
	source *converted.Model
	graph  *ir.Graph
	// fp8 holds the weights whose scales are not in graph.
	fp8 map[int]quantise.Weight
	// rows is the number of them in graph, or 0 if the model keeps its size. countRows returns a vector with the real number.
	rows      int
	countRows func() string
	// probe is nil unless lengths vary.
	varying *varying.Program
	probe   *varying.Probe
	// failure is the first node that cannot be expressed.
	failure error

	// ports holds the inputs, and the weights so far.
	ports   map[int]tensor
	weights map[int]serve.Weight
	values  map[*ir.Value]tensor
	// made holds the name of each node and constant, by what it is.
	made  map[string]string
	names map[string]bool
	// origin names the user's node that is being exported.
	origin string
	// signedZeros says that a gradient reads the sign of a rectified zero.
	signedZeros bool
	moderate    map[*ir.Value]bool
}

// Export returns an error that names the node if ONNX cannot express one.
func Export(m *converted.Model, host kernel.Backend) (_ *Model, err error) {
	defer bug.Recover(&err)
	if why := m.NeedsGraph(); why != "" {
		return nil, fmt.Errorf("ONNX cannot express the model, since %s", why)
	}
	for _, p := range slices.Concat(m.Inputs, m.Outputs) {
		if tensors.TypeOf(p.Dtype) == mem.Bytes {
			return nil, fmt.Errorf("node %q is %v, and the only integers that can be exported are Go's int", p.Name, p.Dtype)
		}
	}
	e := &exporter{
		Model: &Model{Producer: "ampgorgonia", MostInline: mostInline, memory: m.Memory}, source: m, graph: m.Graph, fp8: m.FP8,
		ports: map[int]tensor{}, weights: map[int]serve.Weight{}, values: map[*ir.Value]tensor{}, made: map[string]string{}, names: map[string]bool{},
	}
	for _, w := range m.Weights {
		e.weights[w.Port] = w
	}
	source, err := m.Source(host)
	if err != nil {
		return nil, err
	}
	batch, err := e.openSizes(*source)
	if err != nil {
		return nil, fmt.Errorf("ONNX cannot express the model, since %w", err)
	}
	e.signedZeros = slices.ContainsFunc(e.graph.Values, readsSignOfZero)
	e.moderate = e.findModerate()
	e.addPorts(batch)
	return e.Model, e.failure
}

// openSizes returns nil for a model that keeps its number of rows.
func (e *exporter) openSizes(source serve.Source) (batch *rows.Batch, err error) {
	own, noBatch := source.FindBatch()
	if e.varying = source.Varying; e.varying == nil && noBatch != nil {
		return nil, nil
	} else if e.varying == nil {
		return e.openBatch(source, own), nil
	}
	count := 1
	if noBatch == nil {
		count = own.Count
	}
	if e.probe, err = e.varying.Probe(count); err != nil {
		return nil, err
	}
	if e.graph = e.probe.Graph; noBatch != nil {
		return nil, nil
	}
	if batch, err = source.BatchIn(e.graph, own); err != nil {
		return nil, err
	}
	e.rows = strangePrime(e.graph)
	e.graph = batch.Graph(e.rows)
	return batch, nil
}

func (e *exporter) openBatch(source serve.Source, served *rows.Batch) *rows.Batch {
	primitives := source.Graph
	source.Graph = e.graph
	batch, err := source.FindBatch()
	if err != nil || batch.Count != served.Count || !maps.Equal(batch.InputAxes, served.InputAxes) || !slices.Equal(batch.OutputAxes, served.OutputAxes) {
		// The rows pass through a weight, whose elements only the graph that is run reads as they are stored.
		batch, e.graph, e.fp8 = served, primitives, nil
	}
	e.rows = strangePrime(e.graph)
	e.graph = batch.Graph(e.rows)
	return batch
}

// strangePrime returns one that divides no side in g.
func strangePrime(g *ir.Graph) int {
	for n := 1_000_003; ; n += 2 {
		hasMultiple := func(v *ir.Value) bool {
			return slices.ContainsFunc(v.Shape, func(side int) bool { return side%n == 0 })
		}
		if big.NewInt(int64(n)).ProbablyPrime(0) && !slices.ContainsFunc(g.Values, hasMultiple) {
			return n
		}
	}
}

// addPorts gives the outputs their names before any weight or node can take them.
func (e *exporter) addPorts(batch *rows.Batch) {
	for i, p := range e.source.Inputs {
		shape := slices.Clone(p.Shape)
		if e.probe != nil {
			shape = e.varying.Shape(p.Number, shape, e.probe.Sizes)
		}
		axis, hasRows := axesOf(batch)[p.Number]
		if hasRows {
			shape[axis] = shape[axis] / batch.Count * e.rows
		}
		t := plain(e.newName(p.Name), tensors.TypeOf(p.Dtype), shape)
		if i >= e.source.Given() && t.typ == mem.BF16 {
			t.typ = mem.F32 // few callers could pass bf16
		}
		if hasRows && e.countRows == nil {
			e.countRows = func() string { return e.rowsIn(t, axis) }
		}
		e.ports[p.Number], e.inputs = t, append(e.inputs, e.describe(t))
	}
	var names []string
	for _, p := range e.source.Outputs {
		names = append(names, e.newName(p.Name))
	}
	for i, out := range e.graph.Outputs {
		result := plain(e.inOrder(e.expand(e.cast(e.value(out.Value), out.Type), out.Value.Shape), out.Type), out.Type, out.Value.Shape)
		if state := i - e.source.Returned(); state >= 0 {
			result = e.nextState(state, result)
		}
		e.nodes = append(e.nodes, nodeProto("Identity", []string{result.name}, names[i], "", nil))
		result.name = names[i]
		e.outputs = append(e.outputs, e.describe(result))
	}
}

// nextState returns what the caller gives the state's input in the next run: for a cache, all of it.
func (e *exporter) nextState(number int, output tensor) tensor {
	axis, state := e.source.Sizes.States[number], e.ports[e.source.Inputs[e.source.Given()+number].Number]
	if output = e.cast(output, state.typ); axis == varying.None {
		return output
	}
	shape := slices.Clone(state.shape)
	shape[axis] += output.shape[axis]
	return plain(e.op("Concat", []string{state.name, output.name}, attribute{"axis", axis}), state.typ, shape)
}

func axesOf(batch *rows.Batch) map[int]int {
	if batch == nil {
		return nil
	}
	return batch.InputAxes
}

func (e *exporter) rowsIn(input tensor, axis int) string {
	side := e.side(input, axis)
	if rowSize := input.shape[axis] / e.rows; rowSize > 1 {
		return e.op("Div", []string{side, e.size(rowSize)})
	}
	return side
}

func (e *exporter) describe(t tensor) *message {
	var sides []any
	for _, side := range t.shape {
		sides = append(sides, e.label(side))
	}
	return valueInfoProto(t.name, t.typ, sides)
}

// newName adds a number to a name that is taken.
func (e *exporter) newName(wanted string) string {
	wanted = strings.ToValidUTF8(wanted, "?")
	name := wanted
	for number := 2; name == "" || e.names[name]; number++ {
		name = wanted + "_" + strconv.Itoa(number)
	}
	e.names[name] = true
	return name
}

// op returns the output of a node, which it makes only once.
func (e *exporter) op(op string, inputs []string, attributes ...attribute) string {
	key := fmt.Sprintf("%s%q%v", op, inputs, attributes)
	if e.made[key] == "" {
		e.made[key] = e.newName(fmt.Sprint(op, "_", len(e.nodes)))
		e.nodes = append(e.nodes, nodeProto(op, inputs, e.made[key], strings.ToValidUTF8(e.origin, "?"), attributes))
	}
	return e.made[key]
}

func (e *exporter) constant(elements mem.Buffer, shape ...int) string {
	key := fmt.Sprintf("%v%v%s", elements.Type, shape, mem.As[byte](elements))
	if e.made[key] == "" {
		e.made[key] = e.newName(fmt.Sprint("constant_", len(e.initializers)))
		e.initializers = append(e.initializers, initializer{e.made[key], shape, elements})
	}
	return e.made[key]
}

// ints returns a constant vector.
func (e *exporter) ints(values ...int) string {
	return e.constant(mem.Of(mem.Int, slices.Clone(values)), len(values))
}

// port returns an input, a feed or a weight. One in FP8 is scaled.
func (e *exporter) port(number int) tensor {
	if t, known := e.ports[number]; known {
		return t
	}
	w, isWeight := e.weights[number]
	if !isWeight {
		return e.feed(e.probe.Feeds[number-e.varying.FreePort])
	}
	t := plain(e.newName(w.Name), w.Buffer.Type, w.Shape)
	e.initializers = append(e.initializers, initializer{t.name, w.Shape, w.Elements()})
	if fp8, isScaled := e.fp8[number]; isScaled {
		t = e.elementwise("Mul", mem.F32, t, e.port(fp8.ScalePort))
		if fp8.OffsetShape != nil {
			t = e.elementwise("Add", mem.F32, t, e.port(fp8.OffsetPort))
		}
	}
	e.ports[number] = t
	return t
}
