// Package onnx writes a converted model in ONNX.
//
// The graph is made for a number of rows that no other side is a multiple of. So whatever is a multiple of it
// follows the batch, and is computed from the shape of an input.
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
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/quantise"
	"github.com/ampgorgonia/amp/internal/rows"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/tensors"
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
func Export(m *converted.Model) (_ *Model, err error) {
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
	batch := e.openBatch()
	e.signedZeros = slices.ContainsFunc(e.graph.Values, readsSignOfZero)
	e.moderate = e.findModerate()
	e.addPorts(batch)
	return e.Model, nil
}

// openBatch returns nil for a model that keeps its size.
func (e *exporter) openBatch() *rows.Batch {
	source := e.source.Source()
	served, err := source.FindBatch()
	if err != nil {
		return nil
	}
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

func (e *exporter) followsBatch(side int) bool { return e.rows > 0 && side%e.rows == 0 }

// addPorts gives the outputs their names before any weight or node can take them.
func (e *exporter) addPorts(batch *rows.Batch) {
	for _, p := range e.source.Inputs {
		shape := slices.Clone(p.Shape)
		axis, hasRows := axesOf(batch)[p.Number]
		if hasRows {
			shape[axis] = shape[axis] / batch.Count * e.rows
		}
		t := plain(e.newName(p.Name), tensors.TypeOf(p.Dtype), shape)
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
		result := e.inOrder(e.expand(e.cast(e.value(out.Value), out.Type), out.Value.Shape), out.Type)
		e.nodes = append(e.nodes, nodeProto("Identity", []string{result}, names[i], "", nil))
		e.outputs = append(e.outputs, e.describe(plain(names[i], out.Type, out.Value.Shape)))
	}
}

func axesOf(batch *rows.Batch) map[int]int {
	if batch == nil {
		return nil
	}
	return batch.InputAxes
}

func (e *exporter) rowsIn(input tensor, axis int) string {
	side := e.op("Shape", []string{input.name}, attribute{"start", axis}, attribute{"end", axis + 1})
	if rowSize := input.shape[axis] / e.rows; rowSize > 1 {
		return e.op("Div", []string{side, e.ints(rowSize)})
	}
	return side
}

func (e *exporter) describe(t tensor) *message {
	var sides []any
	for _, side := range t.shape {
		switch {
		case !e.followsBatch(side):
			sides = append(sides, side)
		case side == e.rows:
			sides = append(sides, "batch")
		default:
			sides = append(sides, fmt.Sprint(side/e.rows, "*batch"))
		}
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

// scaled returns a vector of numbers, each of which grows with the batch if its side does.
func (e *exporter) scaled(numbers, sides []int) string {
	fixed, perRow := slices.Clone(numbers), make([]int, len(numbers))
	for i, side := range sides {
		if e.followsBatch(side) {
			fixed[i], perRow[i] = 0, numbers[i]/e.rows
		}
	}
	return e.affine(fixed, perRow)
}

// affine returns a vector of numbers that grow by so much with each row.
func (e *exporter) affine(fixed, perRow []int) string {
	if !slices.ContainsFunc(perRow, func(n int) bool { return n != 0 }) {
		return e.ints(fixed...)
	}
	return e.op("Add", []string{e.op("Mul", []string{e.countRows(), e.ints(perRow...)}), e.ints(fixed...)})
}

// port returns an input, or a weight. One in FP8 is scaled.
func (e *exporter) port(number int) tensor {
	if t, known := e.ports[number]; known {
		return t
	}
	w := e.weights[number]
	t := plain(e.newName(w.Name), w.Buffer.Type, w.Shape)
	e.initializers = append(e.initializers, initializer{t.name, w.Shape, w.Elements()})
	if fp8, isScaled := e.fp8[number]; isScaled {
		t = e.elementwise("Mul", mem.F32, t, e.port(fp8.ScalePort))
	}
	e.ports[number] = t
	return t
}
