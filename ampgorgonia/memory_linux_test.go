//go:build !race

package ampgorgonia_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

func TestMemoryRunningOutIsAnError(t *testing.T) {
	const marker = "AMP_TEST_LIMITED"
	if os.Getenv(marker) == "" {
		command := exec.Command("sh", "-c", `ulimit -v 6000000 && exec "$0" -test.run "$1"`, os.Args[0], t.Name())
		command.Env = append(os.Environ(), marker+"=1")
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return
	}
	const side = 100_000
	g := G.NewGraph()
	column := input(g, make([]float64, 2*side), side, 2)
	square := must(G.Mul(column, must(G.Transpose(column))))
	thin := must(G.Mul(square, column))
	require.ErrorContains(t, wrap(t, g, nil, ampgorgonia.WithPublished(thin)).RunAll(), "the activations: allocating 2000") // and a few MB that depend on the kernels
	require.ErrorContains(t, wrap(t, g, nil, ampgorgonia.WithPublished(square)).RunAll(), "allocating 40000.0 MB")
}
