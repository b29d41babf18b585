package mpi_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/ampgorgonia/mpi"
)

func TestAPlainStartIsAWorldOfOne(t *testing.T) {
	t.Setenv("AMP_MPI_LIBRARY", filepath.Join(t.TempDir(), "none"))
	world, err := mpi.Init()
	require.NoError(t, err)
	require.Equal(t, []int{0, 1}, []int{world.Rank(), world.Size()})
	n := rank{t, world}.net(spec{}).wrap(adam()).train(1)
	require.NoError(t, world.Close())

	_, err = ampgorgonia.Wrap(n.g, nil, ampgorgonia.WithCluster((*mpi.World)(nil)))
	require.ErrorContains(t, err, "the cluster is nil")
}

func TestALauncherWithoutItsLibrary(t *testing.T) {
	for variable, advice := range map[string]string{"OMPI_COMM_WORLD_SIZE": "install Open MPI", "PMI_SIZE": "install MPICH"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv("AMP_MPI_LIBRARY", filepath.Join(t.TempDir(), "none"))
			t.Setenv(variable, "2")
			_, err := mpi.Init()
			require.ErrorContains(t, err, advice)
		})
	}
}

func TestALauncherWithTheOtherLibrary(t *testing.T) {
	if *mpirun == "" {
		t.Skip("needs -mpirun, and both MPIs; see .ci/mpi")
	}
	if !strings.Contains(*mpirun, "openmpi") {
		t.Skip("on its own, Open MPI starts a server that listens on every interface")
	}
	output, err := launch(t, 2, t.TempDir(), "AMP_MPI_LIBRARY=libmpich.so.12", "UCX_TLS=self,sm", "FI_TCP_IFACE=lo")
	require.Error(t, err)
	require.Contains(t, output, "they must be from one MPI")
}

func TestGoKeepsItsSignals(t *testing.T) {
	on(t, 2, func(r rank) {
		var none *net
		require.Panics(r, func() { none.batches++ })
	})
}
