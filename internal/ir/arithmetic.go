package ir

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Input returns the contents of a port.
func (b *Builder) Input(port int, t mem.Type, shape ...int) *Value {
	return b.Add(Value{Op: Input, Port: port, Type: t, Shape: shape})
}

// Constant returns a tensor full of x.
func (b *Builder) Constant(x float64, shape ...int) *Value {
	return b.Add(Value{Op: Constant, Number: x, Shape: shape})
}

// Uniform returns random numbers that lie in memory as like does.
func (b *Builder) Uniform(keyPort, stream int, like *Value) *Value {
	if like.Op == Transpose {
		return b.Transpose(b.Uniform(keyPort, stream, like.Args[0]), like.Ints...)
	}
	return b.Add(Value{Op: Uniform, Port: keyPort, Ints: []int{stream}, Shape: like.Shape})
}

// Map applies fn to values of one shape.
func (b *Builder) Map(fn pointwise.Fn, args ...*Value) *Value {
	x, y := args[0], args[len(args)-1]
	switch {
	case x.Op == Constant && y.Op == Constant:
		return b.Constant(fn.Eval(x.Number, y.Number), x.Shape...)
	case (fn == pointwise.Mul || fn == pointwise.Div) && y.is(1):
		return x
	case fn == pointwise.Mul && x.is(1):
		return y
	case fn == pointwise.Pow && y.is(2):
		return b.Map(pointwise.Square, x)
	}
	order, args := b.untransposed(args)
	return b.Transpose(b.Add(Value{Op: Map, Fn: fn, Args: args, Shape: args[0].Shape}), order...)
}

func (v *Value) is(x float64) bool { return v.Op == Constant && v.Number == x }

// With applies fn to x and a number.
func (b *Builder) With(fn pointwise.Fn, x *Value, number float64) *Value {
	return b.Map(fn, x, b.Constant(number, x.Shape...))
}

// Onto applies fn to x and a value that is broadcast to its shape.
func (b *Builder) Onto(fn pointwise.Fn, x, small *Value) *Value {
	return b.Map(fn, x, b.Broadcast(small, x.Shape...))
}

// Cast returns x as it would be stored in type t.
func (b *Builder) Cast(x *Value, t mem.Type) *Value {
	switch {
	case x.Type == t:
		return x
	case x.Op.IsView() && x.Op != Slice:
		return b.Like(x, b.Cast(x.Args[0], t))
	case x.Op == Place && t.IsHalf() && x.Disjoint():
		narrow := *x
		narrow.Type = t
		return b.Add(narrow)
	}
	return b.Add(cast(x, t))
}

func cast(x *Value, t mem.Type) Value {
	return Value{Op: Map, Fn: pointwise.Identity, Args: []*Value{x}, Shape: x.Shape, Type: t}
}

// Copy returns x in memory of its own, as type t.
func (b *Builder) Copy(x *Value, t mem.Type) *Value { return b.Add(cast(x, t)) }

// Pin rounds x to t, whatever the policy says and whether or not the result is stored.
func (b *Builder) Pin(x *Value, t mem.Type) *Value {
	order, args := b.untransposed([]*Value{x})
	v := cast(args[0], t)
	v.Pinned = true
	return b.Transpose(b.Add(v), order...)
}

// Narrowest returns the half-precision copy of x that the forward pass has made, or else x.
func (b *Builder) Narrowest(x *Value) *Value {
	for _, t := range []mem.Type{mem.BF16, mem.F16} {
		narrow := cast(x, t)
		if found := b.find(&narrow); found != nil {
			return found
		}
	}
	return x
}

// Reduce folds the given axes of x with Add or Max, and leaves them with size 1.
func (b *Builder) Reduce(fn pointwise.Fn, x *Value, axes ...int) *Value {
	if x.Op == Transpose {
		return b.Transpose(b.Reduce(fn, x.Args[0], mem.Permute(x.Ints, axes)...), x.Ints...)
	}
	// Runs of neighbouring axes are folded one by one, the longest first.
	for {
		folded := b.foldLongestRun(fn, x, axes)
		if folded == x {
			return x
		}
		x = folded
	}
}

func (b *Builder) foldLongestRun(fn pointwise.Fn, x *Value, axes []int) *Value {
	first, end := longestRun(x.Shape, axes)
	outer, size, inner := mem.Count(x.Shape[:first]), mem.Count(x.Shape[first:end]), mem.Count(x.Shape[end:])
	if size == 1 {
		return x
	}
	folded := b.Add(Value{Op: Reduce, Fn: fn, Args: []*Value{b.Reshape(x, outer, size, inner)}, Shape: []int{outer, 1, inner}})
	return b.Reshape(folded, slices.Concat(x.Shape[:first], slices.Repeat([]int{1}, end-first), x.Shape[end:])...)
}

// means averages the same axes of two values. Both sums begin before either is used, so that one kernel makes them.
func (b *Builder) means(x, y *Value, axes []int) (ofX, ofY *Value) {
	count := x.Count()
	if x.Op != Transpose && y.Op != Transpose {
		x, y = b.foldLongestRun(pointwise.Add, x, axes), b.foldLongestRun(pointwise.Add, y, axes)
	}
	x, y = b.Reduce(pointwise.Add, x, axes...), b.Reduce(pointwise.Add, y, axes...)
	terms := float64(count / x.Count())
	return b.With(pointwise.Div, x, terms), b.With(pointwise.Div, y, terms)
}

// longestRun returns the neighbouring axes among some that have the most elements, or the last of several.
func longestRun(shape, axes []int) (first, end int) {
	start := 0
	for axis, size := range shape {
		switch {
		case size > 1 && !slices.Contains(axes, axis):
			start = axis + 1
		case mem.Count(shape[start:axis+1]) >= mem.Count(shape[first:end]):
			first, end = start, axis+1
		}
	}
	return first, end
}

// Mean averages the given axes of x, and leaves them with size 1.
func (b *Builder) Mean(x *Value, axes ...int) *Value {
	sum := b.Reduce(pointwise.Add, x, axes...)
	return b.With(pointwise.Div, sum, float64(x.Count()/sum.Count()))
}

// MatMul multiplies two matrices, or two batches of them, after rounding both to a format.
func (b *Builder) MatMul(x, y *Value, round mem.Type) *Value {
	shape := slices.Clone(x.Shape)
	shape[len(shape)-1] = y.Shape[len(shape)-1]
	return b.Add(Value{Op: MatMul, Args: []*Value{b.Operand(x, round), b.Operand(y, round)}, Shape: shape, Round: round})
}

// Operand casts x for a product. An input is left alone: packing rounds it on the way.
func (b *Builder) Operand(x *Value, round mem.Type) *Value {
	if !round.IsHalf() || x.Base().Op == Input {
		return x
	}
	return b.Cast(x, round)
}

// Gather picks along the middle axis of x, which has three.
func (b *Builder) Gather(x, indices *Value) *Value {
	return b.Add(Value{Op: Gather, Args: []*Value{x, indices}, Shape: []int{x.Shape[0], indices.Count(), x.Shape[2]}, Type: x.movedType()})
}

// Scatter sums the rows of x into the places that Gather takes them from.
func (b *Builder) Scatter(x, indices *Value, size int) *Value {
	return b.Add(Value{Op: Scatter, Args: []*Value{x, indices}, Shape: []int{x.Shape[0], size, x.Shape[2]}})
}
