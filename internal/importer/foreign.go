package importer

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/stock"
)

// Call is a use of an op's own Do.
type Call struct {
	Node     *G.Node
	Children G.Nodes
	Result   tensor.Dtype
	// Argument is the one whose contents after the call are the result, or OwnResult.
	Argument int
	// SetsMode says that the op is told whether the machine is training.
	SetsMode, Training bool
}

// OwnResult is the Argument of a call whose result is what Do returns.
const OwnResult = -1

// foreign runs n through its op's own Do, in the dtypes that it declares.
func (im *importer) foreign(n *G.Node, args []*ir.Value) *ir.Value {
	return im.foreignResult(n, args, OwnResult)
}

// foreignResult returns the op's own result, or else what it leaves in one of its arguments.
func (im *importer) foreignResult(n *G.Node, args []*ir.Value, argument int) *ir.Value {
	like := n
	if argument != OwnResult {
		like = im.Children(n)[argument]
	}
	v := ir.Value{Op: ir.Foreign, Args: args, Shape: shapeOf(like), Type: TypeOf(like), Callee: len(im.Calls)}
	for _, child := range im.Children(n) {
		v.ArgTypes = append(v.ArgTypes, TypeOf(child))
	}
	// A backward op takes its mode from the forward one.
	im.Calls = append(im.Calls, Call{Node: n, Children: im.Children(n), Result: like.Dtype(), Argument: argument, SetsMode: im.serving == nil, Training: !im.Eval})
	return im.Add(v)
}

// finalValue returns the value of a gradient that an op has built. A backward op has only one result,
// so it may write further gradients into arguments that are identity nodes.
func (im *importer) finalValue(grad *G.Node) *ir.Value {
	if !im.Op(grad).Writable {
		return im.value(grad)
	}
	for _, n := range Sorted(grad.Graph()) {
		if i := slices.Index(im.Children(n), grad); i >= 0 && im.Op(n).Kind == stock.Foreign {
			args := im.arguments(n, im.Children(n)...)
			im.begin(n, "foreign")
			return im.foreignResult(n, args, i)
		}
	}
	return im.value(grad)
}

// StandIn returns an input of g with the type and shape of n.
func StandIn(g *G.ExprGraph, n *G.Node, name string) *G.Node {
	return G.NewUniqueNode(G.In(g), G.WithType(n.Type()), G.WithShape(n.Shape()...), G.WithName(name))
}

// derive gives a foreign value its derivative, deep enough for the given number of nested backward
// passes. The op builds it in a scratch graph, which is then imported. What goes wrong there is
// only noted, since the gradient may turn out not to be wanted.
func (im *importer) derive(v *ir.Value, passes int) {
	if v.Op != ir.Foreign || passes == 0 {
		return
	}
	n := im.Calls[v.Callee].Node
	v.Derivative = &ir.Derivative{Body: new(ir.Graph), Problems: make([]string, len(v.Args))}
	op, ok := n.Op().(G.SDOp)
	if !ok {
		return
	}
	var parameters, grads G.Nodes
	var differentiable []bool
	symDiffErr := Guarded(func() (err error) {
		differentiable = op.DiffWRT(len(v.Args))
		if slices.Contains(differentiable, true) {
			parameters = im.scratchNodes(n)
			grads, err = op.SymDiff(parameters[:len(v.Args):len(v.Args)], parameters[len(v.Args)], parameters[len(v.Args)+1])
		}
		return err
	})

	outer, trained := im.Builder, im.Trained
	defer func() { im.Builder, im.Trained = outer, trained }()
	im.Builder = &ir.Builder{Origin: v.Origin}
	var outputs []ir.Output
	im.onBehalfOf(im.NodeOf(v), im.parameterValues(v, parameters), func() {
		for i, child := range im.Children(n) {
			if differentiable != nil && (i >= len(differentiable) || !differentiable[i]) {
				continue
			}
			err := symDiffErr
			if err == nil && i < len(grads) && grads[i] != nil {
				err = catch(func() { outputs = append(outputs, ir.Output{Value: im.fit(child, im.finalValue(grads[i])), Port: i}) })
			}
			if err != nil {
				v.Derivative.Problems[i] = err.Error()
			}
		}
	})
	v.Derivative.Body = im.Builder.Graph(outputs)
	for _, inner := range v.Derivative.Body.Values {
		im.derive(inner, passes-1)
	}
}

// scratchNodes returns, in a new graph, a node for each argument of n, for n, and for its gradient.
func (r *Reader) scratchNodes(n *G.Node) G.Nodes {
	g := G.NewGraph()
	var inputs G.Nodes
	for i, child := range r.Children(n) {
		input := StandIn(g, child, fmt.Sprintf("argument %d of %s", i, n.Name()))
		r.Bind(input, child.Value())
		inputs = append(inputs, input)
	}
	output := G.NewUniqueNode(G.In(g), G.WithType(n.Type()), G.WithShape(n.Shape()...), G.WithOp(n.Op()), G.WithChildren(inputs))
	return slices.Concat(inputs, G.Nodes{output, StandIn(g, n, "gradient of "+n.Name())})
}

func (im *importer) parameterValues(v *ir.Value, parameters G.Nodes) map[*G.Node]*ir.Value {
	likes, values := slices.Concat(v.Args, []*ir.Value{v, v}), map[*G.Node]*ir.Value{}
	for i, n := range parameters {
		if like := likes[i]; like.Op == ir.Constant {
			values[n] = im.Constant(like.Number, like.Shape...) // such as the count of a repeat
		} else {
			values[n] = im.Add(ir.Value{Op: ir.Parameter, Port: i, Type: like.Type, Shape: like.Shape})
		}
	}
	return values
}
