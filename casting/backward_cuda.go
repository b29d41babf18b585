//go:build cuda

package casting

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/importer"
)

// backpropagate is G.Backpropagate, with an op of ours for each sum.
func backpropagate(cost, seed *G.Node, params G.Nodes) (_ G.Nodes, err error) {
	defer bug.Recover(&err)
	reader, err := importer.NewReader(cost.Graph())
	if err != nil {
		return nil, err
	}
	nodes, active := reader.Walk(G.Nodes{cost}), map[*G.Node]bool{}
	// wanted returns the positions of the arguments through which n depends on a parameter.
	wanted := func(n *G.Node) (positions []int) {
		if op, ok := n.Op().(G.SDOp); ok {
			for i, passes := range op.DiffWRT(len(reader.Children(n))) {
				if passes && active[reader.Children(n)[i]] {
					positions = append(positions, i)
				}
			}
		}
		return positions
	}
	for _, n := range nodes {
		_, differentiable := n.Op().(G.SDOp)
		if !differentiable && slices.ContainsFunc(reader.Children(n), func(child *G.Node) bool { return active[child] }) {
			return nil, fmt.Errorf("node %v cannot be differentiated", importer.Name{Node: n})
		}
		active[n] = params.Contains(n) || len(wanted(n)) > 0
	}
	grads := map[*G.Node]*G.Node{cost: seed}
	for _, n := range slices.Backward(nodes) {
		if grads[n] == nil || len(wanted(n)) == 0 {
			continue
		}
		shares, err := n.Op().(G.SDOp).SymDiff(reader.Children(n), n, grads[n])
		if err != nil {
			return nil, fmt.Errorf("differentiating node %v: %w", importer.Name{Node: n}, err)
		}
		for _, i := range wanted(n) {
			child := reader.Children(n)[i]
			grads[child] = sum(grads[child], shares[i])
		}
	}
	var results G.Nodes
	for _, n := range params {
		if grads[n] == nil {
			return nil, fmt.Errorf("the cost does not depend on node %v", importer.Name{Node: n})
		}
		results = append(results, grads[n])
	}
	return results, nil
}

// sum takes a nil x for zero.
func sum(x, y *G.Node) *G.Node {
	if x == nil {
		return y
	}
	scratch := G.NewGraph()
	terms := G.Nodes{importer.StandIn(scratch, x, "x"), importer.StandIn(scratch, x, "y")}
	o := &op{name: "sum of gradients", identity: "sum of gradients", recipe: importer.Recipe{Node: G.Must(G.Add(terms[0], terms[1])), Sources: terms}}
	return o.apply(x.Graph(), x, x.Dtype(), x, y)
}
