package ampgorgonia

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/train"
)

// verdict is what one rank has to say about the step to come.
type verdict struct {
	train.Standing
	Norm    float64
	Culprit int
	// Cause is nil unless the rank has traced its overflow.
	Cause *cause
	// Failure is the rank's error, or empty.
	Failure string
}

// cause is a NonFiniteError that can travel.
type cause struct {
	Node, Cure string
	Phase      Phase
	NaN        bool
}

// agree makes all ranks decide the step alike. It returns an error on all if any has one.
func (m *Machine) agree(own error) error {
	t := m.trainer
	v := verdict{Standing: t.Standing(), Norm: t.norm, Culprit: t.team.culprit}
	if own != nil {
		v.Failure = own.Error()
	}
	if e := t.cause; e != nil {
		v.Cause = &cause{Cure: e.cure, Phase: e.Phase, NaN: e.NaN}
		if e.Node != nil {
			v.Cause.Node = e.Node.Name()
		}
	}
	all, err := cluster.Gather(t.team.Group, v)
	if err != nil {
		return err
	}
	var standings []train.Standing
	for _, v := range all {
		standings, t.norm = append(standings, v.Standing), max(t.norm, v.Norm)
	}
	err = t.Adopt(standings)
	m.blame(all)
	if rank := slices.IndexFunc(all, func(v verdict) bool { return v.Failure != "" }); rank >= 0 && own == nil {
		return fmt.Errorf("on rank %d: %s", rank, all[rank].Failure)
	}
	return cmp.Or(own, err)
}

// blame takes over the cause of the first rank that has one.
func (m *Machine) blame(all []verdict) {
	t := m.trainer
	t.team.culprit, t.cause = t.team.Rank(), nil
	faulty := slices.DeleteFunc(slices.Clone(all), func(v verdict) bool { return !v.Overflow || v.Open != t.Open })
	if len(faulty) == 0 {
		return
	}
	v := faulty[max(0, slices.IndexFunc(faulty, func(v verdict) bool { return v.Cause != nil }))]
	t.team.culprit = v.Culprit
	if c := v.Cause; c != nil {
		t.cause = &NonFiniteError{Node: t.nodeNamed(c.Node), Phase: c.Phase, NaN: c.NaN, Rank: v.Culprit, cure: c.Cure, inCluster: true}
	}
}

func (t *trainer) nodeNamed(name string) *G.Node {
	for _, model := range t.models {
		if i := slices.IndexFunc(model.Nodes, func(n *G.Node) bool { return n.Name() == name }); i >= 0 {
			return model.Nodes[i]
		}
	}
	return nil
}

// meetForStep returns an error unless all ranks ask for the same update, of weights that they have in common.
func (m *Machine) meetForStep(step frontend.Step) error {
	if err := m.meet(cluster.Step); err != nil {
		return err
	}
	common := map[unsafe.Pointer]bool{}
	for _, member := range m.trainer.members() {
		gradient, _ := member.gradient.Get()
		common[gradient.Data] = true
	}
	var stranger error
	lines := []string{fmt.Sprint("a limit of ", step.MaxNorm, " on the norm")}
	for i, p := range step.Params {
		if !common[p.Gradient.Data] {
			stranger = fmt.Errorf("parameter %s is not among the weights whose gradients the ranks average; name them all with G.BindDualValues", frontend.ParamName(step.Sources[i], i))
		}
		lines = append(lines, fmt.Sprintf("%q of %v%v with %+v", store.WithoutIDs(p.Name), p.Value.Type, p.Value.Layout.Shape, p.Settings))
	}
	if err := m.trainer.team.Same(lines); err != nil {
		return fmt.Errorf("the ranks' steps differ: %w", err)
	}
	return stranger
}

// applyInTeam updates this rank's shard of each weight, and fetches the others.
func (m *Machine) applyInTeam(update train.Update) error {
	t := m.trainer
	update.Shard = t.Shard
	err := m.place.updater.Apply(update, t.norm)
	m.place.clearGradients(update.Params)
	var weights []mem.View
	for _, p := range update.Params {
		weights = append(weights, p.Value)
	}
	return t.team.Check(errors.Join(err, m.place.residence.Edit(weights, t.team.Complete)))
}
