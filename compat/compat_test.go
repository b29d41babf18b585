package compat

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/update"
)

var (
	wantGorgonia = flag.String("gorgonia", "v0.9.18", "the release of gorgonia that must be linked")
	wantTensor   = flag.String("tensor", "v0.9.24", "the release of tensor that must be linked")
)

// Go quietly raises a release that another module asks more of, so look at the code itself.
func TestLinkedReleases(t *testing.T) {
	require.Equal(t, []string{*wantGorgonia, *wantTensor}, []string{release(), releaseOf(tensor.New)})
}

func TestAMissingFieldNamesTheRelease(t *testing.T) {
	type renamed struct{ axes []int }
	type retyped struct{ along string }
	for _, op := range []any{renamed{axes: []int{0}}, &retyped{along: "0"}} {
		f := fieldsOf(op)
		describe("sumOp", f)
		require.ErrorContains(t, f.err, "gorgonia "+release()+" is not supported")
		require.ErrorContains(t, f.err, "no field along of type []int")
	}
}

func TestReadsSolverSettings(t *testing.T) {
	access, err := Open()
	require.NoError(t, err)
	adam, err := access.Solver(G.NewAdamSolver(G.WithLearnRate(1), G.WithEps(2), G.WithBeta1(3), G.WithBeta2(4),
		G.WithClip(5), G.WithL1Reg(6), G.WithL2Reg(7), G.WithBatchSize(8)))
	require.NoError(t, err)
	require.Equal(t, []float64{1, 2, 3, 4, 5, 6, 7, 8}, []float64{adam.LearnRate, adam.Epsilon, adam.Beta1, adam.Beta2, adam.Clip, adam.L1, adam.L2, adam.Batch})
	adam, err = access.Solver(G.NewBarzilaiBorweinSolver())
	require.NoError(t, err)
	require.Equal(t, update.Foreign, adam.Rule)
}

func TestBatchNormIsDescribed(t *testing.T) {
	access, err := Open()
	require.NoError(t, err)
	x := G.NewTensor(G.NewGraph(), G.Float32, 4, G.WithShape(2, 2, 2, 2), G.WithName("x"))
	_, _, _, op, err := G.BatchNorm(x, nil, nil, 0.9, 1e-5)
	require.NoError(t, err)
	described, err := access.Describe(op)
	require.NoError(t, err)
	require.Equal(t, stock.BatchNorm, described.Kind)
	require.Equal(t, release() == "v0.9.18", described.Weight == nil)
}
