package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

func hostOf(t *testing.T) kernel.Backend {
	host, err := cpu.Backend()
	require.NoError(t, err)
	return host
}

func residenceOf(t *testing.T) *Residence { return NewResidence(hostOf(t), hostOf(t)) }

func viewOf(numbers ...float32) mem.View { return mem.Of(mem.F32, numbers).Whole() }

// numbersOf returns the memory of an fp32 tensor, for reading or writing.
func numbersOf(t *Tensor) []float32 { return mem.As[float32](t.Home().Buffer) }

// graph stands for a user's, with an open machine.
type graph struct {
	Member
	shelf Shelf
}

func newGraph() *graph {
	g := new(graph)
	g.Owner = NewOwner(&g.shelf)
	g.Owner.Open()
	return g
}

// add gives g a parameter, with a gradient of zero.
func (g *graph) add(name string, home mem.View) *Param {
	weight := &Tensor{Name: name, Shape: []int{home.Len}, Type: home.Type}
	weight.Bind(home)
	p := NewParam(Key{g.Owner, int64(len(g.Params))}, weight)
	p.Gradient.Bind(mem.Alloc(home.Type, home.Len).Whole())
	g.Params = append(g.Params, p)
	return p
}

// graphWith has one weight, named w.
func graphWith(number float32) *graph {
	g := newGraph()
	g.add("w", viewOf(number))
	return g
}

func statisticsOf(mean, variance float64) Statistics {
	return Statistics{mem.Of(mem.F64, []float64{mean}), mem.Of(mem.F64, []float64{variance})}
}

func (s Statistics) numbers() [2]float64 {
	return [2]float64{mem.As[float64](s[Mean])[0], mem.As[float64](s[Variance])[0]}
}

// model is a scaled training of one weight and one batch norm.
type model struct {
	*Training
	graph *graph
	w     *Param
	norm  *Norm
}

func newModel() *model {
	m := &model{Training: NewTraining(false, 1), graph: graphWith(1), norm: NewNorm("bn", statisticsOf(2, 4))}
	m.w = m.graph.Params[0]
	m.graph.Norms = []*Norm{m.norm}
	m.Scaling.Default = true
	m.Join(&m.graph.Member)
	return m
}

// run does what the engine does, and moves the statistics halfway to (10, 20).
func (m *model) run(stepped bool) {
	m.BeginRun(stepped)
	m.WindowRuns++
	m.CountRun()
	m.ChangeStatistics(m.norm, func() { m.norm.Statistics().Blend(statisticsOf(10, 20), 0.5) })
	if !stepped {
		m.CountAsStep(false)
	}
}

func (m *model) statistics() [2]float64 { return m.norm.Statistics().numbers() }
