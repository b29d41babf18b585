package ampgorgonia_test

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// newTower is many residual layers, each with a batch norm and dropout.
func newTower(t *testing.T, dt tensor.Dtype) *net {
	const rows, channels, side = 4, 6, 5
	n := &net{g: G.NewGraph()}
	param := func(shape ...int) *G.Node {
		i := len(n.params)
		n.params = append(n.params, named(n.g, fmt.Sprint("w", i), dense(dt, wave(tensor.Shape(shape).TotalSize(), float64(i), 0.3), shape...)))
		return n.params[i]
	}
	n.x = named(n.g, "x", dense(dt, wave(rows*channels*side*side, 0, 1), rows, channels, side, side))
	h := n.x
	for range 12 {
		mixed := must(G.Conv2d(h, param(channels, channels, 3, 3), []int{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
		normed, _, _, _, err := G.BatchNorm(mixed, param(rows, channels, side, side), param(rows, channels, side, side), 0.1, 1e-5)
		require.NoError(t, err)
		h = must(G.Add(h, must(G.Dropout(must(G.Tanh(normed)), 0.25))))
	}
	n.cost = must(G.Mean(must(G.Square(h))))
	differentiate(t, n.cost, n.params...)
	return n
}

func leastBudget(t *testing.T, g *G.ExprGraph, opts ...ampgorgonia.Option) int {
	_, err := ampgorgonia.Wrap(g, adam(), append(opts, ampgorgonia.WithMemoryBudget(0))...)
	require.ErrorContains(t, err, "the least that can is")
	least, err := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(err.Error()))
	require.NoError(t, err)
	return least
}

func planned(t *testing.T, vm *ampgorgonia.Machine) int {
	plan, err := vm.Explain()
	require.NoError(t, err)
	return plan.Memory.Activations
}

func checkpointBytes(t *testing.T, vm *ampgorgonia.Machine) []byte {
	path := temporary(t)
	require.NoError(t, vm.SaveCheckpoint(path))
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func TestABudgetChangesNoBitOfTraining(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Float64} {
			trained := func(budget int) (state []byte, used int) {
				n := newTower(t, dt)
				vm := wrap(t, n.g, adam(), precision, ampgorgonia.WithMemoryBudget(budget))
				n.train(t, vm, vm, 6)
				good := n.x.Value()
				require.NoError(t, vm.Let(n.x, dense(dt, wave(600, 0, math.NaN()), n.x.Shape()...)))
				n.train(t, vm, vm, 1)
				require.True(t, vm.Stats().LastSkipped)
				require.NoError(t, vm.Let(n.x, good))
				run(t, vm)
				run(t, vm)
				return checkpointBytes(t, vm), planned(t, vm)
			}
			want, whole := trained(math.MaxInt)
			least := leastBudget(t, newTower(t, dt).g, precision)
			require.Less(t, least, whole*2/3)
			for _, budget := range []int{least, (least + whole) / 2, whole - 1} {
				got, used := trained(budget)
				require.LessOrEqual(t, used, budget)
				require.True(t, bytes.Equal(want, got), "a budget of %d in %v", budget, dt)
			}
		}
	})
}

func TestTheLeastBudgetIsTheLeast(t *testing.T) {
	n := newTower(t, tensor.Float32)
	least := leastBudget(t, n.g)
	require.Equal(t, least, planned(t, wrap(t, n.g, adam(), ampgorgonia.WithMemoryBudget(least))))
	for _, budget := range []int{least - 1, -1} {
		_, err := ampgorgonia.Wrap(n.g, adam(), ampgorgonia.WithMemoryBudget(budget))
		require.ErrorContains(t, err, fmt.Sprintf("the least that can is %d bytes", least))
	}
	tape := ampgorgonia.NewTapeMachine(n.g, ampgorgonia.VMOpt(ampgorgonia.WithMemoryBudget(1)))
	require.ErrorContains(t, tape.RunAll(), "the least that can is")
}

func TestANaNIsTracedUnderABudget(t *testing.T) {
	n := newTower(t, tensor.Float32)
	vm := wrap(t, n.g, adam(), ampgorgonia.WithMaxSkips(1), ampgorgonia.WithMemoryBudget(leastBudget(t, n.g)))
	n.params[9].Value().Data().([]float32)[0] = float32(math.NaN())
	run(t, vm)
	var cause *ampgorgonia.NonFiniteError
	require.ErrorAs(t, vm.Step(G.NodesToValueGrads(n.params)), &cause)
	require.Equal(t, n.params[9], cause.Node)
}
