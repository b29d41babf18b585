package fuse

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/ampgorgonia/amp/internal/compile/lower"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// listing prints the instructions of each step. A slot is named by its value.
type listing struct{ *Schedule }

func (listing) Slot(v *ir.Value) int { return v.ID }

func (listing) Flag(v *ir.Value) (kernel.Operand, bool) { return kernel.Operand{Slot: -1}, v.Checked }

func (l listing) String() (text string) {
	names := [...]string{"load", "constant", "uniform", "result", "", "round", "fold-rows", "spread", "store", "fold-columns", "check", "add-to"}
	for _, group := range l.Groups {
		step := l.Emit(group, l).(*kernel.Fused)
		text += fmt.Sprintf("%d×%d:", step.Rows, step.Cols)
		for _, in := range step.Code {
			text += " " + cmp.Or(names[in.Op], in.Fn.String()) + strings.TrimSuffix(fmt.Sprint(in.Args()), "[]")
			if in.At.Layout.Shape != nil {
				text += fmt.Sprint("%", in.At.Slot)
			}
		}
		text += "\n"
	}
	return text
}

func planned(g *ir.Graph, fusion bool) listing {
	return listing{Plan(lower.Address(lower.Unwrap(g), nil), fusion)}
}

func TestALayerIsOneStep(t *testing.T) {
	b := irtest.New()
	product := b.MatMul(b.Port(4, 2), b.Port(2, 3), mem.F32)
	g := b.Giving(b.Map(pw.Relu, b.Onto(pw.Add, product, b.Port(1, 3))))
	irtest.Require(t, planned(g, true), `
		4×3: result load%3 add[0 1] relu[2] store[3]%7`)
	irtest.Require(t, planned(g, false), `
		4×3: result store[0]%2
		4×3: load%2 load%3 add[0 1] store[2]%5
		4×3: load%5 relu[0] store[1]%6
		4×3: load%6 store[0]%7`)
}

func TestASoftmaxIsOneStep(t *testing.T) {
	b := irtest.New()
	irtest.Require(t, planned(b.Giving(b.Softmax(b.Port(4, 3), 1)), true), `
		4×3: load%0 fold-rows[0] load%0 spread[1] sub[2 3] exp[4] fold-rows[5] spread[6] div[5 7] store[8]%10`)
}

func TestATransposedReaderNeedsMemory(t *testing.T) {
	b := irtest.New()
	x := b.Map(pw.Exp, b.Port(3, 3))
	irtest.Require(t, planned(b.Giving(b.Add(ir.Value{Op: ir.Map, Fn: pw.Add, Args: []*ir.Value{x, b.SwapLast(x)}, Shape: x.Shape})), true), `
		3×3: load%0 exp[0] store[1]%1
		3×3: load%1 load%1 add[0 1] store[2]%4`)
}

func TestAllReadersSeeTheRoundedValue(t *testing.T) {
	b := irtest.New()
	x := b.Port(2, 2)
	stored := b.Add(ir.Value{Op: ir.Map, Fn: pw.Tanh, Args: []*ir.Value{x}, Shape: x.Shape, Type: mem.BF16})
	irtest.Require(t, planned(b.Giving(b.Map(pw.Neg, stored), b.MatMul(stored, x, mem.BF16), b.Map(pw.Abs, b.Pin(x, mem.F16))), true), `
		2×2: load%0 tanh[0] store[1]%1 load%1 neg[3] store[4]%3
		2×2: result store[0]%6
		2×2: load%0 round[0] abs[1] store[2]%10`)
}

func TestOutputsThatAddUp(t *testing.T) {
	b := irtest.New()
	x := b.Map(pw.Neg, b.Port(4))
	irtest.Require(t, planned(b.Graph([]ir.Output{
		{Value: x, Port: 1, Type: mem.F16, Accumulate: true, Checked: true}, {Value: x, Port: 2, Type: mem.F64, Accumulate: true},
	}), true), `
		1×4: load%0 neg[0] load%2 add[2 1] store[3]%2 round[3] check[5] add-to[1]%4`)
}

func TestAnInputIsOverwrittenInTheStepOfItsReaders(t *testing.T) {
	b := irtest.New()
	x := b.Port(4)
	g := b.Graph([]ir.Output{{Value: b.Constant(0, 4), Port: 0}, {Value: b.Map(pw.Neg, x), Port: 1}})
	irtest.Require(t, planned(g, true), `
		1×4: load%0 neg[0] constant store[2]%3 store[1]%5`)
	irtest.Require(t, planned(g, false), `
		1×4: load%0 neg[0] store[1]%2
		1×4: constant store[0]%3
		1×4: load%2 store[0]%5`)
}
