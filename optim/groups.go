package optim

import (
	"errors"
	"fmt"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/update"
)

// group is parameters with some settings of their own.
type group struct {
	members map[*G.Node]bool
	// named holds a member of each name.
	named map[string]*G.Node
	// settings is unset wherever the group has none of its own.
	settings update.Settings
	earlier  *group
}

// unset is no number that an option would be given.
const unset = -math.MaxFloat64

func numbersOf(s *update.Settings) [9]*float64 {
	return [...]*float64{&s.LearnRate, &s.Beta1, &s.Beta2, &s.Epsilon, &s.WeightDecay, &s.L1, &s.L2, &s.Batch, &s.Clip}
}

func overlay(base, own update.Settings) update.Settings {
	into := numbersOf(&base)
	for i, number := range numbersOf(&own) {
		if *number != unset {
			*into[i] = *number
		}
	}
	return base
}

// WithGroup gives some parameters settings of their own, such as no weight decay. They follow the
// solver's in all else, also when Set changes those. To change a group's settings, give Set the same
// parameters again. Where groups overlap, the one that was set last wins.
//
// A node of another graph belongs to the group if it has a member's name. WithClipNorm,
// WithMoments and WithMasterCopies cannot be among the options, since they hold for all groups.
func WithGroup(params G.Nodes, opts ...Option) Option {
	return func(a *Adam) {
		g, err := newGroup(params, opts)
		if err != nil {
			a.err = err
			return
		}
		g.earlier = g.absorb(a.groups)
		a.groups, a.common = g, "WithGroup"
	}
}

func newGroup(params G.Nodes, opts []Option) (*group, error) {
	var probe Adam
	for _, number := range numbersOf(&probe.settings) {
		*number = unset
	}
	probe.apply(opts)
	switch {
	case probe.err != nil:
		return nil, probe.err
	case probe.common != "":
		return nil, fmt.Errorf("%s is an option of the solver, not of a group", probe.common)
	case slices.Contains(params, nil):
		return nil, errors.New("a parameter of a group is nil")
	}
	g := &group{members: map[*G.Node]bool{}, named: map[string]*G.Node{}, settings: probe.settings}
	for _, n := range params {
		g.members[n] = true
		g.named[n.Name()] = n
	}
	return g, nil
}

// absorb returns the list without what g replaces, so that a schedule does not make it grow.
func (g *group) absorb(list *group) *group {
	if list == nil {
		return nil
	}
	rest := g.absorb(list.earlier)
	if g.hides(list) {
		return rest
	}
	kept := *list
	kept.earlier = rest
	return &kept
}

// hides reports whether g has all the members of other, and sets all that other sets.
func (g *group) hides(other *group) bool {
	for n := range other.members {
		if !g.has(n) {
			return false
		}
	}
	return overlay(other.settings, g.settings) == g.settings
}

func (g *group) has(n *G.Node) bool {
	namesake := g.named[n.Name()]
	return g.members[n] || namesake != nil && namesake.Graph() != n.Graph()
}

func (a *Adam) settingsFor(n *G.Node) update.Settings { return a.groups.applyTo(a.settings, n) }

func (g *group) applyTo(s update.Settings, n *G.Node) update.Settings {
	if g == nil {
		return s
	}
	s = g.earlier.applyTo(s, n)
	if g.has(n) {
		return overlay(s, g.settings)
	}
	return s
}
