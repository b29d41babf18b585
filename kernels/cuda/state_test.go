//go:build linux

package cuda_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

// stateful is attention of several heads over a cache, and a running sum.
type stateful struct {
	g            *G.ExprGraph
	dtype        tensor.Dtype
	width        int
	onCPU, onGPU *casting.Model
}

const heads = 2

func (m *stateful) input(shape ...int) *G.Node {
	return G.NewTensor(m.g, m.dtype, len(shape), G.WithShape(shape...), G.WithName(fmt.Sprint("x", len(m.g.AllNodes()))), G.WithInit(G.RangedFrom(len(m.g.AllNodes()))))
}

func (m *stateful) tokens(count int) G.Value { return m.input(heads, count, m.width).Value() }

func newStateful(t *testing.T, dt, precision tensor.Dtype, width int) *stateful {
	m := &stateful{g: G.NewGraph(), dtype: dt, width: width}
	x, cache, sum := m.input(heads, 3, width), m.input(heads, 7, width), m.input(heads, width)
	all := must(G.Concat(1, cache, must(G.Sin(x))))
	attended := must(G.BatchedMatMul(must(G.SoftMax(must(G.BatchedMatMul(must(G.Cos(x)), all, false, true)))), all))
	next := must(G.Add(sum, must(G.Mean(attended, 1))))
	var err error
	m.onCPU, _, err = casting.ConvertModel(G.Nodes{x}, G.Nodes{attended, next},
		casting.WithPrecision(precision), casting.WithVarying(x, 1), casting.WithState(cache, all), casting.WithState(sum, next))
	require.NoError(t, err)
	m.onGPU, err = m.onCPU.On(cuda.GPU(0))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.onGPU.Close()) })
	return m
}

func (m *stateful) requireSameRun(t *testing.T, onCPU, onGPU *casting.State, count int, delta float64) {
	value := m.tokens(count)
	want, err := onCPU.Run(value)
	require.NoError(t, err)
	got, err := onGPU.Run(value)
	require.NoError(t, err)
	for i := range want {
		require.InDeltaSlice(t, want[i].Data(), got[i].Data(), delta)
	}
}

func TestStatesThatTakeTurnsGrowAsOnTheCPU(t *testing.T) {
	needGPU(t)
	for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Float64} {
		for precision, delta := range map[tensor.Dtype]float64{tensor.Float32: 1e-5, dtypes.Float16: 0.01} {
			m := newStateful(t, dt, precision, 5)
			first, second := [2]*casting.State{m.onCPU.NewState(), m.onGPU.NewState()}, [2]*casting.State{m.onCPU.NewState(), m.onGPU.NewState()}
			for _, count := range []int{63, 1, 1, 1} {
				m.requireSameRun(t, first[0], first[1], count, delta)
				m.requireSameRun(t, second[0], second[1], 1, delta)
			}
		}
	}
}

func TestATokenSendsNoStateToTheDevice(t *testing.T) {
	s := needStandIn(t)
	m := newStateful(t, tensor.Float32, dtypes.Float16, 64)
	onCPU, onGPU := m.onCPU.NewState(), m.onGPU.NewState()
	for _, count := range []int{70, 1, 1} {
		m.requireSameRun(t, onCPU, onGPU, count, 0.05)
	}
	work := s.during(func() { m.requireSameRun(t, onCPU, onGPU, 1, 0.05) })
	require.Equal(t, []int{1, 1}, []int{work["wait"], work["replay"]})
	require.Less(t, work["uploaded byte"], 2048) // the token, and a mask
}

func TestAStateSurvivesALackOfMemory(t *testing.T) {
	s := needStandIn(t)
	m := newStateful(t, tensor.Float32, tensor.Float32, 8)
	onCPU, onGPU := m.onCPU.NewState(), m.onGPU.NewState()
	for _, count := range []int{62, 1, 1} {
		m.requireSameRun(t, onCPU, onGPU, count, 1e-5)
	}
	s.Set(1, 9, 1)
	_, err := onGPU.Run(m.tokens(1)) // which outgrows the cache
	require.ErrorContains(t, err, "out of memory")
	s.Set(1, 9, 0)
	m.requireSameRun(t, onCPU, onGPU, 1, 1e-5)
}

func TestDroppedStatesAreFreedWhenDry(t *testing.T) {
	s := needStandIn(t)
	s.SetDry(true)
	m := newStateful(t, tensor.Float32, tensor.Float32, 4096)
	prompt := m.tokens(100) // a state takes 7 MB
	converse := func() {
		for range 40 {
			_, err := m.onGPU.NewState().Run(prompt)
			require.NoError(t, err)
		}
	}
	kept := m.onGPU.NewState()
	_, err := kept.Run(prompt)
	require.NoError(t, err)
	s.Set(1, 9, 20<<20)
	converse()
	s.Set(1, 9, 0)
	require.Less(t, s.during(converse)["byte in use"], 120<<20)
	_, err = kept.Run(m.tokens(1))
	require.NoError(t, err)
	runtime.KeepAlive(kept)
}

func TestAStateOfIntegersKeepsEveryDigit(t *testing.T) {
	needGPU(t)
	const large = 1<<24 + 1 // which fp32 cannot hold
	g := G.NewGraph()
	x := G.NodeFromAny(g, tensor.New(tensor.WithBacking([]int{large, -1})), G.WithName("x"))
	sum := G.NodeFromAny(g, tensor.New(tensor.WithBacking([]int{0, 0})), G.WithName("sum"))
	next := must(G.Add(sum, x))
	onCPU, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{next}, casting.WithState(sum, next))
	require.NoError(t, err)
	model, err := onCPU.On(cuda.GPU(0))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	state := model.NewState()
	for runs := 1; runs <= 3; runs++ {
		outputs, err := state.Run(x.Value())
		require.NoError(t, err)
		require.Equal(t, []int{runs * large, -runs}, outputs[0].Data())
	}
}
