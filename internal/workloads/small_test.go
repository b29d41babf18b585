package workloads

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// smallGraph builds a cost from the inputs that in makes. Those whose names start with w are trained.
type smallGraph func(in func(name string, shape ...int) *G.Node) *G.Node

func meanSquare(x *G.Node) *G.Node { return must(G.Mean(must(G.Square(x)))) }

var smallGraphs = []struct {
	name  string
	build smallGraph
}{
	{"one sum", func(in func(string, ...int) *G.Node) *G.Node { return must(G.Add(in("x"), in("y"))) }},
	{"one vector sum", func(in func(string, ...int) *G.Node) *G.Node { return must(G.Add(in("x", 4), in("y", 4))) }},
	{"one product", func(in func(string, ...int) *G.Node) *G.Node { return must(G.Mul(in("x", 2, 2), in("y", 2, 2))) }},
	{"one long sum", func(in func(string, ...int) *G.Node) *G.Node { return must(G.Add(in("x", 1<<16), in("y", 1<<16))) }},
	{"one long tanh", func(in func(string, ...int) *G.Node) *G.Node { return must(G.Tanh(in("x", 1<<14))) }},
	{"one matrix and vector", func(in func(string, ...int) *G.Node) *G.Node { return must(G.Mul(in("x", 500, 500), in("y", 500))) }},
	{"scalar fit", func(in func(string, ...int) *G.Node) *G.Node { return must(G.Square(must(G.Sub(in("w"), in("y"))))) }},
	{"regression", func(in func(string, ...int) *G.Node) *G.Node {
		return meanSquare(must(G.Sub(must(G.Mul(in("x", 64, 3), in("w", 3))), in("y", 64))))
	}},
	{"xor", func(in func(string, ...int) *G.Node) *G.Node {
		hidden := must(G.Sigmoid(must(G.Mul(in("x", 4, 2), in("w1", 2, 3)))))
		return meanSquare(must(G.Sub(must(G.Mul(hidden, in("w2", 3, 1))), in("y", 4, 1))))
	}},
	{"one row", func(in func(string, ...int) *G.Node) *G.Node {
		return meanSquare(must(G.Mul(must(G.Tanh(must(G.Mul(in("x", 1, 784), in("w1", 784, 100))))), in("w2", 100, 10))))
	}},
}

func (build smallGraph) model(dt tensor.Dtype) *Model {
	m := &Model{Graph: G.NewGraph()}
	cost := build(func(name string, shape ...int) *G.Node {
		var n *G.Node
		if len(shape) == 0 {
			n = G.NewScalar(m.Graph, dt, G.WithName(name), G.WithValue(map[tensor.Dtype]any{G.Float32: float32(len(m.Params)), G.Float64: float64(len(m.Params))}[dt]))
		} else {
			n = G.NewTensor(m.Graph, dt, len(shape), G.WithName(name), G.WithShape(shape...), G.WithInit(G.Gaussian(0, 0.1)))
		}
		if name[0] == 'w' {
			m.Params = append(m.Params, n)
		}
		return n
	})
	if m.Params != nil {
		m.minimise(cost)
	}
	return m
}

// BenchmarkSmallGraphs takes turns with stock gorgonia, and reports our time as a share of its.
func BenchmarkSmallGraphs(b *testing.B) {
	for _, graph := range smallGraphs {
		for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
			b.Run(fmt.Sprint(graph.name, "/", dt), func(b *testing.B) {
				var steps [3]func() error
				for i := range steps {
					m, solver := graph.build.model(dt), G.Solver(G.NewVanillaSolver(G.WithLearnRate(1e-6)))
					var vm G.VM = ampgorgonia.NewTapeMachine(m.Graph, G.BindDualValues(m.Params...))
					switch i {
					case 0:
						vm = G.NewTapeMachine(m.Graph, G.BindDualValues(m.Params...))
					case 2:
						solver = fusedSolver{solver}
					}
					steps[i] = func() error { return m.Step(vm, solver) }
					require.NoError(b, steps[i]())
				}
				var times [3]time.Duration
				const turn = 50
				for range b.N {
					for i, step := range steps {
						start := time.Now()
						for range turn {
							if err := step(); err != nil {
								b.Fatal(err)
							}
						}
						times[i] += time.Since(start)
					}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(times[0].Nanoseconds())/1e3/float64(turn*b.N), "stock-µs")
				b.ReportMetric(times[1].Seconds()/times[0].Seconds(), "one-line/stock")
				b.ReportMetric(times[2].Seconds()/times[0].Seconds(), "two-lines/stock")
			})
		}
	}
}

type fusedSolver struct{ solver G.Solver }

func (f fusedSolver) Step(model []G.ValueGrad) error { return ampgorgonia.Step(f.solver, model) }
