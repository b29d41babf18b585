package train

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// weight is a parameter named w, on a new node of the given graph.
func weight(graph string, number float32) Param {
	return Param{Name: "w", Node: new(int), Graph: graph, Value: mem.Of(mem.F32, []float32{number}).Whole()}
}

// memoryOf steps s on p, as far as its memories go.
func memoryOf(t *testing.T, s *Solver, p Param) *memory {
	host, err := cpu.Backend()
	require.NoError(t, err)
	return s.claim(s.find(host, []Param{p})[0], p, 0)
}

func TestWhoseMomentsANewNodeTakesOver(t *testing.T) {
	first := weight("first", 1)
	sameTensor := weight("second", 0)
	sameTensor.Name, sameTensor.Value = "renamed", first.Value
	for name, c := range map[string]struct {
		next          Param
		closed, takes bool
	}{
		"the same tensor":                {next: sameTensor, takes: true},
		"a clone":                        {next: weight("second", 1), takes: true},
		"a twin in the same graph":       {next: weight("first", 1)},
		"a namesake in another model":    {next: weight("second", 2)},
		"a namesake of a closed machine": {next: weight("second", 2), closed: true, takes: true},
	} {
		s := new(Solver)
		own := memoryOf(t, s, first)
		if c.closed {
			s.Orphan([]Param{first})
		}
		require.Equal(t, c.takes, memoryOf(t, s, c.next) == own, name)
	}
}

func TestGraphsThatAreNeverClosedDoNotPileUp(t *testing.T) {
	s := new(Solver)
	for i := range 20 {
		memoryOf(t, s, weight(string(rune('a'+i)), float32(i)))
	}
	require.Len(t, s.memories, maxNamesakes)
}
