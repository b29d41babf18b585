package varying

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// follower goes through the graph in passes. A pass may learn that two lengths are one, or that a further input must vary.
type follower struct {
	Source
	// free holds the lengths by their axes, of which the caches' is the last. inputs holds what is known of each port.
	free   []*Length
	past   *Length
	inputs map[int]places
	// isData marks the values that follow from an input.
	isData []bool

	nodes map[variant]*node
}

func newFollower(s Source) *follower {
	f := &follower{Source: s, inputs: map[int]places{}, isData: make([]bool, len(s.Values))}
	for _, a := range s.Axes {
		in := s.Inputs[a.Port]
		l := f.newFree(in.Shape[a.Axis], fmt.Sprint(in.Name, "_", a.Axis))
		f.inputs[a.Port] = append(f.inputs[a.Port], place{a.Axis, 1, l}).sorted()
	}
	for _, state := range s.States {
		if state.Axis == None {
			continue
		}
		if f.past == nil {
			f.past = f.newFree(s.Inputs[state.Input].Shape[state.Axis], "past")
		}
		f.inputs[state.Input] = append(f.inputs[state.Input], place{state.Axis, 1, f.past}).sorted()
	}
	for _, v := range s.Values {
		_, isInput := s.Inputs[v.Port]
		f.isData[v.ID] = v.Op == ir.Input && isInput || !v.CountsPlaces() && slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return f.isData[arg.ID] })
	}
	return f
}

// newFree makes the name unique, since lengths are told apart by their texts.
func (f *follower) newFree(own int, name string) *Length {
	for slices.ContainsFunc(f.free, func(l *Length) bool { return l.text == name }) {
		name += "_"
	}
	f.free = append(f.free, free(len(f.free), own, name))
	return f.free[len(f.free)-1]
}

func (f *follower) pass() (_ *Program, isSettled bool, _ error) {
	f.nodes = map[variant]*node{}
	p := &Program{Source: f.Source, Free: f.free, Readers: slices.Clone(f.Axes), Past: None, inputs: f.inputs}
	if f.past != nil {
		p.Past, p.Readers = f.past.Free, append(p.Readers, Axis{None, None})
	}
	seen := map[*node]bool{}
	var visit func(n *node)
	visit = func(n *node) {
		if seen[n] {
			return
		}
		seen[n] = true
		for _, arg := range n.args {
			visit(arg)
		}
		n.id, p.nodes, p.conditions = len(p.nodes), append(p.nodes, n), append(p.conditions, n.conditions...)
	}
	for _, out := range f.Outputs {
		p.outputs = append(p.outputs, f.natural(out.Value))
		visit(f.natural(out.Value))
	}
	if f.learnInputs(p) || f.learnLengths(p) || f.learnMasks(p) {
		return nil, false, nil
	}
	for _, n := range p.nodes {
		if n.refusal != nil {
			return nil, false, n.refusal
		}
	}
	return p, true, cmp.Or(f.checkOneReading(p), f.checkTables(p), f.checkConstants(p), f.checkReshapes(p))
}

// learnInputs lets an input vary wherever one of its readers needs that, and a state as its next value does.
func (f *follower) learnInputs(p *Program) bool {
	learn := func(port int, at places) bool {
		if len(at) <= len(f.inputs[port]) {
			return false
		}
		f.inputs[port] = at
		return true
	}
	for _, n := range p.nodes {
		if n.Op == ir.Input && f.isData[n.ID] && learn(n.Port, n.places) {
			return true
		}
	}
	return slices.ContainsFunc(f.States, func(s State) bool { return s.Axis == None && learn(s.Input, p.placesOf(s.Output)) })
}

// learnMasks lets a square causal mask vary along both axes, where its readers have asked for only one.
func (f *follower) learnMasks(p *Program) bool {
	for _, n := range p.nodes {
		if n.pattern == nil || n.refusal == nil || len(n.places) != 1 {
			continue
		}
		at := n.places[0]
		for axis, side := range n.Shape {
			square := &node{Value: n.Value, places: places{at, {axis, 1, at.length}}.sorted()}
			if axis == at.axis || side != at.length.own {
				continue
			}
			if f.findPattern(square); square.refusal == nil && square.pattern.feed.Kind == Triangle {
				f.inputs[n.Port] = square.places
				return true
			}
		}
	}
	return false
}

// learnLengths replaces a declared length that must equal another, such as that of a mask of the tokens.
func (f *follower) learnLengths(p *Program) bool {
	for _, c := range p.conditions {
		pair := []*Length{c.left, c.right}
		slices.SortFunc(pair, func(x, y *Length) int { return y.Free - x.Free })
		replaced, by := pair[0], pair[1]
		if !c.isEquation || replaced.Free == None || replaced == f.past || by.Divisor != 1 || by.follows(replaced.Free) || !by.isSumOfFree() {
			continue
		}
		for port, all := range f.inputs {
			f.inputs[port] = slices.Clone(all)
			for i := range all {
				f.inputs[port][i].length = all[i].length.with(replaced, by)
			}
		}
		return true
	}
	return false
}

func (l *Length) isSumOfFree() bool {
	return !l.IsFixed() && !slices.ContainsFunc(l.Terms, func(t Term) bool { return t.Factor != 1 || len(t.Lengths) > 1 || t.Lengths[0].Free == None })
}

// with returns l with a free length replaced.
func (l *Length) with(replaced, by *Length) *Length {
	if l.equals(replaced) {
		return by
	} else if l.Free != None {
		return l
	}
	terms := slices.Clone(l.Terms)
	for i, t := range terms {
		terms[i].Lengths = nil
		for _, x := range t.Lengths {
			terms[i].Lengths = append(terms[i].Lengths, x.with(replaced, by))
		}
	}
	return sum(terms, l.Offset, l.Divisor)
}

// finish checks what only the whole program shows.
func (p *Program) finish() error {
	for i, a := range p.Axes {
		if !slices.ContainsFunc(p.inputs[a.Port].along(a.Axis), func(at place) bool { return at.length == p.Free[i] }) {
			p.Readers[i] = Axis{None, None} // another length has replaced it
		}
	}
	for _, s := range p.States {
		in, out := p.Inputs[s.Input], p.placesOf(s.Output)
		if s.Axis == None {
			if !out.equal(p.inputs[s.Input]) {
				return fmt.Errorf("the state %q and its next value vary in different ways", in.Name)
			}
			continue
		}
		added := out.along(s.Axis)
		if len(added) != 1 || added[0].length.follows(p.Past) || in.Shape[s.Axis] != p.Free[p.Past].own {
			return fmt.Errorf("what is appended to the cache %q must vary, by WithVarying, and all caches must have one length", in.Name)
		}
		side := p.outputs[slices.IndexFunc(p.Outputs, func(o ir.Output) bool { return o.Port == s.Output })].Shape[s.Axis]
		total := sum([]Term{p.Free[p.Past].times(1), added.scale(side).times(1)}, 0, 1)
		if p.total = cmp.Or(p.total, total); !p.total.equals(total) {
			return fmt.Errorf("the cache %q grows to %v, but another to %v", in.Name, total, p.total)
		}
	}
	p.conditions = distinct(p.conditions)
	p.pads = p.Past != None && p.canPad()
	return p.checkFreedom()
}
