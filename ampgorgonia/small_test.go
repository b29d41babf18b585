package ampgorgonia_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// These benchmarks are of models so small that the work around a run is most of a step.

// besideStock runs a benchmark on stock gorgonia, and with both lines changed.
func besideStock(b *testing.B, benchmark func(b *testing.B, machine machineMaker, step solverStep)) {
	b.Run("stock", func(b *testing.B) {
		benchmark(b, func(g *G.ExprGraph, opts ...G.VMOpt) G.VM { return G.NewTapeMachine(g, opts...) }, G.Solver.Step)
	})
	b.Run("ours", func(b *testing.B) {
		benchmark(b, func(g *G.ExprGraph, opts ...G.VMOpt) G.VM { return ampgorgonia.NewTapeMachine(g, opts...) }, ampgorgonia.Step)
	})
}

type (
	machineMaker func(*G.ExprGraph, ...G.VMOpt) G.VM
	solverStep   func(G.Solver, []G.ValueGrad) error
)

func BenchmarkMovingSlices(b *testing.B) {
	const steps, symbols, width = 30, 64, 32
	besideStock(b, func(b *testing.B, machine machineMaker, step solverStep) {
		g := G.NewGraph()
		params := G.Nodes{input(g, wave(symbols*width, 0, 1), symbols, width), input(g, wave(width*width, 1, 0.2), width, width)}
		var rows G.Nodes
		for i := range steps + 1 {
			rows = append(rows, must(G.Slice(params[0], G.S(i))))
		}
		h := input(g, make([]float64, width), width)
		for _, row := range rows[:steps] {
			h = must(G.Tanh(must(G.Add(must(G.Mul(params[1], h)), row))))
		}
		_, err := G.Grad(must(G.Sum(must(G.Square(must(G.Sub(h, rows[steps])))))), params...)
		require.NoError(b, err)
		vm, solver := machine(g, G.BindDualValues(params...)), adam()
		b.ResetTimer()
		for turn := range b.N {
			for i, row := range rows {
				require.NoError(b, G.UnsafeLet(row, G.S((7*turn+i)%symbols)))
			}
			require.NoError(b, vm.RunAll())
			require.NoError(b, step(solver, G.NodesToValueGrads(params)))
			vm.Reset()
		}
	})
}

// newSmallLSTM builds 3 steps of 8 units on the given weights, or on new ones.
func newSmallLSTM(b *testing.B, weights []tensor.Tensor) *net {
	const units, steps = 8, 3
	n := &net{g: G.NewGraph()}
	param := func(shape ...int) *G.Node {
		i := len(n.params)
		if i == len(weights) {
			weights = append(weights, dense(tensor.Float32, wave(tensor.Shape(shape).TotalSize(), float64(i), 0.3), shape...))
		}
		n.params = append(n.params, named(n.g, fmt.Sprint("w", i), weights[i]))
		return n.params[i]
	}
	var gates [4]func(x, h *G.Node) *G.Node
	for i := range gates {
		wx, wh, bias := param(units, units), param(units, units), param(units)
		gates[i] = func(x, h *G.Node) *G.Node {
			return must(G.Add(must(G.Add(must(G.Mul(wx, x)), must(G.Mul(wh, h)))), bias))
		}
	}
	h, c := input(n.g, make([]float64, units), units), input(n.g, make([]float64, units), units)
	for i := range steps {
		x := input(n.g, wave(units, float64(i), 1), units)
		kept := must(G.HadamardProd(must(G.Sigmoid(gates[0](x, h))), c))
		c = must(G.Add(kept, must(G.HadamardProd(must(G.Sigmoid(gates[1](x, h))), must(G.Tanh(gates[2](x, h)))))))
		h = must(G.HadamardProd(must(G.Sigmoid(gates[3](x, h))), must(G.Tanh(c))))
	}
	_, err := G.Grad(must(G.Sum(must(G.Square(h)))), n.params...)
	require.NoError(b, err)
	return n
}

func BenchmarkSmallLSTM(b *testing.B) {
	for _, anew := range []string{"nothing", "machine", "graph"} {
		b.Run("new "+anew, func(b *testing.B) {
			besideStock(b, func(b *testing.B, machine machineMaker, step solverStep) {
				n, solver := newSmallLSTM(b, nil), adam()
				vm := machine(n.g, G.BindDualValues(n.params...))
				b.ResetTimer()
				for range b.N {
					if anew == "graph" {
						n = newSmallLSTM(b, n.weights())
					}
					if anew != "nothing" {
						require.NoError(b, vm.Close())
						vm = machine(n.g, G.BindDualValues(n.params...))
					}
					require.NoError(b, vm.RunAll())
					require.NoError(b, step(solver, G.NodesToValueGrads(n.params)))
					vm.Reset()
				}
			})
		})
	}
}

func BenchmarkANewMachineOnOneProduct(b *testing.B) {
	besideStock(b, func(b *testing.B, machine machineMaker, step solverStep) {
		g, _, w := regression()
		solver := adam()
		b.ResetTimer()
		for range b.N {
			vm := machine(g, G.BindDualValues(w))
			require.NoError(b, vm.RunAll())
			require.NoError(b, step(solver, G.NodesToValueGrads(G.Nodes{w})))
			require.NoError(b, vm.Close())
		}
	})
}
