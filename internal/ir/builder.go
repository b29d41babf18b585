package ir

import (
	"encoding/binary"
	"math"
	"slices"
)

// Builder makes a graph. It makes equal values only once, and its methods simplify as they go.
// Shapes that do not fit are a bug in the caller; Verify finds them.
type Builder struct {
	// Origin and Backward are given to each new value.
	Origin   *Origin
	Backward bool
	// MarksLayers makes composites of the layers that need none for their gradients.
	MarksLayers bool

	values []*Value
	known  map[string]*Value
	key    []byte
}

// Values returns all that b has made so far.
func (b *Builder) Values() []*Value { return b.values }

// Add appends v as it is, unless an equal value exists.
func (b *Builder) Add(v Value) *Value {
	v.Origin, v.Backward = b.Origin, b.Backward && !v.Op.IsLeaf()
	if v.Op == View && v.Args[0].Op == View {
		v.Args = v.Args[0].Args // a pass replaced the base with a dense view of another
	}
	if v.Op.IsView() || v.Op == Composite {
		v.Type = v.Args[0].Type
	}
	shared := v.Op.is(pure)
	if shared {
		if equal := b.find(&v); equal != nil {
			return equal
		}
	}
	made := new(Value)
	*made = v
	made.ID = len(b.values)
	b.values = append(b.values, made)
	if shared {
		if b.known == nil {
			b.known = map[string]*Value{}
		}
		b.known[string(b.key)] = made
	}
	return made
}

func (b *Builder) find(v *Value) *Value {
	key := append(b.key[:0], byte(v.Op), byte(v.Type), byte(v.Fn), byte(v.Round), 0)
	for i, flag := range [...]bool{v.Pinned, v.Wide, v.Backward, v.Frozen} {
		if flag {
			key[len(key)-1] |= 1 << i
		}
	}
	key = binary.AppendUvarint(key, math.Float64bits(v.Number))
	for _, list := range [...][]int{{v.Port, v.Layout.Offset}, v.Shape, v.Ints, v.Layout.Shape, v.Layout.Strides} {
		key = binary.AppendUvarint(key, uint64(len(list)))
		for _, n := range list {
			key = binary.AppendVarint(key, int64(n))
		}
	}
	for _, arg := range v.Args {
		key = binary.AppendUvarint(key, uint64(arg.ID))
	}
	b.key = key
	return b.known[string(key)]
}

// Like adds a copy of v that has other arguments.
func (b *Builder) Like(v *Value, args ...*Value) *Value {
	changed := *v
	changed.Args = args
	return b.Add(changed)
}

// Graph returns the values that the outputs need. b must not be used afterwards.
func (b *Builder) Graph(outputs []Output) *Graph {
	needed := make([]bool, len(b.values))
	for _, out := range outputs {
		needed[out.Value.ID] = true
	}
	for _, v := range slices.Backward(b.values) {
		for _, arg := range v.Args {
			needed[arg.ID] = needed[arg.ID] || needed[v.ID]
		}
	}
	g := &Graph{Outputs: outputs, Values: slices.DeleteFunc(b.values, func(v *Value) bool { return !needed[v.ID] })}
	for i, v := range g.Values {
		v.ID = i
	}
	return g
}

// Rewrite makes a new graph, with what replace returns for each value of g. The arguments that
// replace is given belong to the new graph.
func Rewrite(g *Graph, replace func(b *Builder, v *Value, args []*Value) *Value) *Graph {
	b := &Builder{known: make(map[string]*Value, len(g.Values))}
	replaced := make([]*Value, len(g.Values))
	for _, v := range g.Values {
		b.Origin, b.Backward = v.Origin, v.Backward
		replaced[v.ID] = replace(b, v, argsIn(replaced, v))
	}
	outputs := slices.Clone(g.Outputs)
	for i := range outputs {
		outputs[i].Value = replaced[outputs[i].Value.ID]
	}
	return b.Graph(outputs)
}

// argsIn returns what stands for each argument of v, in a table by ID.
func argsIn(table []*Value, v *Value) []*Value {
	args := make([]*Value, len(v.Args))
	for i, arg := range v.Args {
		args[i] = table[arg.ID]
	}
	return args
}

// Uses counts how often each value is an argument or an output.
func (g *Graph) Uses() []int {
	uses := make([]int, len(g.Values))
	for _, v := range g.Values {
		for _, arg := range v.Args {
			uses[arg.ID]++
		}
	}
	for _, out := range g.Outputs {
		uses[out.Value.ID]++
	}
	return uses
}
