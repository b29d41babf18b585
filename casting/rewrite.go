package casting

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Rewrite returns a new graph that computes the forward nodes of g in mixed precision, and a map
// from the nodes of g to theirs in it. g stays as it is, and the two share their inputs' tensors.
//
// The nodes run on this module's kernels, with cast nodes before the products. Dropout, batch
// normalisation, random nodes and foreign ops keep gorgonia's own ops, in their declared dtypes. The
// map leaves out gradients and what is computed from them, and the inner nodes of a convolution or
// a rectifier.
//
// The new graph can be given to G.Grad, and runs on a stock tape machine. Name the weights to
// G.BindDualValues there: without arguments it would clear half tensors, which gorgonia cannot do.
func Rewrite(g *G.ExprGraph, opts ...Option) (_ *G.ExprGraph, _ map[*G.Node]*G.Node, err error) {
	defer named(&err)
	defer bug.Recover(&err)
	if g == nil || len(g.AllNodes()) == 0 {
		return nil, nil, errors.New("the graph is nil or has no nodes")
	}
	c, err := newConfig(opts)
	if err != nil {
		return nil, nil, err
	}
	if c.samples != nil || c.weights.IsFP8() || c.varying != nil || c.states != nil {
		return nil, nil, errors.New("WithState, WithVarying, WithSamples and WithWeights are for ConvertModel, not for Rewrite")
	}
	reader, settings, err := newReader(g, c.policy)
	if err != nil {
		return nil, nil, err
	}
	r := &rewriter{Reader: reader, format: c.format, graph: G.NewGraph(), nodes: map[*G.Node]*G.Node{}}
	roots, reads := r.forwardRoots(importer.Sorted(g))
	if r.module, err = r.Import(importer.Request{Values: roots, Unpruned: true}, settings); err != nil {
		return nil, nil, err
	}
	r.why = autocast.Decide(r.module.Graph)
	for _, n := range roots {
		r.node(n)
	}
	for _, n := range reads {
		r.nodes[n] = G.Read(r.declared(r.Children(n)[0]), r.Op(n).Into)
	}
	return r.graph, r.nodes, nil
}

func newReader(g *G.ExprGraph, policy Policy) (*importer.Reader, importer.Settings, error) {
	reader, err := importer.NewReader(g)
	if err != nil {
		return nil, importer.Settings{}, err
	}
	if err := binding.Fetch(reader.All()); err != nil {
		return nil, importer.Settings{}, err
	}
	checked, err := importer.NewPolicy(g, policy.Ops, policy.Nodes)
	return reader, importer.Settings{Policy: checked}, err
}

type rewriter struct {
	*importer.Reader
	module *importer.Module
	format mem.Type
	why    []autocast.Reason
	graph  *G.ExprGraph
	nodes  map[*G.Node]*G.Node
}

// forwardRoots returns the forward nodes that nothing but a G.Read reads, and those reads.
func (r *rewriter) forwardRoots(sorted G.Nodes) (roots, reads G.Nodes) {
	read := map[*G.Node]bool{}
	for _, n := range slices.Backward(sorted) {
		kind := r.Op(n).Kind
		switch {
		case r.IsBackward(n) || kind == stock.Set:
			continue
		case kind == stock.Read:
			roots, reads = append(roots, r.Children(n)[0]), append(reads, n)
		case !read[n] && kind != stock.Constant:
			roots = append(roots, n)
		}
		for _, child := range r.Children(n) {
			read[child] = true
		}
	}
	slices.Reverse(roots)
	return roots, reads
}

// declared returns the new node of n, in the dtype that n has.
func (r *rewriter) declared(n *G.Node) *G.Node {
	if made := r.node(n); made.Dtype() != n.Dtype() {
		return cast(r.graph, made, n.Dtype())
	}
	return r.node(n)
}

func (r *rewriter) node(n *G.Node) *G.Node {
	if r.nodes[n] == nil {
		r.nodes[n] = r.rewrite(n)
	}
	return r.nodes[n]
}

func (r *rewriter) rewrite(n *G.Node) *G.Node {
	switch r.Op(n).Kind {
	case stock.Input:
		input := importer.StandIn(r.graph, n, n.Name())
		r.Bind(input, n.Value())
		return input
	case stock.Constant:
		return r.graph.AddNode(G.NewConstant(n.Value(), G.WithName(n.Name())))
	case stock.Size: // Gorgonia takes no size of a half tensor, and needs only the shape.
		if child := r.Children(n)[0]; r.node(child).Dtype() != child.Dtype() {
			return r.clone(n, G.Nodes{r.declared(child)})
		}
	}
	if v := r.module.ValueOf(n); v != nil && r.needsKernels(n, v) {
		return r.onKernels(n, v)
	}
	var children G.Nodes
	for _, child := range r.Children(n) {
		children = append(children, r.declared(child))
	}
	return r.clone(n, children)
}

func (r *rewriter) clone(n *G.Node, children G.Nodes) *G.Node {
	return G.NewUniqueNode(G.In(r.graph), G.WithType(n.Type()), G.WithShape(n.Shape()...), G.WithOp(n.Op()), G.WithChildren(children))
}

func (r *rewriter) isHalf(v *ir.Value) bool { return r.format.IsHalf() && r.why[v.ID].IsHalf() }

func (r *rewriter) needsKernels(n *G.Node, v *ir.Value) bool {
	switch r.Op(n).Kind {
	case stock.Dropout, stock.BatchNorm, stock.Uniform, stock.Gaussian, stock.Binomial:
		return false // their state is the stock machine's to keep
	}
	_, ours := n.Op().(*op)
	return len(r.Sources(r.module, n)) > 0 && (ours || v.Base().Op != ir.Foreign || r.module.NodeOf(v.Base()) != n)
}

func (r *rewriter) onKernels(n *G.Node, v *ir.Value) *G.Node {
	sources, dt := r.Sources(r.module, n), n.Dtype()
	o := &op{name: n.Op().String(), identity: fmt.Sprintf("%p", n), recipe: importer.Recipe{Node: n, Sources: sources, Product: r.IsProduct(n)}}
	if kind := v.Base().Origin.Kind; kind == "relu" && r.module.NodeOf(v.Base()) == n || o.recipe.Product {
		o.name = kind
	}
	if o.recipe.Product && autocast.IsHalfProduct(v.Base()) {
		o.format = r.format
	}
	if r.isHalf(v) && importer.TypeOf(n).IsFloat() {
		dt = tensors.DtypeOf(r.format)
	}
	o.name += " " + tensors.TypeOf(dt).String()
	var children G.Nodes
	for _, source := range sources {
		child := r.node(source)
		if o.format.IsHalf() {
			child = cast(r.graph, child, tensors.DtypeOf(o.format))
		}
		children = append(children, child)
	}
	return o.apply(r.graph, n, dt, children...)
}
