package varying

import (
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// Probe is a graph at sizes where each number that varies tells its length. That lets an exporter work on plain numbers.
type Probe struct {
	Sized
	Sizes   Sizes
	Lengths map[int]*Length
}

// Probe takes the number of rows in the graph, since a side may be scaled for another batch. Tables may be too short for its sizes.
func (p *Program) Probe(rows int) (*Probe, error) {
	lengths, constants := p.numbers(rows)
	candidates := p.candidates()
	for _, sizes := range candidates {
		told := map[int]*Length{}
		isAmbiguous := func(l *Length) bool {
			n := l.At(sizes)
			other := told[n]
			told[n] = l
			return constants[n] || other != nil && slices.ContainsFunc(candidates, func(s Sizes) bool { return l.At(s) != other.At(s) })
		}
		if !slices.ContainsFunc(lengths, isAmbiguous) {
			sized := (&maker{Program: p, sizes: sizes, exporting: true}).graph()
			sized.Graph = sized.Expanded((*ir.Value).IsLayer)
			return &Probe{sized, sizes, told}, nil
		}
	}
	return nil, errors.New("no sizes tell its varying axes apart")
}

// numbers returns those in the graph that vary, and the others.
func (p *Program) numbers(rows int) (lengths []*Length, constants map[int]bool) {
	constants = map[int]bool{0: true, 1: true}
	seen := map[string]bool{}
	note := func(l *Length) {
		if l.IsFixed() {
			constants[l.own], constants[l.own/rows] = true, true
		} else if !seen[l.text] {
			lengths, seen[l.text] = append(lengths, l), true
		}
	}
	noteAll := func(l *Length) {
		note(l)
		if l.Divisor == 1 && l.Offset%rows == 0 && l.Terms != nil && !slices.ContainsFunc(l.Terms, func(t Term) bool { return t.Factor%rows != 0 }) {
			note(sum([]Term{l.times(1)}, 0, rows))
		}
	}
	for _, l := range p.Free {
		note(l)
	}
	for port, in := range p.Inputs {
		for axis, side := range in.Shape {
			noteAll(p.inputs[port].along(axis).scale(side))
		}
	}
	for _, n := range p.nodes {
		constants[int(n.Number)] = true
		for axis := range n.Shape {
			noteAll(n.side(axis))
		}
		for _, at := range n.places {
			note(at.length)
		}
		for place, number := range n.Ints {
			if start := n.starts[place]; start != nil {
				noteAll(start)
			} else if n.Op != ir.Composite {
				noteAll(fixed(number))
			}
		}
		if n.number != nil {
			noteAll(n.number)
		}
		if n.pattern != nil {
			for _, side := range n.pattern.parts {
				noteAll(fixed(side))
			}
		}
	}
	return lengths, constants
}

// candidates returns large sizes that meet the equations.
func (p *Program) candidates() (all []Sizes) {
	const tries, least = 4000, 8192
	random := rand.New(rand.NewPCG(1, 1))
	for range tries {
		sizes := make(Sizes, len(p.Free))
		for i, l := range p.Free {
			unit := 1 << random.IntN(8)
			sizes[i] = (least+random.IntN(least))/unit*unit + l.own%unit
		}
		if !slices.ContainsFunc(p.conditions, func(c condition) bool { return c.isEquation && !c.holds(sizes) }) {
			all = append(all, sizes)
		}
	}
	return all
}
