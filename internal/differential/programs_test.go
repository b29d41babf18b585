//go:build !oldgorgonia

package differential

import (
	"fmt"
	"io"
	"log"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// stages are ops that stock gorgonia gets right. Each keeps the shape 3×3.
var stages = []func(p *program, x *G.Node) *G.Node{
	func(p *program, x *G.Node) *G.Node { return G.Must(G.Mul(x, p.weight(3, 3))) },
	func(p *program, x *G.Node) *G.Node { return G.Must(G.Mul(p.weight(3, 3), x)) },
	func(p *program, x *G.Node) *G.Node { // two biases in a row would share a gradient, which stock applies to only one
		return G.Must(G.Sin(G.Must(G.BroadcastAdd(x, p.weight(1, 3), nil, []byte{0}))))
	},
	func(p *program, x *G.Node) *G.Node { return G.Must(G.HadamardProd(x, p.weight(3, 3))) },
	func(p *program, x *G.Node) *G.Node { return G.Must(G.Mul(x, p.weight())) },
	func(p *program, x *G.Node) *G.Node { return G.Must(G.Sub(G.Must(G.Mul(x, p.weight(3, 3))), x)) },
	func(_ *program, x *G.Node) *G.Node { return G.Must(G.Tanh(x)) },
	func(_ *program, x *G.Node) *G.Node { return G.Must(G.Sigmoid(x)) },
	func(_ *program, x *G.Node) *G.Node { return G.Must(G.Sin(x)) },
	func(_ *program, x *G.Node) *G.Node { return G.Must(G.Rectify(x)) },
}

// heads end a graph in a value of some rank.
var heads = []func(p *program, x *G.Node) *G.Node{
	func(p *program, x *G.Node) *G.Node { return G.Must(G.Mul(x, p.weight(3, 2))) },
	func(p *program, x *G.Node) *G.Node { return G.Must(G.Mul(x, p.weight(3))) },
	func(p *program, x *G.Node) *G.Node { return G.Must(G.Mul(G.Must(G.Sum(x, 0)), p.weight(3))) },
}

// program is a graph and its machines, and a log of all that it has read from them.
type program struct {
	g             *G.ExprGraph
	x, out, cost  *G.Node
	params, grads G.Nodes
	read          G.Value
	machines      []G.VM
	solver        G.Solver
	tensors       int
	// kept is results that the program holds on to.
	kept []G.Value
}

func (p *program) newValue(shape ...int) any {
	p.tensors++
	if len(shape) == 0 {
		return 0.5 + 0.1*float64(p.tensors)
	}
	data := make([]float64, tensor.Shape(shape).TotalSize())
	for i := range data {
		data[i] = math.Sin(float64(i*i + 7*p.tensors))
	}
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data))
}

func (p *program) weight(shape ...int) *G.Node {
	n := G.NodeFromAny(p.g, p.newValue(shape...), G.WithName(fmt.Sprint("w", len(p.params))))
	p.params = append(p.params, n)
	return n
}

func newProgram(chosen []int, head int) *program {
	p := &program{g: G.NewGraph(), solver: G.NewMomentum(G.WithLearnRate(0.01))}
	p.x = G.NodeFromAny(p.g, p.newValue(3, 3), G.WithName("x"))
	hidden := stages[0](p, p.x)
	for _, i := range chosen {
		hidden = stages[i](p, hidden)
	}
	p.out = heads[head](p, hidden)
	p.cost = G.Must(G.Square(p.out))
	if !p.cost.IsScalar() {
		p.cost = G.Must(G.Mean(p.cost))
	}
	G.Read(p.out, &p.read)
	p.grads = must(G.Grad(p.cost, append(G.Nodes{p.x}, p.params...)...))
	return p
}

var optionSets = []func(p *program) []G.VMOpt{
	func(*program) []G.VMOpt { return nil },
	func(*program) []G.VMOpt { return []G.VMOpt{G.BindDualValues()} },
	func(p *program) []G.VMOpt { return []G.VMOpt{G.BindDualValues(p.params...)} },
	func(p *program) []G.VMOpt { return []G.VMOpt{G.BindDualValues(p.params[0], p.out), G.WithNaNWatch()} },
	func(*program) []G.VMOpt {
		return []G.VMOpt{G.WithLogger(log.New(io.Discard, "", 0)), G.WithWatchlist()}
	},
}

func requireSame(t *rapid.T, want, got G.Value, what string) {
	require.IsType(t, want, got, what)
	require.IsType(t, want.Data(), got.Data(), what)
	require.Equal(t, []int(want.Shape()), []int(got.Shape()), what)
	if data, ok := want.Data().([]float64); ok {
		require.InDeltaSlice(t, data, got.Data(), 1e-9, what)
	} else {
		require.InDelta(t, want.Data(), got.Data(), 1e-9, what)
	}
}

// One program has only stock machines. The other has ours, and stock ones among them. Ours follows
// v0.9.18: v0.9.16 overwrites the results that a program has kept.
func TestRandomProgramsDoWhatStockDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		chosen := rapid.SliceOfN(rapid.IntRange(0, len(stages)-1), 0, 5).Draw(t, "stages")
		head := rapid.IntRange(0, len(heads)-1).Draw(t, "head")
		want, got := newProgram(chosen, head), newProgram(chosen, head)
		both := []*program{want, got}
		addMachine := func(t *rapid.T) {
			options := optionSets[rapid.IntRange(0, len(optionSets)-1).Draw(t, "options")]
			want.machines = append(want.machines, G.NewTapeMachine(want.g, options(want)...))
			opts := append(options(got), ampgorgonia.VMOpt(ampgorgonia.WithPrecision(tensor.Float64)))
			if len(got.machines) > 0 && rapid.Bool().Draw(t, "stock") {
				got.machines = append(got.machines, G.NewTapeMachine(got.g, opts...))
			} else {
				got.machines = append(got.machines, ampgorgonia.NewTapeMachine(got.g, opts...))
			}
		}
		run := func(t *rapid.T) {
			i, reset := rapid.IntRange(0, len(want.machines)-1).Draw(t, "machine"), rapid.IntRange(0, 4).Draw(t, "reset") > 0
			for _, p := range both {
				if reset {
					p.machines[i].Reset()
				}
				require.NoError(t, p.machines[i].RunAll())
				p.kept = append(p.kept, p.cost.Value())
			}
		}
		addMachine(t)
		run(t)
		t.Repeat(map[string]func(*rapid.T){
			"machine": addMachine, "run": run, "run again": run,
			"let": func(t *rapid.T) {
				for _, p := range both {
					require.NoError(t, G.Let(p.x, p.newValue(3, 3)))
				}
			},
			"step": func(t *rapid.T) {
				for _, p := range both {
					require.NoError(t, p.solver.Step(G.NodesToValueGrads(p.params)))
				}
			},
			"": func(t *rapid.T) {
				requireSame(t, want.read, got.read, "what was read")
				for i := range want.kept {
					requireSame(t, want.kept[i], got.kept[i], "a cost that was kept")
				}
				requireSame(t, must(want.x.Grad()), must(got.x.Grad()), "the gradient of x")
				for i, n := range want.params {
					requireSame(t, n.Value(), got.params[i].Value(), n.Name())
					requireSame(t, must(n.Grad()), must(got.params[i].Grad()), "the gradient of "+n.Name())
					requireSame(t, want.grads[i+1].Value(), got.grads[i+1].Value(), "the gradient node of "+n.Name())
				}
			},
		})
	})
}
