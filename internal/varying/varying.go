// Package varying makes a converted graph for other lengths of its inputs.
//
// It follows each varying axis through every op, as an expression. What does not follow from the inputs, such as a
// broadcast bias, a mask or a slice of a table, is made once for each way in which it is read. Where the
// graph does not show how a value would change, that is an error.
package varying

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// The least that an axis and a cache may have in the converted graph. An axis of size 1 leaves no trace, and a
// shorter cache would look like the offset of a table.
const (
	LeastLength = 2
	LeastPast   = mostOffset + 1
)

// Source is a settled graph that has kept its layers, and what varies in it.
type Source struct {
	*ir.Graph
	// Inputs holds, by port, what a run is given.
	Inputs map[int]Input
	Axes   []Axis
	States []State
	// Longest bounds every free length, and what a cache holds.
	Longest int
	// Weight returns the numbers of any other port, or nil if they are not plain numbers.
	Weight func(port int) []float64
	// IsScaled reports whether a weight is in FP8.
	IsScaled func(port int) bool
	// FreePort is the first of those that nothing uses.
	FreePort int
}

// Input is a port that a run is given.
type Input struct {
	Name  string
	Shape []int
}

// Axis is one of an input that the user has declared to vary.
type Axis struct{ Port, Axis int }

// State is an input that a run takes from an output of the run before.
type State struct {
	Input, Output int
	// Axis is None if the output replaces the input. Otherwise the state is a cache, and the output is appended along it.
	Axis int
}

// Program is a graph for any sizes.
type Program struct {
	Source
	// Free is the lengths that a run chooses, and Readers the axis that gives each. Past is the place of the
	// caches' length among them, or None.
	Free    []*Length
	Readers []Axis
	Past    int

	// nodes has each after its arguments.
	nodes, outputs []*node
	inputs         map[int]places
	conditions     []condition
	// total is the length of a cache after a run. pads says that the graph can mask room at a cache's end.
	total *Length
	pads  bool
}

// Refusal says why a node cannot follow the sizes.
type Refusal struct{ Node, Reason string }

func (r *Refusal) Error() string { return fmt.Sprintf("node %s %s", r.Node, r.Reason) }

// HasCaches reports whether a state grows. p may be nil.
func (p *Program) HasCaches() bool { return p != nil && p.Past != None }

// Own returns the sizes of the converted graph.
func (p *Program) Own() (sizes Sizes) {
	for _, l := range p.Free {
		sizes = append(sizes, l.own)
	}
	return sizes
}

func (sizes Sizes) of(l *Length) int { return l.At(sizes) }

func (p *Program) placesOf(port int) places {
	if i := slices.IndexFunc(p.Outputs, func(out ir.Output) bool { return out.Port == port }); i >= 0 {
		return p.outputs[i].places
	}
	return p.inputs[port]
}

// Shape returns that of an input or an output, given the one in the converted graph.
func (p *Program) Shape(port int, own []int, sizes Sizes) []int {
	return p.placesOf(port).shapeAt(own, sizes.of)
}

// VaryingAxes returns those of an input or an output.
func (p *Program) VaryingAxes(port int) (axes []int) {
	for _, at := range p.placesOf(port) {
		axes = append(axes, at.axis)
	}
	return slices.Compact(axes)
}

// Follow returns a *Refusal if the graph cannot vary as the source says.
func Follow(s Source) (*Program, error) {
	f := newFollower(s)
	for {
		p, isSettled, err := f.pass()
		if err != nil {
			return nil, err
		}
		if isSettled {
			return p, p.finish()
		}
	}
}
