package ampgorgonia_test

import (
	"log"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
)

func TestBadInputsAreNamed(t *testing.T) {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float32, G.WithShape(2, 3), G.WithName("pixels"))
	y := must(G.Tanh(x))
	vm := wrap(t, g, nil)
	require.ErrorContains(t, vm.RunAll(), `input "pixels": it has no value`)

	value := dense(tensor.Float32, wave(6, 0, 1), 2, 3)
	require.NoError(t, vm.Let(x, value))
	run(t, vm)
	require.NoError(t, value.Reshape(3, 2))
	vm.Reset()
	require.ErrorContains(t, vm.RunAll(), `input "pixels": its shape is (2, 3), but its value's is (3, 2)`)
	require.Nil(t, y.Value(), "a failed run must leave nothing stale")

	require.NoError(t, G.Let(x, 3))
	require.ErrorContains(t, vm.RunAll(), `input "pixels": its dtype is float32, but its value's is int`)
	require.ErrorContains(t, vm.Let(x, nil), "is nil")
	require.ErrorContains(t, vm.Let(input(G.NewGraph(), []float64{1, 2}, 2), value), "another graph")
}

func TestCallsOutOfTurn(t *testing.T) {
	n := newNet(t, tensor.Float32)
	model := G.NodesToValueGrads(n.params)
	vm := wrap(t, n.g, adam())
	require.ErrorContains(t, vm.Step(model), "call RunAll before Step")
	run(t, vm)
	require.ErrorContains(t, vm.Step([]G.ValueGrad{n.x}), `parameter "x": it has no gradient`)
	require.ErrorContains(t, vm.Freeze(n.hidden), "no input")
	require.NoError(t, vm.Freeze(n.params[0]))
	require.ErrorContains(t, vm.Step(model), `parameter "w1" is frozen`)

	require.NoError(t, vm.Close())
	require.NoError(t, vm.Close())
	_, explainErr := vm.Explain()
	_, auditErr := vm.Audit()
	_, shareErr := vm.Share(n.g, n.params)
	for _, err := range []error{
		vm.RunAll(), vm.Step(model), vm.Freeze(n.x), vm.Let(n.x, n.x.Value()), vm.Set(n.x, n.x), vm.Solver(adam()).Step(model), vm.Download(), vm.Upload(),
		vm.SaveCheckpoint(temporary(t)), vm.LoadCheckpoint(temporary(t)), vm.SetMetadata(nil), explainErr, auditErr, shareErr,
	} {
		require.EqualError(t, err, "ampgorgonia: the machine is closed")
		require.ErrorIs(t, err, ampgorgonia.ErrClosed)
	}

	vm = wrap(t, n.g, nil)
	run(t, vm)
	require.ErrorContains(t, vm.Step(model), "no solver")
}

func TestSenselessOptions(t *testing.T) {
	n, stranger := newNet(t, tensor.Float32), input(G.NewGraph(), []float64{1, 2}, 2)
	for want, opt := range map[string]ampgorgonia.Option{
		"the precision int":   ampgorgonia.WithPrecision(tensor.Int),
		"the precision <nil>": ampgorgonia.WithPrecision(tensor.Dtype{}),
		"an option is nil":    nil,
		"at least 1":          ampgorgonia.WithMaxSkips(0),
		"limit of threads":    ampgorgonia.WithThreads(0),
		"the scaler is nil":   ampgorgonia.WithScaler(nil),
		"another graph":       ampgorgonia.WithPublished(stranger),
		"a node is nil":       ampgorgonia.WithPublished(nil),
		`op kind "matmult"`:   ampgorgonia.WithPolicy(casting.Policy{Ops: map[string]casting.Class{"matmult": casting.FP32}}),
		"unknown class 9":     ampgorgonia.WithPolicy(casting.Policy{Nodes: map[*G.Node]casting.Class{n.cost: 9}}),
		"a VM option is nil":  ampgorgonia.WithVMOptions(nil),
	} {
		_, err := ampgorgonia.Wrap(n.g, adam(), opt)
		require.ErrorContains(t, err, want)
	}
	for _, g := range []*G.ExprGraph{nil, G.NewGraph()} {
		_, err := ampgorgonia.Wrap(g, nil)
		require.ErrorContains(t, err, "nil or has no nodes")
	}
	vm := wrap(t, n.g, G.NewAdamSolver(G.WithBeta1(1)))
	run(t, vm)
	require.ErrorContains(t, vm.Step(G.NodesToValueGrads(n.params)), "beta1 is 1")
}

type otherEngine struct{ tensor.StdEng }

func TestVMOptionsAreHonouredOrRefusedByName(t *testing.T) {
	n := newNet(t, tensor.Float32)
	for _, c := range []struct {
		name string
		opt  G.VMOpt
	}{
		{"WithLogger", G.WithLogger(log.Default())}, {"WithWatchlist", G.WithWatchlist()}, {"WithWatchlist", G.WithWatchlist(n.cost)},
		{"WithEngine", G.WithEngine(otherEngine{})}, {"ExecuteFwdOnly", G.ExecuteFwdOnly()}, {"ExecuteBwdOnly", G.ExecuteBwdOnly()},
		{"LogFwd", G.LogFwd()}, {"LogBwd", G.LogBwd()}, {"LogBothDir", G.LogBothDir()},
	} {
		_, err := ampgorgonia.Wrap(n.g, nil, ampgorgonia.WithVMOptions(c.opt))
		require.ErrorContains(t, err, "the VM option "+c.name+":")
	}

	harmless := []G.VMOpt{G.BindDualValues(), G.WithValueFmt("%v"), G.WithManualGradient(), G.UseCudaFor(), G.WithEngine(tensor.StdEng{})}
	run(t, wrap(t, n.g, nil, ampgorgonia.WithVMOptions(harmless...)))
	require.Nil(t, n.hidden.Value())
	run(t, wrap(t, n.g, nil, ampgorgonia.WithVMOptions(G.TraceExec())))
	require.Len(t, values(n.hidden), 32*24)
	run(t, wrap(t, n.g, nil, ampgorgonia.WithVMOptions(G.BindDualValues(n.logits))))
	require.Len(t, gradient(t, n.logits), 32*5)

	g := G.NewGraph()
	inverse := must(G.Inverse(input(g, []float64{1, 0}, 2)))
	must(G.Tanh(inverse))
	run(t, wrap(t, g, nil, ampgorgonia.WithVMOptions(G.WithNaNWatch())))
	var fault *ampgorgonia.NonFiniteError
	require.ErrorAs(t, wrap(t, g, nil, ampgorgonia.WithVMOptions(G.WithInfWatch())).RunAll(), &fault)
	require.Same(t, inverse, fault.Node)
}

func TestAMalformedGraphIsSaidToBe(t *testing.T) {
	g := G.NewGraph()
	x := input(g, []float64{1, 2}, 2)
	G.NewUniqueNode(G.In(g), G.WithType(x.Type()), G.WithShape(2), G.WithOp(must(G.Add(x, x)).Op()), G.WithChildren(G.Nodes{x}))
	_, err := ampgorgonia.Wrap(g, nil)
	require.ErrorContains(t, err, "the graph is malformed")
}
