package casting

import (
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
	"slices"
	"sync"

	"github.com/chewxy/hm"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// op is a gorgonia op that runs on our kernels. On a stock machine it is a program of its own; the
// wrapper takes its recipe into the larger one.
type op struct {
	// name is what the op prints as, and identity what tells it from others.
	name, identity string
	recipe         importer.Recipe
	format         mem.Type

	node     *G.Node
	children G.Nodes

	mutex  sync.Mutex
	onHost *compiled
}

// apply adds a node of the op, with the rank and shape of like.
func (o *op) apply(g *G.ExprGraph, like *G.Node, dt tensor.Dtype, children ...*G.Node) *G.Node {
	var t hm.Type = dt
	if declared, ok := like.Type().(G.TensorType); ok {
		t = G.TensorType{Dims: declared.Dims, Of: dt}
	}
	o.children = children
	o.node = G.NewUniqueNode(G.In(g), G.WithType(t), G.WithShape(like.Shape()...), G.WithOp(o), G.WithChildren(children))
	return o.node
}

func (o *op) Arity() int           { return len(o.children) }
func (o *op) ReturnsPtr() bool     { return onStockGPU }
func (o *op) CallsExtern() bool    { return onStockGPU }
func (o *op) OverwritesInput() int { return -1 }
func (o *op) String() string       { return o.name }

func (o *op) WriteHash(h hash.Hash) { _, _ = fmt.Fprint(h, "amp ", o.identity) } // a Hash cannot fail

func (o *op) Hashcode() uint32 {
	h := fnv.New32a()
	o.WriteHash(h)
	return h.Sum32()
}

func (o *op) Type() hm.Type {
	var types []hm.Type
	for _, child := range o.children {
		types = append(types, child.Type())
	}
	return hm.NewFnType(append(types, o.node.Type())...)
}

func (o *op) InferShape(...G.DimSizer) (tensor.Shape, error) { return o.node.Shape(), nil }

// Recipe implements importer.Own.
func (o *op) Recipe() importer.Recipe { return o.recipe }

func (o *op) DiffWRT(int) []bool {
	differentiable := make([]bool, len(o.children))
	for i, child := range o.children {
		differentiable[i] = importer.TypeOf(child).IsFloat()
	}
	return differentiable
}

func (o *op) SymDiff(inputs G.Nodes, _, grad *G.Node) (G.Nodes, error) {
	grads := make(G.Nodes, len(inputs))
	for i, differentiable := range o.DiffWRT(len(inputs)) {
		if !differentiable {
			continue
		}
		// Gorgonia sums a node's gradients with its own Add, which has no half precision.
		dt := inputs[i].Dtype()
		if _, ours := inputs[i].Op().(*op); ours && tensors.TypeOf(dt).IsHalf() {
			dt = tensor.Float32
		}
		grads[i] = o.gradient(i).apply(grad.Graph(), inputs[i], dt, append(slices.Clone(inputs), grad)...)
	}
	return grads, nil
}

// gradient returns the op that takes the arguments of o and its result's gradient, and gives the
// gradient of argument i.
func (o *op) gradient(i int) *op {
	recipe := o.recipe
	recipe.Derived = append(slices.Clone(recipe.Derived), i)
	return &op{name: fmt.Sprintf("∂%s/∂%d", o.name, i), identity: fmt.Sprint(o.identity, "/", i), format: o.format, recipe: recipe}
}

// compiled is an op's program. Its first inputs are the op's arguments.
type compiled struct {
	*engine.Program
	inputs []*binding.Input
	result int
}

func (o *op) compile(e *engine.Engine) (*compiled, error) {
	reader, err := importer.NewReader(G.NewGraph())
	if err != nil {
		return nil, err
	}
	module, err := reader.Import(importer.Request{Inputs: o.children, Values: G.Nodes{o.node}}, importer.Settings{})
	if err != nil {
		return nil, err
	}
	executable, err := e.Compile(module.Graph, compile.Config{Format: o.format})
	if err != nil {
		return nil, err
	}
	c := &compiled{Program: e.NewProgram(executable, binding.Callees(module, false)), result: module.ValuePorts[0]}
	for _, in := range module.Inputs {
		c.inputs = append(c.inputs, binding.InputOf(in))
	}
	return c, nil
}

func (o *op) Do(args ...G.Value) (_ G.Value, err error) {
	defer named(&err)
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if len(args) != len(o.children) {
		return nil, errors.New("an op was given the wrong number of arguments")
	}
	host, err := cpu.Backend()
	if err != nil {
		return nil, err
	}
	if o.onHost == nil {
		c, err := o.compile(engine.OnHost(host))
		if err != nil {
			return nil, err
		}
		o.onHost = c
	}
	c := o.onHost
	for i, in := range c.inputs {
		view, err := in.View(args[i])
		if err != nil {
			return nil, err
		}
		c.Bind(in.Port, in.Dense(view, host))
	}
	result, buffer := tensors.New(o.node.Dtype(), o.node.Shape())
	c.Bind(c.result, buffer)
	return result, c.Run()
}

// Cast adds a node that converts x to another floating-point dtype, rounding to nearest even. It
// runs and can be differentiated on a stock machine and in the wrapper. FP8 can only be widened,
// and has no gradient.
func Cast(x *G.Node, to tensor.Dtype) (n *G.Node, err error) {
	defer named(&err)
	if x == nil || x.Graph() == nil {
		return nil, errors.New("the node to cast is nil or in no graph")
	}
	if !importer.TypeOf(x).IsAnyFloat() || !tensors.TypeOf(to).IsFloat() {
		return nil, fmt.Errorf("node %v cannot be cast from %v to %v: both must be floating-point, and only the first may be FP8", importer.Name{Node: x}, x.Type(), to.Type)
	}
	return cast(x.Graph(), x, to), nil
}

func cast(g *G.ExprGraph, x *G.Node, to tensor.Dtype) *G.Node {
	if x.Dtype() == to {
		return x
	}
	name := "cast to " + tensors.TypeOf(to).String()
	o := &op{name: name, identity: name}
	return o.apply(g, x, to, x)
}
