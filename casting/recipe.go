package casting

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// recipe is how a model was made from its graph. Files hold these names and numbers.
type recipe struct {
	Precision string           `json:"precision"`
	Ops       map[string]Class `json:"ops"`
	Nodes     []savedNode      `json:"nodes"`
	// Format version 1 lacks these digests.
	Structure string `json:"structure"`
	Dialect   string `json:"dialect"`
}

// savedNode finds a node by its place in a walk from the outputs. Its name would not do: that
// changes with whatever else was in the graph.
type savedNode struct {
	Place int    `json:"place"`
	Op    string `json:"op"`
	Class Class  `json:"class"`
}

func (s signature) recipe(r *importer.Reader, format mem.Type, policy Policy) recipe {
	saved := recipe{Precision: store.Dtypes[format], Ops: policy.Ops, Structure: r.Structure(s.inputs, s.outputs), Dialect: importer.Dialect()}
	for i, n := range r.Walk(s.outputs) {
		if class, ok := policy.Nodes[n]; ok {
			saved.Nodes = append(saved.Nodes, savedNode{i, fmt.Sprintf("%T", n.Op()), class})
		}
	}
	return saved
}

func (saved recipe) apply(nodes G.Nodes) (mem.Type, Policy, error) {
	policy, format := Policy{saved.Ops, map[*G.Node]Class{}}, slices.Index(store.Dtypes[:mem.F64], saved.Precision)
	if format < 0 {
		return 0, policy, fmt.Errorf("the precision %q is unknown", saved.Precision)
	}
	for _, n := range saved.Nodes {
		if n.Place < 0 || n.Place >= len(nodes) || fmt.Sprintf("%T", nodes[n.Place].Op()) != n.Op {
			return 0, policy, fmt.Errorf("the policy is for another graph: this one has no %s as its node %d", n.Op, n.Place)
		}
		policy.Nodes[nodes[n.Place]] = n.Class
	}
	return mem.Type(format), policy, nil
}

// checkStructure passes what it cannot compare.
func (saved recipe) checkStructure(other recipe) error {
	if saved.Structure != "" && saved.Dialect == other.Dialect && saved.Structure != other.Structure {
		return errors.New("the model is from another graph: this one has the same weights, but other ops between them; Open runs the model's own")
	}
	return nil
}
