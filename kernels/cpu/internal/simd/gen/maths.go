package main

import (
	"log"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"

	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/formula"
)

// vectors is what the formulas need of an instruction set. Each method returns a new register.
type vectors interface {
	add(x, y Op) Op
	sub(x, y Op) Op
	mul(x, y Op) Op
	div(x, y Op) Op
	and(x, y Op) Op
	or(x, y Op) Op
	xor(x, y Op) Op
	addInt(x, y Op) Op
	subInt(x, y Op) Op
	sqrt(x Op) Op
	toInt(x Op) Op
	toFloat(x Op) Op
	left(x Op, n uint8) Op
	right(x Op, n uint8) Op
	rightSigned(x Op, n uint8) Op
	round(x Op, n uint8) Op
	andNot(mask, x Op) Op
	atMost(high, x Op) Op
	atLeast(low, x Op) Op
	fma(x, y, z Op) Op
	compare(x Op, predicate uint8, y Op) Op
	choose(mask, yes, no Op) Op
}

// adapter gives an instruction set the methods of formula.Vectors.
type adapter struct {
	vectors
	scales bool
}

func (a adapter) Bits(x uint32) Op { return bits(x) }
func (a adapter) Scales() bool     { return a.scales }

func (a adapter) Apply(op formula.Op, args ...Op) Op {
	switch op {
	case formula.FMA:
		return a.fma(args[0], args[1], args[2])
	case formula.Nearest, formula.Floor, formula.Ceil:
		return a.round(args[0], map[formula.Op]uint8{formula.Nearest: nearest, formula.Floor: down, formula.Ceil: up}[op])
	case formula.Scale:
		return a.vectors.(*isa).op2(VSCALEFPS, args[0], args[1])
	case formula.MulInt: // which only x86 has a routine with
		return a.vectors.(*isa).op2(VPMULLD, args[0], args[1])
	case formula.Sqrt, formula.ToInt, formula.ToFloat:
		return map[formula.Op]func(x Op) Op{formula.Sqrt: a.sqrt, formula.ToInt: a.toInt, formula.ToFloat: a.toFloat}[op](args[0])
	}
	return map[formula.Op]func(x, y Op) Op{
		formula.Add: a.add, formula.Sub: a.sub, formula.Mul: a.mul, formula.Div: a.div, formula.AtMost: a.atMost, formula.AtLeast: a.atLeast,
		formula.And: a.and, formula.AndNot: a.andNot, formula.Or: a.or, formula.Xor: a.xor, formula.AddInt: a.addInt, formula.SubInt: a.subInt,
	}[op](args[0], args[1])
}

func (a adapter) Shift(op formula.Op, x Op, n uint8) Op {
	return map[formula.Op]func(Op, uint8) Op{formula.Left: a.left, formula.Right: a.right, formula.RightSigned: a.rightSigned}[op](x, n)
}

var predicates = [...]uint8{
	formula.Equal: equal, formula.NotEqual: notEqual, formula.Less: less,
	formula.LessEqual: lessEqual, formula.Greater: greater, formula.GreaterEqual: greaterEqual,
}

func (a adapter) Choose(c formula.Condition[Op], yes, no Op) Op {
	return a.choose(a.compare(c.X, predicates[c.Relation], c.Y), yes, no)
}

// maths is the formulas, for one instruction set.
type maths struct{ formula.Maths[Op] }

func newMaths(v vectors, scales bool) maths {
	return maths{formula.Maths[Op]{Vectors: adapter{v, scales}}}
}

func (v maths) of(fn pointwise.Fn, x, y Op) Op {
	result, ok := v.Of(fn, x, y)
	if !ok {
		log.Fatalf("package formula lacks %v", fn)
	}
	return result
}

func (v maths) abs(x Op) Op    { return v.of(pointwise.Abs, x, nil) }
func (v maths) max(x, y Op) Op { return v.of(pointwise.Max, x, y) }

// namedFn is a function with the name of its constant.
type namedFn struct {
	pointwise.Fn
	name string
}

func functions(arity int) (all []namedFn) {
	for fn := pointwise.Identity + 1; fn < pointwise.Count; fn++ {
		name := strings.NewReplacer("rsqrt", "inverseSqrt", "'", "Grad").Replace(fn.String())
		if fn.Arity() == arity {
			all = append(all, namedFn{fn, strings.ToUpper(name[:1]) + name[1:]})
		}
	}
	return all
}
