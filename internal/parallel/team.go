// Package parallel is data-parallel training: what the ranks do together to the state of one model.
//
// Every exported method of a Team is called on all ranks, and begins with a meeting.
package parallel

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// Team is a training's part in a cluster.
type Team struct {
	*cluster.Group
	// Residence is where the training's tensors are.
	Residence *state.Residence

	training *state.Training
	joined   bool
	// local says for each parameter that the ranks have compared whether it is each rank's own.
	local map[*state.Param]bool
	// afterRun holds the checksum of each gradient after the latest exchange, while any parameter is undecided.
	afterRun map[*state.Param]uint32
	// own holds this rank's share of the gradients that each run replaces.
	own map[*state.Param]*share
}

// NewTeam returns a team that has yet to join.
func NewTeam(group *cluster.Group, t *state.Training) *Team {
	return &Team{Group: group, training: t, local: map[*state.Param]bool{}, own: map[*state.Param]*share{}}
}

// HasJoined reports whether Join has succeeded.
func (t *Team) HasJoined() bool { return t.joined }

func (t *Team) isLocal(p *state.Param) bool {
	if local, compared := t.local[p]; compared {
		return local
	}
	// It is from a graph that came later, where the data has the same name.
	for other, local := range t.local {
		if local && other.Weight.Name == p.Weight.Name {
			return true
		}
	}
	return p.Role != state.Common
}

// isUndecided reports whether p is each rank's own until a step shows it to be a weight.
func (t *Team) isUndecided(p *state.Param) bool { return !p.Role.IsData() && t.isLocal(p) }

// mayBeWeight reports whether p is each rank's own, though the program's solver might step it.
func (t *Team) mayBeWeight(p *state.Param) bool { return p.Role == state.Omitted || t.isUndecided(p) }

// IsData reports whether p is each rank's own, and steps have had the chance to show that it is a weight.
func (t *Team) IsData(p *state.Param) bool {
	return t.isLocal(p) && (p.Role.IsData() || t.training.IsSettled())
}

// members lists the parameters that the ranks have in common. The last come first, as the backward pass
// finishes their gradients.
func (t *Team) members() []*state.Param {
	members := slices.DeleteFunc(slices.Clone(t.training.Params()), t.isLocal)
	slices.Reverse(members)
	return members
}

func describe(t *state.Tensor) string {
	return fmt.Sprintf("%q of %v%v", store.WithoutIDs(t.Name), t.Type, t.Shape)
}

// Model is what the ranks compare when they join.
type Model struct {
	// Settings and Structure are text that must be equal.
	Settings  []string
	Structure string
	Frozen    []*state.Tensor
	// RoleOf may know more than Param.Role, from what this rank's program has done.
	RoleOf func(*state.Param) state.Role
}

// Join compares the ranks' models, and gives all the weights, the statistics and the seed of rank 0.
func (t *Team) Join(m Model) error {
	if _, err := t.Meet(cluster.Join); err != nil {
		return err
	}
	others := slices.Clone(m.Frozen)
	for _, n := range t.training.Norms() {
		others = append(others, n.Running[:]...)
	}
	if err := t.Same(t.describeModel(m, others)); err != nil {
		return fmt.Errorf("the ranks' models differ: %w", err)
	}
	if err := t.findLocal(m); err != nil {
		return err
	}
	progress := t.training.Progress
	seed := &state.Tensor{}
	seed.Bind(mem.Of(mem.F64, unsafe.Slice(&progress.Seed, 1)).Whole())
	tensors := append(others, seed)
	for _, p := range t.members() {
		if p.Stage < 3 && p.Weight.Shard.IsWhole() { // or else Divide does it
			tensors = append(tensors, p.Weight)
		}
	}
	if err := t.spread(tensors); err != nil {
		return err
	}
	t.joined = true
	return nil
}

func (t *Team) describeModel(m Model, others []*state.Tensor) []string {
	lines := slices.Clone(m.Settings)
	for _, p := range t.training.Params() {
		if p.Role == state.Common {
			lines = append(lines, describe(p.Weight))
		} else { // whose shape may follow the batch
			lines = append(lines, fmt.Sprintf("%q", store.WithoutIDs(p.Weight.Name)))
		}
	}
	for _, tensor := range others {
		lines = append(lines, describe(tensor))
	}
	return append(lines, m.Structure)
}

// findLocal leaves to each rank its data, and what may be data and differs between the ranks.
func (t *Team) findLocal(m Model) error {
	type opinion struct {
		Role     state.Role
		Contents string
	}
	params := t.training.Params()
	var own []opinion
	for _, p := range params {
		own = append(own, opinion{m.RoleOf(p), fmt.Sprint(describe(p.Weight), p.Weight.Checksum(t.Residence.Host()))})
	}
	all, err := cluster.Gather(t.Group, own)
	if err != nil {
		return err
	}
	for i, p := range params {
		role, differs := state.Common, false
		for _, theirs := range all {
			role = max(role, theirs[i].Role)
			differs = differs || theirs[i].Contents != own[i].Contents
		}
		t.local[p] = role.IsData() || role == state.Unsure && differs
		if t.local[p] && p.IsSharded() {
			return fmt.Errorf("input %q differs between the ranks, and may be data, so it cannot be sharded; %s", p.Weight.Name, nameTheWeights)
		}
	}
	return nil
}

// spread gives the tensors the elements that they have on rank 0.
func (t *Team) spread(tensors []*state.Tensor) error {
	var homes []mem.View
	var lines []string
	var unbound error
	for _, tensor := range tensors {
		if !tensor.IsBound() {
			unbound = fmt.Errorf("weight %q has no value of its shape", tensor.Name)
		}
		homes, lines = append(homes, tensor.Home()), append(lines, describe(tensor))
	}
	if err := t.Check(unbound); err != nil {
		return err
	}
	if err := t.Same(lines); err != nil {
		return fmt.Errorf("the ranks' models differ: %w", err)
	}
	for _, tensor := range tensors {
		tensor.Touch()
	}
	return t.Residence.Edit(homes, t.Spread)
}

const nameTheWeights = "name the weights with G.BindDualValues"

// CheckUndecided returns an error if the program's own solver has stepped a parameter that each rank
// has kept as its own. Solvers leave the gradient at zero.
func (t *Team) CheckUndecided() error {
	host := t.Residence.Host()
	for p, checksum := range t.afterRun {
		if t.mayBeWeight(p) && p.Gradient.Checksum(host) != checksum && state.IsZero(host, p.Gradient.Home()) {
			return fmt.Errorf("input %q was taken for each rank's own data, but a solver has stepped it; %s", p.Weight.Name, nameTheWeights)
		}
	}
	return nil
}

func (t *Team) noteGradients() {
	t.afterRun = nil
	params := t.training.Params()
	if t.training.IsSettled() || !slices.ContainsFunc(params, t.mayBeWeight) {
		return
	}
	t.afterRun = map[*state.Param]uint32{}
	for _, p := range params {
		t.afterRun[p] = p.Gradient.Checksum(t.Residence.Host())
	}
}

// adopt makes common weights of the undecided parameters that a step names. The window's run has read
// each rank's own, so repeat must run it again.
func (t *Team) adopt(params []*state.Param, repeat func() error) error {
	undecided := slices.DeleteFunc(slices.Clone(params), func(p *state.Param) bool { return !t.isUndecided(p) })
	if len(undecided) == 0 {
		return nil
	}
	repeatable := repeat != nil && t.training.WindowRuns == 1 && t.afterRun != nil
	for p, checksum := range t.afterRun {
		repeatable = repeatable && p.Gradient.Checksum(t.Residence.Host()) == checksum
	}
	var doubt error
	if !repeatable {
		doubt = fmt.Errorf("parameter %q differs between the ranks, and was taken for data; %s", undecided[0].Weight.Name, nameTheWeights)
	}
	if err := t.Check(doubt); err != nil {
		return err
	}
	var weights []*state.Tensor
	for _, p := range undecided {
		weights = append(weights, p.Weight)
		t.local[p] = false
	}
	err := t.spread(weights)
	for _, p := range t.training.Params() {
		p.Faulty = false
		err = errors.Join(err, p.Clear(t.Residence))
	}
	if err := t.Check(err); err != nil {
		return err
	}
	t.training.UncountRun()
	return repeat()
}
