package ampgorgonia_test

import (
	"fmt"
	"io"
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/scaler"
)

var (
	must       = G.Must
	precisions = []tensor.Dtype{tensor.Float32, dtypes.BFloat16, dtypes.Float16}
	fp32, fp16 = ampgorgonia.WithPrecision(tensor.Float32), ampgorgonia.WithPrecision(dtypes.Float16)
	bf16       = ampgorgonia.WithPrecision(dtypes.BFloat16)
	unscaled   = ampgorgonia.WithScaler(scaler.None())
)

func eachPrecision(t *testing.T, test func(t *testing.T, precision ampgorgonia.Option)) {
	for _, dt := range precisions {
		t.Run(dt.Name(), func(t *testing.T) { test(t, ampgorgonia.WithPrecision(dt)) })
	}
}

func dense(dt tensor.Dtype, data []float64, shape ...int) *tensor.Dense {
	converted, err := dtypes.Convert(tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)), dt)
	if err != nil {
		panic(err)
	}
	return converted
}

func named(g *G.ExprGraph, name string, value tensor.Tensor) *G.Node {
	return G.NodeFromAny(g, value, G.WithName(name))
}

// input adds a float32 tensor to g.
func input(g *G.ExprGraph, data []float64, shape ...int) *G.Node {
	return named(g, fmt.Sprint("x", len(g.AllNodes())), dense(tensor.Float32, data, shape...))
}

func constant(x float32) *G.Node { return G.NewConstant(x) }

// wave returns numbers that tools/record_torch.py makes too.
func wave(n int, phase, amplitude float64) []float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = math.Sin(float64(i*i)*0.37+phase) * amplitude
	}
	return values
}

func numbers(v G.Value) []float64 {
	switch v := v.(type) {
	case *G.F32:
		return []float64{float64(*v)}
	case *G.F64:
		return []float64{float64(*v)}
	}
	wide, err := dtypes.Convert(v.(tensor.Tensor), tensor.Float64)
	if err != nil {
		panic(err)
	}
	return wide.Float64s()
}

func values(nodes ...*G.Node) (all []float64) {
	for _, n := range nodes {
		all = append(all, numbers(n.Value())...)
	}
	return all
}

func gradient(t *testing.T, n *G.Node) []float64 {
	grad, err := n.Grad()
	require.NoError(t, err)
	return numbers(grad)
}

func differentiate(t *testing.T, cost *G.Node, params ...*G.Node) G.Nodes {
	grads, err := G.Grad(cost, params...)
	require.NoError(t, err)
	return grads
}

// wrap asks for bf16, unless the options say otherwise. By default the small graphs of most tests would have no half value.
func wrap(t *testing.T, g *G.ExprGraph, solver G.Solver, opts ...ampgorgonia.Option) *ampgorgonia.Machine {
	return byDefault(t, g, solver, append([]ampgorgonia.Option{bf16}, opts...)...)
}

func byDefault(t *testing.T, g *G.ExprGraph, solver G.Solver, opts ...ampgorgonia.Option) *ampgorgonia.Machine {
	vm, err := ampgorgonia.Wrap(g, solver, opts...)
	require.NoError(t, err)
	return vm
}

func run(t *testing.T, vm G.VM) {
	t.Helper()
	vm.Reset()
	require.NoError(t, vm.RunAll())
}

// evaluate runs the graph of n once, and returns the value of n.
func evaluate(t *testing.T, n *G.Node, opts ...ampgorgonia.Option) []float64 {
	run(t, wrap(t, n.Graph(), nil, append(opts, ampgorgonia.WithPublished(n))...))
	return values(n)
}

// net is a small classifier, and its batch.
type net struct {
	g                       *G.ExprGraph
	x, hidden, logits, cost *G.Node
	params                  G.Nodes
}

func newNet(t *testing.T, dt tensor.Dtype) *net {
	return newNetOn(t, dt, []tensor.Tensor{dense(dt, wave(480, 1, 0.25), 20, 24), dense(dt, wave(24, 2, 0.25), 1, 24), dense(dt, wave(120, 3, 0.25), 24, 5)})
}

func newNetOn(t *testing.T, dt tensor.Dtype, weights []tensor.Tensor) *net {
	n := &net{g: G.NewGraph()}
	labels := make([]float64, 32*5)
	for row := range 32 {
		labels[row*5+row%5] = 1
	}
	for i, name := range []string{"w1", "b1", "w2"} {
		n.params = append(n.params, named(n.g, name, weights[i]))
	}
	n.x = named(n.g, "x", dense(dt, wave(640, 0, 1), 32, 20))
	n.hidden = must(G.Rectify(must(G.BroadcastAdd(must(G.Mul(n.x, n.params[0])), n.params[1], nil, []byte{0}))))
	n.logits = must(G.Mul(n.hidden, n.params[2]))
	picked := must(G.HadamardProd(must(G.Log(must(G.SoftMax(n.logits)))), named(n.g, "y", dense(dt, labels, 32, 5))))
	n.cost = must(G.Neg(must(G.Mean(must(G.Sum(picked, 1))))))
	differentiate(t, n.cost, n.params...)
	return n
}

func (n *net) weights() (all []tensor.Tensor) {
	for _, p := range n.params {
		all = append(all, p.Value().(tensor.Tensor))
	}
	return all
}

// train takes steps, and returns the cost before each.
func (n *net) train(t *testing.T, vm G.VM, solver G.Solver, steps int) (costs []float64) {
	t.Helper()
	for range steps {
		run(t, vm)
		costs = append(costs, values(n.cost)...)
		require.NoError(t, solver.Step(G.NodesToValueGrads(n.params)))
	}
	return costs
}

func adam() *G.AdamSolver { return G.NewAdamSolver(G.WithLearnRate(0.01)) }

// warnings collects what is logged during a test.
func warnings(t *testing.T) *strings.Builder {
	text, before := new(strings.Builder), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(text, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return text
}

func temporary(t *testing.T) string { return filepath.Join(t.TempDir(), "file") }

func (n *net) step(t *testing.T, solver G.Solver) {
	t.Helper()
	require.NoError(t, solver.Step(G.NodesToValueGrads(n.params)))
}

// stepper is a G.Solver for the helpers above.
type stepper func([]G.ValueGrad) error

func (s stepper) Step(model []G.ValueGrad) error { return s(model) }

// fused steps a solver as the README's second line does.
func fused(solver G.Solver) G.Solver {
	return stepper(func(model []G.ValueGrad) error { return ampgorgonia.Step(solver, model) })
}

// given gives a machine a solver, and steps that.
func given(vm *ampgorgonia.Machine, solver G.Solver) G.Solver { return stepper(vm.Solver(solver).Step) }

func quiet() *slog.Logger { return slog.New(slog.NewTextHandler(io.Discard, nil)) }
