package ir

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Listing is a graph as a file holds it, in JSON. Its ops, functions and types go by their names,
// which therefore never change. The graph must have no gradient or address, and no composite but layers.
type Listing struct {
	// Nodes is what messages call the nodes that the values serve.
	Nodes   []string       `json:"nodes"`
	Values  []ListedValue  `json:"values"`
	Outputs []ListedOutput `json:"outputs"`
}

// ListedValue is a Value. Its arguments are places in the list.
type ListedValue struct {
	Op     string `json:"op"`
	Fn     string `json:"fn,omitempty"`
	Args   []int  `json:"args,omitempty"`
	Shape  []int  `json:"shape,omitempty"`
	Type   string `json:"type"`
	Round  string `json:"round,omitempty"`
	Pinned bool   `json:"pinned,omitempty"`
	Ints   []int  `json:"ints,omitempty"`
	// Number is text, since JSON has no Inf.
	Number string `json:"number,omitempty"`
	Port   int    `json:"port,omitempty"`
	Node   int    `json:"node"`
}

// ListedOutput is an Output.
type ListedOutput struct {
	Value int    `json:"value"`
	Port  int    `json:"port"`
	Type  string `json:"type"`
}

// wideSuffix ends the op of a value that is computed in float64. A reader that knows no such values refuses it.
const wideSuffix = "/fp64"

// List returns g as data.
func (g *Graph) List() Listing {
	var l Listing
	nodes := map[string]int{}
	for _, v := range g.Values {
		if _, known := nodes[v.Origin.Name]; !known {
			nodes[v.Origin.Name] = len(l.Nodes)
			l.Nodes = append(l.Nodes, v.Origin.Name)
		}
		listed := ListedValue{Op: v.Op.String(), Shape: v.Shape, Type: v.Type.String(), Pinned: v.Pinned, Ints: v.Ints, Port: v.Port, Node: nodes[v.Origin.Name]}
		if v.Op == Composite {
			listed.Op = v.Composite.String()
		}
		if v.Origin.Wide {
			listed.Op += wideSuffix
		}
		for _, arg := range v.Args {
			listed.Args = append(listed.Args, arg.ID)
		}
		switch v.Op {
		case Map, Reduce:
			listed.Fn = v.Fn.String()
		case MatMul:
			listed.Round = v.Round.String()
		case Constant, Composite:
			listed.Number = strconv.FormatFloat(v.Number, 'g', -1, 64)
		}
		l.Values = append(l.Values, listed)
	}
	for _, out := range g.Outputs {
		l.Outputs = append(l.Outputs, ListedOutput{out.Value.ID, out.Port, out.Type.String()})
	}
	return l
}

// The limits of a listing, which keep all arithmetic on positions far from overflowing.
const (
	maxRank, maxSide, maxCount = 32, math.MaxInt32, 1 << 36
	maxValues                  = 1 << 20
)

// byName returns the one of the first few constants of a type that prints as name.
func byName[T interface {
	~uint8
	String() string
}](name string, count T) (T, error) {
	for candidate := range count {
		if candidate.String() == name {
			return candidate, nil
		}
	}
	return 0, fmt.Errorf("%.40q is unknown here", name)
}

// Graph is the reverse of List. It trusts nothing: what it returns reads and writes only within the
// shapes of its values.
func (l Listing) Graph() (*Graph, error) {
	if len(l.Values) > maxValues {
		return nil, fmt.Errorf("it has %d values, past the limit of %d", len(l.Values), maxValues)
	}
	g, origins := &Graph{}, make([]Origin, 2*len(l.Nodes))
	for i, name := range l.Nodes {
		origins[2*i], origins[2*i+1] = Origin{Node: i, Name: name}, Origin{Node: i, Name: name, Wide: true}
	}
	for i, listed := range l.Values {
		v, err := listed.value(g.Values, origins)
		if err != nil {
			return nil, fmt.Errorf("value %d: %w", i, err)
		}
		g.Values = append(g.Values, v)
	}
	for i, listed := range l.Outputs {
		t, err := byName(listed.Type, mem.Bytes+1)
		if err != nil || listed.Value < 0 || listed.Value >= len(g.Values) || (t == mem.Bytes) != (g.Values[listed.Value].Type == mem.Bytes) {
			return nil, fmt.Errorf("output %d has no value of its type", i)
		}
		g.Outputs = append(g.Outputs, Output{Value: g.Values[listed.Value], Port: listed.Port, Type: t})
	}
	return g, nil
}

// value takes two origins for each node, of which the second is wide.
func (listed ListedValue) value(earlier []*Value, origins []Origin) (*Value, error) {
	v := &Value{ID: len(earlier), Shape: listed.Shape, Pinned: listed.Pinned, Ints: listed.Ints, Port: listed.Port}
	var errs [3]error
	op, isWide := strings.CutSuffix(listed.Op, wideSuffix)
	if v.Op, errs[0] = byName(op, Scatter+1); errs[0] != nil {
		v.Op = Composite
		v.Composite, errs[0] = byName(op, compositeCount)
	}
	v.Type, errs[1] = byName(listed.Type, mem.Bytes+1)
	switch v.Op {
	case Map, Reduce:
		v.Fn, errs[2] = byName(listed.Fn, pointwise.Count)
	case MatMul:
		v.Round, errs[2] = byName(listed.Round, mem.F64)
	case Constant, Composite:
		v.Number, errs[2] = strconv.ParseFloat(listed.Number, 64)
	}
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	if listed.Node < 0 || listed.Node >= len(origins)/2 || slices.ContainsFunc(listed.Args, func(id int) bool { return id < 0 || id >= v.ID }) {
		return nil, errors.New("it refers to what does not come before it")
	}
	if v.Origin = &origins[2*listed.Node]; isWide {
		v.Origin = &origins[2*listed.Node+1]
	}
	for _, id := range listed.Args {
		v.Args = append(v.Args, earlier[id])
	}
	switch {
	case !IsWithinLimits(v.Shape) || slices.ContainsFunc(v.Ints, func(n int) bool { return n < -maxSide || n > maxSide }):
		return nil, fmt.Errorf("its shape or its ints are past the limits of %d axes, sides of 1 to 2³¹ and 2³⁶ elements", maxRank)
	case !v.hasItsArguments() || !v.fits() || !v.hasSoundTypes():
		return nil, fmt.Errorf("%v does not fit its arguments", v)
	}
	return v, nil
}

// IsWithinLimits reports whether a listing may hold a shape.
func IsWithinLimits(shape []int) bool {
	count := 1.0
	for _, side := range shape {
		if count *= float64(side); side < 1 || side > maxSide {
			return false
		}
	}
	return len(shape) <= maxRank && count <= maxCount
}

func (v *Value) hasItsArguments() bool {
	switch v.Op {
	case Parameter:
		return false
	case Composite:
		return v.IsLayer() && layerFits(v)
	case Uniform:
		return len(v.Args) == 0 && len(v.Ints) == 1
	case Map, Place:
		return true // their rules count them
	}
	return len(v.Args) == ops[v.Op].arity
}

// hasSoundTypes reports whether there is a kernel for the types of v.
func (v *Value) hasSoundTypes() bool {
	all := func(values []*Value, holds func(mem.Type) bool) bool {
		return !slices.ContainsFunc(values, func(x *Value) bool { return !holds(x.Type) })
	}
	isInt := func(t mem.Type) bool { return t == mem.Int }
	isNumber := func(t mem.Type) bool { return t != mem.Bytes }
	isComputed := v.Type == mem.F32 || v.Type.IsHalf()
	switch {
	case v.Op == Input:
		return true
	case v.Op.IsLeaf():
		return v.Type == mem.F32
	case v.Op.IsView() || v.Op == Composite:
		return v.Type == v.Args[0].Type
	case (v.Op == Gather || v.Op == Scatter) && !isInt(v.Args[1].Type):
		return false
	case v.Op == Scatter:
		return v.Type == mem.F32 && isNumber(v.Args[0].Type)
	case v.Op == Map && v.IsInteger():
		return all(v.Args, isInt) && v.Fn.Is(pointwise.Integer) && (v.Type == mem.Int || v.Type == mem.Bool)
	case v.Type == mem.Int:
		return (v.Op == Place || v.Op == Gather) && all(v.Args, isInt)
	case v.Op == Reduce && v.Fn != pointwise.Add && v.Fn != pointwise.Max:
		return false
	}
	return (isComputed || v.Type == mem.F64 && v.IsCast()) && all(v.Args, isNumber)
}
