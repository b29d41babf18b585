package casting

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// savedPolicy is a policy that needs no graph. Files hold these names and numbers.
type savedPolicy struct {
	Precision string           `json:"precision"`
	Ops       map[string]Class `json:"ops"`
	Nodes     []savedNode      `json:"nodes"`
}

// savedNode finds a node by its place in a walk from the outputs. Its name would not do: that
// changes with whatever else was in the graph.
type savedNode struct {
	Place int    `json:"place"`
	Op    string `json:"op"`
	Class Class  `json:"class"`
}

// walk returns the nodes that the outputs need, each after its children.
func (s signature) walk(r *frontend.Reader) (nodes G.Nodes) {
	seen := map[*G.Node]bool{}
	var visit func(n *G.Node)
	visit = func(n *G.Node) {
		if !seen[n] {
			seen[n] = true
			for _, child := range r.Children(n) {
				visit(child)
			}
			nodes = append(nodes, n)
		}
	}
	for _, n := range s.outputs {
		visit(n)
	}
	return nodes
}

func newSavedPolicy(nodes G.Nodes, format mem.Type, policy Policy) savedPolicy {
	saved := savedPolicy{Precision: store.Dtypes[format], Ops: policy.Ops}
	for i, n := range nodes {
		if class, ok := policy.Nodes[n]; ok {
			saved.Nodes = append(saved.Nodes, savedNode{i, fmt.Sprintf("%T", n.Op()), class})
		}
	}
	return saved
}

func (saved savedPolicy) apply(nodes G.Nodes) (mem.Type, Policy, error) {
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

// Save writes the weights, under their nodes' names, and the policy to a safetensors file. The
// write is atomic.
func (m *Model) Save(path string) (err error) {
	defer named(&err)
	file := &store.File{}
	for _, w := range m.weights {
		if w.name != "" {
			file.Add(m.host, w.name, w.shape, w.buffer.Whole(), w.buffer.Type)
		}
	}
	if err := file.Seal(store.Model, m.policy); err != nil {
		return err
	}
	return file.Save(path)
}

// LoadModel returns the model that was saved from a graph of the same structure. The graph's
// floating-point weights need no values, and get none; its batch size may differ.
func LoadModel(path string, inputs, outputs G.Nodes) (_ *Model, err error) {
	defer named(&err)
	s := signature{inputs, outputs}
	if err := s.check(); err != nil {
		return nil, err
	}
	file, err := store.Load(path)
	if err != nil {
		return nil, err
	}
	m, err := s.load(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

func (s signature) load(file *store.File) (*Model, error) {
	var saved savedPolicy
	if err := file.Unseal(store.Model, &saved); err != nil {
		return nil, err
	}
	reader, err := frontend.NewReader(s.outputs[0].Graph())
	if err != nil {
		return nil, err
	}
	format, policy, err := saved.apply(s.walk(reader))
	if err != nil {
		return nil, err
	}
	m, _, err := s.build(format, policy)
	if err != nil {
		return nil, err
	}
	var wanted []store.Want
	for _, w := range m.weights {
		if w.name != "" {
			wanted = append(wanted, store.Want{Name: w.name, Shape: w.shape, Type: w.buffer.Type})
		}
	}
	loaded, stored, err := map[string]mem.Buffer{}, file.ByName(), file.Match(m.host, wanted)
	for i := 0; err == nil && i < len(wanted); i++ {
		elements := mem.Alloc(wanted[i].Type, mem.Count(wanted[i].Shape))
		loaded[wanted[i].Name], err = elements, stored[wanted[i].Name].CopyTo(m.host, elements.Whole())
	}
	if err != nil {
		return nil, err
	}
	return m, m.fill(loaded)
}
