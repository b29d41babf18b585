package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
)

func TestTheCompilerPrintsWhatTheArchitectureShows(t *testing.T) {
	g := G.NewGraph()
	x := G.NewMatrix(g, tensor.Float32, G.WithShape(8, 4), G.WithName("x"))
	w := G.NewMatrix(g, tensor.Float32, G.WithShape(4, 3), G.WithName("w"))
	v := G.NewMatrix(g, tensor.Float32, G.WithShape(3, 2), G.WithName("v"))
	hidden := G.Must(G.Rectify(G.Must(G.Mul(x, w))))
	_, err := G.Grad(G.Must(G.Sum(G.Must(G.Square(G.Must(G.Mul(hidden, v)))))), w)
	require.NoError(t, err)

	t.Setenv("AMP_DEBUG", "print")
	file, err := os.Create(filepath.Join(t.TempDir(), "printed"))
	require.NoError(t, err)
	defer func(before *os.File) { os.Stderr = before }(os.Stderr)
	os.Stderr = file
	_, err = ampgorgonia.Wrap(g, G.NewAdamSolver(), ampgorgonia.WithPublished(), ampgorgonia.WithPrecision(dtypes.BFloat16))
	require.NoError(t, err)
	require.NoError(t, file.Close())
	printed, err := os.ReadFile(file.Name())
	require.NoError(t, err)

	blocks := regexp.MustCompile("(?s)```ir\r?\n(.*?)```").FindAllStringSubmatch(pages(t)["architecture.md"], -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		for _, line := range strings.Split(strings.TrimSpace(block[1]), "\n") {
			require.Contains(t, string(printed), strings.TrimSpace(line)+"\n")
		}
	}
}
