package casting

import (
	"encoding/json"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// recipe is how a model was made from its graph. Files hold these names and numbers.
type recipe struct {
	Precision string           `json:"precision"`
	Ops       map[string]Class `json:"ops"`
	Nodes     []savedNode      `json:"nodes"`
	// OuterFloat64 says that float64 nodes stay so before the first product and after the last. Float64 is the
	// others that do.
	OuterFloat64 bool        `json:"outer_float64,omitempty"`
	Float64      []savedNode `json:"float64,omitempty"`
	// Format version 1 lacks these digests.
	Structure string `json:"structure"`
	Dialect   string `json:"dialect"`
	// These come with version 3. Statistics names those of the batch norms, in the order of their use.
	Details    []importer.Detail `json:"details,omitempty"`
	Statistics []string          `json:"statistics,omitempty"`
	// Sizes is only read. The model writes it.
	Sizes converted.Sizes `json:"sizes"`
}

func (saved recipe) fields() (fields map[string]json.RawMessage, err error) {
	text, err := json.Marshal(saved)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &fields)
	delete(fields, "sizes")
	return fields, err
}

// savedNode finds a node by its place in a walk from the outputs. Its name would not do: that
// changes with whatever else was in the graph.
type savedNode struct {
	Place int    `json:"place"`
	Op    string `json:"op"`
	Class Class  `json:"class"`
}

func (s signature) recipe(r *importer.Reader, c choice) recipe {
	saved := recipe{Precision: store.Dtypes[c.format], Ops: c.policy.Ops, OuterFloat64: c.narrowing == autocast.AtProducts, Structure: r.Structure(s.inputs, s.outputs), Dialect: importer.Dialect()}
	saved.Details = r.Details(s.inputs, s.outputs)
	for i, n := range r.Walk(s.outputs) {
		if class, ok := c.policy.Nodes[n]; ok {
			saved.Nodes = append(saved.Nodes, savedNode{i, fmt.Sprintf("%T", n.Op()), class})
		}
		if c.float64.Contains(n) {
			saved.Float64 = append(saved.Float64, savedNode{i, fmt.Sprintf("%T", n.Op()), FP32})
		}
	}
	return saved
}

func (saved recipe) apply(nodes G.Nodes) (choice, error) {
	format := slices.Index(store.Dtypes[:mem.F64], saved.Precision)
	c := choice{format: mem.Type(format), policy: Policy{saved.Ops, map[*G.Node]Class{}}}
	if format < 0 {
		return c, fmt.Errorf("the precision %q is unknown", saved.Precision)
	}
	if saved.OuterFloat64 {
		c.narrowing = autocast.AtProducts
	}
	for i, n := range slices.Concat(saved.Nodes, saved.Float64) {
		if n.Place < 0 || n.Place >= len(nodes) || fmt.Sprintf("%T", nodes[n.Place].Op()) != n.Op {
			return c, fmt.Errorf("the policy is for another graph: this one has no %s as its node %d", n.Op, n.Place)
		}
		if i < len(saved.Nodes) {
			c.policy.Nodes[nodes[n.Place]] = n.Class
		} else {
			c.float64 = append(c.float64, nodes[n.Place])
		}
	}
	return c, nil
}
