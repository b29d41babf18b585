package frontend

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// foreign runs n through its op's own Do and SymDiff, in the dtypes that it declares.
func (im *Importer) foreign(n *G.Node, args []*ir.Value) *ir.Value {
	v := ir.Value{Op: ir.Foreign, Args: args, Shape: shapeOf(n), Type: TypeOf(n), Call: im.call(n), Rule: im.symDiff(n)}
	for _, child := range im.Children(n) {
		v.ArgTypes = append(v.ArgTypes, TypeOf(child))
	}
	return im.Add(v)
}

// guarded runs a user's code, and turns a panic into an error.
func guarded(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("its op panicked: %v", r)
		}
	}()
	return f()
}

func (im *Importer) call(n *G.Node) func(mem.Buffer, []mem.Buffer) error {
	op, children, training := n.Op(), im.Children(n), !im.Eval
	mode, hasMode := op.(interface{ SetTraining(bool) error })
	hasMode = hasMode && im.serving == nil // a backward op takes its mode from the forward one
	return func(result mem.Buffer, args []mem.Buffer) error {
		// The op gets copies, since it may overwrite its arguments or keep them.
		values := make([]G.Value, len(args))
		for i, child := range children {
			var buffer mem.Buffer
			values[i], buffer = tensors.New(child.Dtype(), child.Shape())
			copy(mem.As[byte](buffer), mem.As[byte](args[i]))
		}
		return guarded(func() error {
			if hasMode {
				if err := mode.SetTraining(training); err != nil {
					return err
				}
			}
			value, err := op.Do(values...)
			if err != nil {
				return err
			}
			return take(result, value, n.Dtype())
		})
	}
}

func take(result mem.Buffer, value G.Value, dt tensor.Dtype) error {
	view, err := tensors.View(value)
	if err != nil {
		return fmt.Errorf("its op's result: %w", err)
	}
	if value.Dtype() != dt && (!view.Type.IsFloat() || !result.Type.IsFloat()) || view.Layout.Count() != result.Len {
		return fmt.Errorf("its op returned %v of shape %v, which is not what the node declares", value.Dtype(), value.Shape())
	}
	backend, err := cpu.Backend()
	if err == nil {
		backend.Copy(result.Whole(), view)
	}
	return err
}

// StandIn returns an input of g with the type and shape of n.
func StandIn(g *G.ExprGraph, n *G.Node, name string) *G.Node {
	return G.NewUniqueNode(G.In(g), G.WithType(n.Type()), G.WithShape(n.Shape()...), G.WithName(name))
}

// symDiff lets the op build its gradient in a scratch graph, and imports that.
func (im *Importer) symDiff(n *G.Node) ir.Rule {
	return func(b *ir.Builder, v, grad *ir.Value, wanted []bool) ([]*ir.Value, error) {
		grads := make([]*ir.Value, len(v.Args))
		op, ok := n.Op().(G.SDOp)
		if !ok {
			return grads, nil
		}
		var nodes G.Nodes
		im.Builder = b
		err := guarded(func() (err error) {
			differentiable := op.DiffWRT(len(wanted))
			wanted = slices.Clone(wanted)
			for i := range wanted {
				wanted[i] = wanted[i] && i < len(differentiable) && differentiable[i]
			}
			if !slices.Contains(wanted, true) {
				return nil
			}
			g, inputs := G.NewGraph(), make(G.Nodes, len(v.Args))
			for i, child := range im.Children(n) {
				inputs[i] = StandIn(g, child, fmt.Sprintf("argument %d of %s", i, n.Name()))
				im.Bind(inputs[i], child.Value())
				im.Define(inputs[i], v.Args[i])
			}
			output := G.NewUniqueNode(G.In(g), G.WithType(n.Type()), G.WithShape(n.Shape()...), G.WithOp(op), G.WithChildren(inputs))
			incoming := StandIn(g, n, "gradient of "+n.Name())
			im.Define(output, v)
			im.Define(incoming, grad)
			nodes, err = op.SymDiff(inputs, output, incoming)
			return err
		})
		if err != nil {
			return nil, err
		}
		origin := b.Origin
		im.serving = n
		defer func() { b.Origin, im.serving = origin, nil }()
		return grads, Catch(func() {
			for i, node := range nodes[:min(len(nodes), len(grads))] {
				if wanted[i] && node != nil {
					grads[i] = im.fit(im.Children(n)[i], im.Value(node))
				}
			}
		})
	}
}
