package importer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
)

// Policy overrides the default classes.
type Policy struct {
	Ops   map[string]ir.Class
	Nodes map[*G.Node]ir.Class
}

func (p Policy) class(kind string) ir.Class {
	if class, ok := p.Ops[kind]; ok {
		return class
	}
	return defaults[kind]
}

// NewPolicy checks and copies the overrides of a public policy, for the nodes of g.
func NewPolicy[Class ~uint8](g *G.ExprGraph, ops map[string]Class, nodes map[*G.Node]Class) (Policy, error) {
	p := Policy{map[string]ir.Class{}, map[*G.Node]ir.Class{}}
	for kind, class := range ops {
		if _, ok := defaults[kind]; !ok {
			return p, fmt.Errorf("the policy names the op kind %q; the kinds are %s", kind, strings.Join(slices.Sorted(maps.Keys(defaults)), ", "))
		} else if ir.Class(class) > ir.Full {
			return p, fmt.Errorf("the policy gives %q the unknown class %d", kind, uint8(class))
		}
		p.Ops[kind] = ir.Class(class)
	}
	for n, class := range nodes {
		if err := CheckMember(g, n); err != nil {
			return p, fmt.Errorf("the policy: %w", err)
		} else if ir.Class(class) > ir.Full {
			return p, fmt.Errorf("the policy gives node %v the unknown class %d", Name{n}, uint8(class))
		}
		p.Nodes[n] = ir.Class(class)
	}
	return p, nil
}

// CheckMember returns an error unless n belongs to g, or to the graph that g was cut from.
func CheckMember(g *G.ExprGraph, n *G.Node) error {
	switch nodes := g.AllNodes(); {
	case n == nil:
		return fmt.Errorf("a node is nil")
	case len(nodes) == 0 || n.Graph() != nodes[0].Graph():
		return fmt.Errorf("node %v belongs to another graph", Name{n})
	}
	return nil
}
