package mpi_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/optim"
)

// The model has 67 million parameters, whose state is 1,074 MB in all. Stage 1 would leave 470 MB of that on each rank, and
// stage 3 leaves 268 MB. The cap also counts garbage, the stacks of threads, and what is mapped but never touched.
const side, layers, memoryCap = 1024, 64, 560e6

func TestFourRanksTrainAModelThatOneCouldNotHold(t *testing.T) {
	if launched == nil {
		needLauncher(t)
	}
	for stage, fits := range map[int]bool{1: false, 3: true} {
		t.Run(fmt.Sprint("stage", stage), func(t *testing.T) {
			if launched != nil {
				launched.Group().BucketSize = 2 << 20
				capMemory(t)
				trainLargeModel(rank{t, launched}, stage)
				return
			}
			output, err := launch(t, 4, t.TempDir())
			require.Equal(t, fits, err == nil, output)
			require.Equal(t, !fits, strings.Contains(output, "memory"), output)
		})
	}
}

// capMemory makes the system refuse this process more than the cap, beside what MPI has taken.
func capMemory(t *testing.T) {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	_, data, _ := strings.Cut(string(status), "VmData:")
	var kilobytes uint64
	_, err = fmt.Sscan(data, &kilobytes)
	require.NoError(t, err)
	limit := kilobytes<<10 + memoryCap
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: limit, Max: limit}))
	debug.SetMemoryLimit(memoryCap * 0.6)
}

func trainLargeModel(r rank, stage int) {
	n := &net{rank: r, spec: spec{dtype: tensor.Float32, params: dtypes.BFloat16, stage: stage, bare: true}, g: G.NewGraph()}
	n.x, n.y = n.input("x", n.dtype, 0, 2, side), n.input("y", n.dtype, 5, 2, side)
	h := n.x
	for i := range layers {
		h = must(G.Add(h, must(G.Tanh(must(G.Mul(h, n.param(fmt.Sprint("w", i), side, side)))))))
	}
	n.cost = must(G.Mean(must(G.Square(must(G.Sub(h, n.y))))))
	_, err := G.Grad(n.cost, n.params...)
	require.NoError(r, err)
	solver, err := optim.NewAdam(optim.WithLearnRate(1e-6))
	require.NoError(r, err)
	n.vm, err = ampgorgonia.Wrap(n.g, solver, ampgorgonia.WithCluster(r.Cluster), ampgorgonia.WithSharding(stage), ampgorgonia.WithThreads(1))
	require.NoError(r, err)
	for _, p := range n.params {
		require.NoError(r, n.vm.Let(p, tensor.New(tensor.WithShape(side, side), tensor.Of(dtypes.BFloat16))))
	}
	before := n.costBy(n.vm)
	require.NoError(r, n.tryStep())
	path := filepath.Join(*folder, "weights")
	require.NoError(r, ampgorgonia.SaveWeights(path, n.params, dtypes.BFloat16))
	require.NoError(r, ampgorgonia.LoadWeights(path, n.params))
	require.Less(r, n.costBy(n.vm), before)
}
