// Package fuse orders the values of an addressed graph into steps, so that each goes through memory
// as seldom as possible.
package fuse

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// Group is values that one step computes.
type Group struct {
	Members []*ir.Value
	grid
	// unseen counts the uses of its members that the scheduler has not reached.
	unseen  int
	waiting []*ir.Value
	closed  bool
}

// Schedule is the groups of a graph, in the order in which they run.
type Schedule struct {
	Groups []*Group
	// By the ID of a value:
	group  []*Group
	perRow []bool
	stored []bool
}

// scheduler keeps a group open for as long as later values can join it. A value that needs a
// member in memory closes the group, which then runs. So open groups never depend on each other,
// and any two of them can merge.
type scheduler struct {
	Schedule
	limit int
	uses  []int
	// urgent marks the values on the way to a product or a call. The others can wait for a group to
	// close, and so let it grow, unless they are larger than it.
	urgent  []bool
	waitsOn []*Group
}

// maxMembers bounds the registers of a step, and the streams that it reads and writes at once. It takes
// a depthwise convolution of 7×7 with its norm.
const maxMembers = 128

// Plan groups the values of g. With fusion off, each has a step of its own.
func Plan(g *ir.Graph, fusion bool) *Schedule {
	n := len(g.Values)
	s := &scheduler{
		Schedule: Schedule{group: make([]*Group, n), perRow: make([]bool, n), stored: make([]bool, n)},
		limit:    1, uses: make([]int, n), urgent: make([]bool, n), waitsOn: make([]*Group, n),
	}
	if fusion {
		s.limit = maxMembers
	}
	for _, v := range slices.Backward(g.Values) {
		s.urgent[v.ID] = s.urgent[v.ID] || v.Op == ir.MatMul || standsAlone(v) && !v.IsSent()
		for _, arg := range v.Args {
			s.urgent[arg.ID] = s.urgent[arg.ID] || s.urgent[v.ID]
			if v.Op != ir.View {
				s.uses[arg.Base().ID]++
			}
		}
	}
	for _, v := range g.Values {
		if v.Op.IsLeaf() || v.Op == ir.View || v.Op == ir.Blank {
			continue
		}
		s.place(v)
		for _, arg := range v.Args {
			base := arg.Base()
			s.uses[base.ID]--
			if group := s.group[base.ID]; group != nil {
				group.unseen--
			}
		}
		for _, arg := range v.Args {
			s.closeIfDone(s.group[arg.Base().ID])
		}
		s.closeIfDone(s.group[v.ID])
	}
	for _, v := range g.Values {
		for _, arg := range v.Args {
			if base := arg.Base(); v.Op != ir.View && s.group[base.ID] != s.group[v.ID] {
				s.stored[base.ID] = true
			}
		}
	}
	return &s.Schedule
}

func standsAlone(v *ir.Value) bool {
	return v.Op == ir.Gather || v.Op == ir.PutRows || v.Op == ir.Foreign || v.Op == ir.Pack || v.Op == ir.Tiled || v.Frozen || v.IsInteger()
}

// place puts v in a group, or makes it wait for one to close.
func (s *scheduler) place(v *ir.Value) {
	s.waitsOn[v.ID] = nil
	for {
		for _, arg := range v.Args {
			if base := arg.Base(); s.waitsOn[base.ID] != nil && s.waitsOn[base.ID].closed {
				s.place(base) // its turn in close has not come yet
			}
		}
		group, blocker := s.join(v)
		switch {
		case blocker == nil:
			s.group[v.ID] = group
			group.Members, group.unseen = append(group.Members, v), group.unseen+s.uses[v.ID]
			if standsAlone(v) || v.Op == ir.Filled {
				s.close(group)
			}
			return
		case !s.urgent[v.ID] && !blocker.closed && !s.orders(blocker, v) && blocker.count >= v.Count():
			s.waitsOn[v.ID], blocker.waiting = blocker, append(blocker.waiting, v)
			return
		}
		s.close(blocker)
	}
}

// orders reports whether group holds a write that v must follow. Waiting for it would gain nothing.
func (s *scheduler) orders(group *Group, v *ir.Value) bool {
	return v.Op == ir.Put && len(v.Args) > 2 && s.group[v.Args[2].ID] == group
}

// join returns the group that v can enter, having merged those of its arguments, or else a group
// that must close first.
func (s *scheduler) join(v *ir.Value) (joined, blocker *Group) {
	var groups []*Group
	shape, perRow := ownGrid(v)
	members := 1
	for i, arg := range v.Args {
		base := arg.Base()
		if s.waitsOn[base.ID] != nil {
			return nil, s.waitsOn[base.ID]
		}
		group := s.group[base.ID]
		if group == nil || group.closed {
			continue
		}
		level, ok := s.reach(v, i)
		if len(groups) == 0 && level == rowLevel {
			shape, perRow = group.grid, true
		}
		if !ok || v.Op != ir.Reduce && perRow != (level == rowLevel) {
			return nil, group
		}
		if slices.Contains(groups, group) {
			continue
		}
		merged, ok := shape.merge(group.grid)
		if len(groups) == 0 && level == rowLevel {
			merged, ok = shape, true
		}
		if members += len(group.Members); !ok || members > s.limit {
			if len(groups) > 0 && groups[0].Members[0].ID < group.Members[0].ID {
				return nil, groups[0]
			}
			return nil, group
		}
		shape, groups = merged, append(groups, group)
	}
	s.perRow[v.ID] = perRow
	joined = new(Group)
	if len(groups) > 0 {
		joined = groups[0]
		for _, other := range groups[1:] {
			s.absorb(joined, other)
		}
	}
	joined.grid = shape
	return joined, nil
}

func (s *scheduler) absorb(into, other *Group) {
	for _, member := range other.Members {
		s.group[member.ID] = into
	}
	for _, v := range other.waiting {
		s.waitsOn[v.ID] = into
	}
	into.Members, into.waiting = append(into.Members, other.Members...), append(into.waiting, other.waiting...)
	into.unseen += other.unseen
	other.closed, other.waiting = true, nil
}

func (s *scheduler) closeIfDone(group *Group) {
	if group != nil && group.unseen == 0 {
		s.close(group)
	}
}

func (s *scheduler) close(group *Group) {
	if group.closed {
		return
	}
	group.closed = true
	s.Groups = append(s.Groups, group)
	slices.SortFunc(group.waiting, func(x, y *ir.Value) int { return x.ID - y.ID })
	for _, v := range group.waiting {
		if s.waitsOn[v.ID] == group {
			s.place(v)
		}
	}
	for _, v := range group.waiting {
		s.closeIfDone(s.group[v.ID])
	}
}
