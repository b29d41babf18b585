package binding

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/checkpoint"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/parallel"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// CheckWeights returns an error unless the nodes can be saved and loaded by name.
func CheckWeights(weights G.Nodes) error {
	seen := map[string]bool{}
	for _, n := range weights {
		if n == nil {
			return errors.New("a weight is nil")
		}
		switch name := n.Name(); {
		case n.Op() != nil || !importer.TypeOf(n).IsAnyFloat():
			return fmt.Errorf("node %q is not a floating-point input", name)
		case seen[name] || strings.HasPrefix(name, store.StatePrefix):
			return fmt.Errorf("the name %q is not unique, or starts with %q; name each weight with G.WithName", name, store.StatePrefix)
		}
		seen[n.Name()] = true
	}
	return nil
}

// Weights is some inputs of any graphs, and the statistics that belong with them.
type Weights struct {
	Tensors []*state.Tensor
	// Norms is the batch norms that belong to the inputs, and AllNorms all of their graphs'.
	Norms, AllNorms []*state.Norm
	// Uses is by name.
	Uses map[string]state.Use

	nodes G.Nodes
	// sharded holds the weight of each tensor that is, or will be.
	sharded map[*state.Tensor]*weight
}

// noGraph stands for the graph of nodes that have none.
var noGraph = G.NewGraph()

// WeightsOf describes nodes for saving or loading without a machine.
func WeightsOf(nodes G.Nodes) (*Weights, error) {
	if err := CheckWeights(nodes); err != nil {
		return nil, err
	}
	if err := fetchUnsharded(nodes); err != nil {
		return nil, err
	}
	w, seen := &Weights{nodes: nodes, Uses: map[string]state.Use{}, sharded: map[*state.Tensor]*weight{}}, map[*G.ExprGraph]bool{}
	for _, n := range nodes {
		w.Tensors = append(w.Tensors, w.tensorOf(n))
		if g := cmp.Or(n.Graph(), noGraph); !seen[g] {
			seen[g] = true
			if err := w.read(g); err != nil {
				return nil, err
			}
		}
	}
	return w, nil
}

func (w *Weights) tensorOf(n *G.Node) *state.Tensor {
	t, sharded := newTensor(n), gatheredWeight(n)
	if sharded == nil {
		t.Bind(homeOf(n.Value(), n.Shape()))
		return t
	}
	w.sharded[t] = sharded
	if value := sharded.whole(); value != nil {
		t.Bind(homeOf(value, n.Shape()))
	} else {
		t.BindSharded(sharded.Sharded)
	}
	return t
}

func (w *Weights) read(g *G.ExprGraph) error {
	r, err := importer.NewReader(g)
	if err != nil {
		return err
	}
	uses := r.Uses()
	for _, n := range w.nodes {
		if use, isInGraph := uses[n]; isInGraph {
			w.Uses[n.Name()] = use
		}
	}
	for _, described := range r.Norms() {
		n := state.NewNorm(described.Name, described.Running())
		w.AllNorms = append(w.AllNorms, n)
		if described.BelongsTo(w.nodes) {
			w.Norms = append(w.Norms, n)
		}
	}
	return nil
}

// Table lists the weights and their statistics.
func (w *Weights) Table() state.Table {
	table := state.Table{Tensors: append([]*state.Tensor{}, w.Tensors...)}
	for _, n := range w.Norms {
		table.Tensors = append(table.Tensors, n.Running[:]...)
	}
	return table
}

// Agree comes before Load, and takes any error of this rank's. If any weight is sharded, all ranks get that.
func (w *Weights) Agree(own error) error {
	for _, sharded := range w.sharded {
		return parallel.AgreeToLoad(sharded.cluster(), own)
	}
	return own
}

// Load calls set, which overwrites the tensors of a table, once those of w that are in it have memory.
func (w *Weights) Load(table state.Table, set func() error) error {
	if err := w.makeValues(table); err != nil {
		return err
	}
	defer loads.Add(1)
	if sharded := w.shardedIn(table); len(sharded) > 0 {
		return parallel.CheckLoaded(sharded[0].Sharded.Group(), sharded, set())
	}
	return set()
}

func (w *Weights) shardedIn(table state.Table) []*state.Tensor {
	return slices.DeleteFunc(slices.Clone(table.Tensors), func(t *state.Tensor) bool { return w.sharded[t] == nil })
}

// makeValues needs all ranks if any of the tensors is sharded.
func (w *Weights) makeValues(table state.Table) error {
	if err := w.makeShards(w.shardedIn(table)); err != nil {
		return err
	}
	listed := map[*state.Tensor]bool{}
	for _, t := range table.Tensors {
		listed[t] = true
	}
	for i, t := range w.Tensors {
		if n := w.nodes[i]; listed[t] && !t.IsBound() {
			if err := ensureValue(n); err != nil {
				return err
			}
			t.Bind(homeOf(n.Value(), n.Shape()))
		}
	}
	return nil
}

func (w *Weights) makeShards(tensors []*state.Tensor) error {
	if len(tensors) == 0 {
		return nil
	}
	weights := make([]*weight, len(tensors))
	for i, t := range tensors {
		weights[i] = w.sharded[t]
	}
	if err := divide(hostDevice(), weights, true); err != nil {
		return err
	}
	for i, t := range tensors {
		t.BindSharded(weights[i].Sharded)
	}
	return nil
}

// Remember keeps with each node what it looked like in the file that it was loaded from, and the name under which it was asked for.
func (w *Weights) Remember(sources map[string]checkpoint.Form, rename func(string) string) {
	for _, n := range w.nodes {
		if form, isLoaded := sources[n.Name()]; isLoaded {
			form.Name = rename(n.Name())
			*Attached[checkpoint.Form](n) = form
		}
	}
}

// Forms returns what was remembered of the weights that still go by the same names.
func (w *Weights) Forms(rename func(string) string) map[string]checkpoint.Form {
	forms := map[string]checkpoint.Form{}
	for _, n := range w.nodes {
		if form := lookUp[checkpoint.Form](n); form != nil && form.Name == rename(n.Name()) {
			forms[n.Name()] = *form
		}
	}
	return forms
}
