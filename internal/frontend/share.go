package frontend

import (
	"cmp"
	"fmt"
	"slices"
	"weak"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/train"
)

// sharing is a model's part in some links.
type sharing struct {
	links *links
	// originals holds, for each node that shares another's state, the node that first had it.
	originals map[*G.Node]*G.Node
	// firstAccount, unless nil, is the account whose gradients the model shares.
	firstAccount *account
}

// Original returns the node by which solvers know the parameter n.
func (m *Model) Original(n *G.Node) *G.Node { return cmp.Or(m.originals[n], n) }

// Sync takes over the tensors that were bound in the graphs that m shares state with.
func (m *Model) Sync() { m.links.sync() }

// Match is the weights and batch norms of one model, each with its counterpart in another.
type Match struct {
	from, to *Model
	weights  [][2]*G.Node
	norms    [][2]*Norm
}

// MatchWith finds the counterparts of the weights and batch norms of to in m, by name.
func (m *Model) MatchWith(to *Model, weights G.Nodes) (*Match, error) {
	if err := cmp.Or(CheckWeights(weights), to.Check(weights...)); err != nil {
		return nil, err
	}
	match, byName := &Match{from: m, to: to}, map[string]G.Nodes{}
	for _, n := range m.Inputs() {
		byName[n.Name()] = append(byName[n.Name()], n)
	}
	for _, n := range weights {
		switch found := byName[n.Name()]; {
		case len(found) != 1:
			return nil, fmt.Errorf("the machine's graph has %d inputs named %v, not one", len(found), Name{n})
		case TypeOf(found[0]) != TypeOf(n) || !mem.SameShape(found[0].Shape(), n.Shape()):
			return nil, fmt.Errorf("weight %v is %v%v, but the machine's is %v%v", Name{n}, TypeOf(n), n.Shape(), TypeOf(found[0]), found[0].Shape())
		default:
			match.weights = append(match.weights, [2]*G.Node{found[0], n})
		}
	}
	for _, norm := range to.norms {
		i := slices.IndexFunc(m.norms, func(own *Norm) bool { return own.Name == norm.Name })
		if i < 0 || !belongsTo(weights, norm) {
			continue
		}
		have, want := m.norms[i].Running()[train.Mean], norm.Running()[train.Mean]
		if have.Type != want.Type || have.Len != want.Len {
			return nil, fmt.Errorf("batch norm %q has %d channels of %v, but the machine's has %d of %v", norm.Name, want.Len, want.Type, have.Len, have.Type)
		}
		match.norms = append(match.norms, [2]*Norm{m.norms[i], norm})
	}
	return match, nil
}

// Link makes the counterparts share their tensors from now on: the gradients too, if asked.
func (match *Match) Link(gradients bool) {
	from, to := match.from, match.to
	from.moveIn(to)
	to.originals = map[*G.Node]*G.Node{}
	if gradients {
		to.firstAccount = cmp.Or(from.firstAccount, from.Gradients.account)
	}
	for _, pair := range match.weights {
		original := from.Original(pair[0])
		to.originals[pair[1]] = original
		to.links.add(linkKey{node: original, kind: train.Weight}, from.weightPlace(pair[0]), to.weightPlace(pair[1]))
		if gradients && to.Params.Contains(pair[1]) {
			key := linkKey{node: original, kind: train.Gradient, account: to.firstAccount}
			to.links.add(key, from.gradientPlace(pair[0]), to.gradientPlace(pair[1]))
		}
	}
	for _, pair := range match.norms {
		original := from.Original(pair[0].node)
		to.originals[pair[1].node] = original
		for part := range pair[0].op.Running {
			key := linkKey{node: original, kind: train.Statistic, part: part}
			to.links.add(key, from.statisticPlace(pair[0], part), to.statisticPlace(pair[1], part))
		}
	}
}

// moveIn makes other a member of m's household.
func (m *Model) moveIn(other *Model) {
	h := householdOf(m.graph)
	if theirs := householdOf(other.graph); theirs != h {
		h.residences = append(h.residences, theirs.residences...)
		h.loads += theirs.loads + 1
		Attached[address](other.graph).household = h
	}
	m.links = cmp.Or(m.links, h.links.Value(), &links{all: map[linkKey]*link{}})
	h.links, other.links = weak.Make(m.links), m.links
	m.Sync()
}

func (m *Model) weightPlace(n *G.Node) place {
	return place{m, n.Value, func(v G.Value) { m.Rebind(n, v) }}
}

func (m *Model) gradientPlace(n *G.Node) place {
	return place{m, func() G.Value { return m.Gradients.of(n) }, func(v G.Value) { m.Gradients.set(n, v) }}
}

func (m *Model) statisticPlace(norm *Norm, part int) place {
	field := norm.op.Running[part]
	return place{m, func() G.Value { return *field }, func(v G.Value) { *field = v.(*tensor.Dense) }}
}
