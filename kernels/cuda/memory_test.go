//go:build linux

package cuda_test

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/internal/workloads"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

// memoryOfAStep returns what the stand-in has given a workload, and what Explain says.
func memoryOfAStep(t *testing.T, s *standIn, m *workloads.Model, opts ...ampgorgonia.Option) (taken int, told ampgorgonia.Memory) {
	s.SetDry(true)
	vm := wrapWorkload(t, m, append(opts, inBF16...)...)
	taken = s.during(func() { require.NoError(t, m.Step(vm, vm)) })["byte in use"]
	plan, err := vm.Explain()
	require.NoError(t, err)
	require.NoError(t, vm.Close())
	return taken, plan.Memory
}

func TestMemoryIsLinearInTheTokensWhenDry(t *testing.T) {
	s := needStandIn(t)
	var activations []int
	for _, times := range []int{1, 4} {
		taken, told := memoryOfAStep(t, s, workloads.BuildScaled("llama", times))
		activations = append(activations, taken-told.Weights-told.Gradients-told.Moments)
		t.Logf("%d times the tokens take %d MB, and %d without the parameters", times, taken/1e6, activations[len(activations)-1]/1e6)
	}
	require.LessOrEqual(t, float64(activations[1]), 4.5*float64(activations[0]))
}

func TestWindowsAreCopiedByBandsWhenDry(t *testing.T) {
	s := needStandIn(t)
	m := workloads.BuildScaled("resnet", 8)
	_, told := memoryOfAStep(t, s, m)
	plan, err := wrapWorkload(t, m, inBF16[1:]...).Explain()
	require.NoError(t, err)
	const oneLayersWindows = 256 * 32 * 32 * 576 * 2
	require.Less(t, told.Activations-plan.Memory.Activations, oneLayersWindows/2)
}

func TestExplainAndABudgetCountTheWorkspaceWhenDry(t *testing.T) {
	const smallPorts = 1 << 20
	s := needStandIn(t)
	for _, name := range []string{"resnet", "llama", "gpt"} {
		m := workloads.Build(name)
		taken, told := memoryOfAStep(t, s, m)
		parameters := told.Weights + told.Gradients + told.Moments
		inputs := 0
		for _, n := range m.Graph.Inputs() {
			if !m.Params.Contains(n) {
				inputs += n.Shape().TotalSize() * int(n.Dtype().Size())
			}
		}
		require.LessOrEqual(t, parameters+told.Activations, taken, name)
		require.LessOrEqual(t, taken, parameters+told.Activations+inputs+smallPorts, name)

		_, err := ampgorgonia.Wrap(m.Graph, adam(), append([]ampgorgonia.Option{ampgorgonia.WithMemoryBudget(1)}, inBF16...)...)
		require.Error(t, err)
		least, err := strconv.Atoi(regexp.MustCompile(`least that can is (\d+)`).FindStringSubmatch(err.Error())[1])
		require.NoError(t, err)
		require.Less(t, least, told.Activations)
		taken, _ = memoryOfAStep(t, s, m, ampgorgonia.WithMemoryBudget(least))
		require.LessOrEqual(t, taken, parameters+least+inputs+smallPorts, name)
	}
}

func TestCount(t *testing.T) {
	s := needStandIn(t)
	s.Set(3, 9, 0)
	count, err := cuda.Count()
	require.NoError(t, err)
	require.Equal(t, 3, count)
	s.Set(0, 9, 0)
	_, err = cuda.Count()
	require.ErrorContains(t, err, "finds no GPU")
}
