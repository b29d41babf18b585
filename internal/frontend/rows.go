package frontend

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/train"
)

// CheckWeights returns an error unless the nodes can be saved and loaded by name.
func CheckWeights(weights G.Nodes) error {
	seen := map[string]bool{}
	for _, n := range weights {
		if n == nil {
			return errors.New("a weight is nil")
		}
		switch name := n.Name(); {
		case n.Op() != nil || !TypeOf(n).IsAnyFloat():
			return fmt.Errorf("node %q is not a floating-point input", name)
		case seen[name] || strings.HasPrefix(name, store.StatePrefix):
			return fmt.Errorf("the name %q is not unique, or starts with %q; name each weight with G.WithName", name, store.StatePrefix)
		}
		seen[n.Name()] = true
	}
	return nil
}

// weightRow writes into the tensor that n has, and makes one if it has none.
func (r *Reader) weightRow(n *G.Node) train.Row {
	return train.Row{
		Kind: train.Weight, Name: n.Name(), Shape: n.Shape(), Type: TypeOf(n),
		Get: func() (mem.View, bool) { return viewFor(n, n.Value()) },
		Memory: func() mem.View {
			if _, bound := viewFor(n, n.Value()); !bound {
				value, _ := tensors.New(n.Dtype(), n.Shape())
				r.Rebind(n, value)
			}
			view, _ := viewFor(n, n.Value())
			return view
		},
	}
}

// WeightRows returns those of some inputs.
func (m *Model) WeightRows(inputs G.Nodes) (rows []train.Row) {
	for _, n := range inputs {
		rows = append(rows, m.weightRow(n))
	}
	return rows
}

// Norms returns the batch norms that the machine runs, whatever their mode.
func (m *Model) Norms() []train.Norm {
	return described(m.norms, func(norm *Norm) bool {
		_, found := slices.BinarySearchFunc(m.Nodes, norm.node, byID)
		return found
	})
}

// AllNorms returns the batch norms of the whole graph, in its order.
func (r *Reader) AllNorms() []train.Norm { return described(r.norms, func(*Norm) bool { return true }) }

func described(norms []*Norm, wanted func(*Norm) bool) (all []train.Norm) {
	for _, norm := range norms {
		if norm.usable() && wanted(norm) {
			all = append(all, train.Norm{Name: norm.Name, Running: norm.Running()})
		}
	}
	return all
}

// Weights is some inputs of any graphs, and the statistics that belong with them.
type Weights struct {
	Rows []train.Row
	// Norms is the batch norms that belong to the inputs, and AllNorms all of their graphs'.
	Norms, AllNorms []train.Norm
	// Residences is those of the devices that may hold the inputs.
	Residences []*train.Residence

	households []*household
}

// NoteLoad records that a file was loaded into the inputs.
func (w Weights) NoteLoad() {
	for _, h := range w.households {
		h.loads++
	}
}

// WeightsOf describes nodes for saving or loading without a machine.
func WeightsOf(nodes G.Nodes) (w Weights, err error) {
	if err := CheckWeights(nodes); err != nil {
		return w, err
	}
	readers := map[*G.ExprGraph]*Reader{}
	for _, n := range nodes {
		g := cmp.Or(n.Graph(), noGraph)
		if readers[g] == nil {
			if readers[g], err = NewReader(g); err != nil {
				return w, err
			}
			w.addGraph(readers[g], householdOf(g), nodes)
		}
		w.Rows = append(w.Rows, readers[g].weightRow(n))
	}
	return w, nil
}

// noGraph stands for the graph of nodes that have none.
var noGraph = G.NewGraph()

func (w *Weights) addGraph(r *Reader, h *household, nodes G.Nodes) {
	h.links.Value().sync()
	w.households = append(w.households, h)
	w.Residences = append(w.Residences, h.residences...)
	w.AllNorms = append(w.AllNorms, r.AllNorms()...)
	w.Norms = append(w.Norms, described(r.norms, func(norm *Norm) bool { return belongsTo(nodes, norm) })...)
}

// belongsTo reports whether a batch norm goes with some weights. It does unless its scale
// and its bias are parameters that are not among them, as in the other half of a GAN.
func belongsTo(weights G.Nodes, norm *Norm) bool {
	trained := slices.ContainsFunc(norm.weights, func(n *G.Node) bool { return n.Deriv() != nil })
	return !trained || slices.ContainsFunc(norm.weights, weights.Contains)
}
