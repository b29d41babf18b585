package ampgorgonia

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/train"
)

// Cluster is the processes that train one model together: an *mpi.World.
type Cluster interface {
	Rank() int
	Size() int
	Group() *cluster.Group
}

// WithCluster trains together with the machines of the other ranks, each on its own data. All begin
// from the weights and the seed of rank 0, and draw different random numbers. Their gradients are
// averaged, and each keeps and updates its share of the solver's state. A step that one must skip, all skip.
//
// Every rank must then call Step, SaveCheckpoint and LoadCheckpoint, from one goroutine and in the same
// order; otherwise all get an error. A machine that only evaluates needs no other rank.
func WithCluster(c Cluster) Option {
	return func(config *config) error {
		if tensors.IsNil(c) {
			return errors.New("the cluster is nil")
		}
		config.group = nil
		if c.Size() > 1 {
			config.group = c.Group()
		}
		return nil
	}
}

// team is a trainer's part in a cluster.
type team struct {
	*cluster.Group
	// joined says that the ranks have compared their models, and taken rank 0's weights.
	joined bool
	// weights holds those of each open model that the ranks have in common.
	weights map[*frontend.Model]G.Nodes
	// culprit is the rank whose gradient was not finite, if any has been in this window.
	culprit int
}

// inTeam is false for a machine that trains nothing.
func (m *Machine) inTeam() bool {
	evaluates := m.config.vm.Eval && !m.trainer.hasSolver() && !m.config.vm.BindsDuals
	return m.trainer.team != nil && len(m.model.Params) > 0 && !evaluates
}

// member is a weight that the ranks have in common.
type member struct {
	// node is the one by which the solvers know it.
	node             *G.Node
	weight, gradient train.Row
}

// members lists the last weights first, as the backward pass finishes their gradients.
func (t *trainer) members() (members []member) {
	seen := map[*G.Node]bool{}
	for _, model := range t.models {
		common := map[*G.Node]bool{}
		for _, n := range t.team.weights[model] {
			common[n] = true
		}
		weights, gradients := model.WeightRows(model.Params), model.Gradients.Rows()
		for i, n := range model.Params {
			if original := model.Original(n); common[n] && !seen[original] {
				seen[original] = true
				members = append(members, member{original, weights[i], gradients[i]})
			}
		}
	}
	slices.Reverse(members)
	return members
}

// norms returns each batch norm once.
func (t *trainer) norms() (norms []train.Norm) {
	for _, model := range t.models {
		for _, norm := range model.Norms() {
			if !slices.ContainsFunc(norms, func(other train.Norm) bool { return other.Running == norm.Running }) {
				norms = append(norms, norm)
			}
		}
	}
	return norms
}

func describe(row train.Row) string {
	return fmt.Sprintf("%q of %v%v", store.WithoutIDs(row.Name), row.Type, row.Shape)
}

// join compares the ranks' models, and gives all the weights, the statistics and the seed of rank 0.
func (m *Machine) join() error {
	t := m.trainer
	if t.team.joined {
		return nil
	}
	if _, err := t.team.Meet(cluster.Join); err != nil {
		return err
	}
	m.model.Sync()
	rows := m.startingRows()
	if err := t.team.Same(m.describeModel(rows)); err != nil {
		return fmt.Errorf("the ranks' models differ: %w", err)
	}
	err := each(m.model.Residences(), evict)
	views := []mem.View{mem.Of(mem.F64, unsafe.Slice(&t.Seed, 1)).Whole()}
	for _, row := range rows {
		view, bound := row.Get()
		if !bound && t.team.Rank() == 0 {
			err = fmt.Errorf("weight %q has no value of its shape", row.Name)
		} else if !bound {
			view = row.Memory()
		}
		views = append(views, view)
	}
	if err := t.team.Check(err); err != nil {
		return err
	}
	t.team.joined = true
	m.model.NoteLoad()
	return m.place.residence.Edit(views, t.team.Spread)
}

func (m *Machine) startingRows() (rows []train.Row) {
	for _, member := range slices.Backward(m.trainer.members()) {
		rows = append(rows, member.weight)
	}
	frozen := slices.DeleteFunc(m.model.Inputs(), func(n *G.Node) bool { return !m.program.settings.Frozen[n] || !frontend.TypeOf(n).IsAnyFloat() })
	rows = append(rows, m.model.WeightRows(frozen)...)
	for _, norm := range m.trainer.norms() {
		rows = append(rows, norm.Rows()...)
	}
	return rows
}

// describeModel leaves out the batch size, which may differ.
func (m *Machine) describeModel(rows []train.Row) []string {
	t := m.trainer
	lines := []string{fmt.Sprint("the precision ", m.config.format), "no loss scale"}
	if t.Scaling != nil {
		lines[1] = "a loss scale"
	}
	for _, row := range rows {
		lines = append(lines, describe(row))
	}
	first := t.models[0]
	data := slices.DeleteFunc(first.Walk(first.Costs), func(n *G.Node) bool { return n.Op() != nil || t.team.weights[first].Contains(n) })
	return append(lines, "ops with the digest "+first.Structure(data, first.Costs))
}
