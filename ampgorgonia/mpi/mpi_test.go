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
	require.Equal(t, []int{0, 0, 1}, []int{world.Rank(), world.LocalRank(), world.Size()})
	n := rank{t, world}.net(spec{}).wrap(adam()).train(1)
	require.NoError(t, world.Close())

	_, err = ampgorgonia.Wrap(n.g, nil, ampgorgonia.WithCluster((*mpi.World)(nil)))
	require.ErrorContains(t, err, "the cluster is nil")
}

// initUnder calls Init with these variables, and with no library to load.
func initUnder(t *testing.T, settings string) (*mpi.World, error) {
	t.Setenv("AMP_MPI_LIBRARY", filepath.Join(t.TempDir(), "none"))
	for _, setting := range strings.Fields(settings) {
		variable, value, _ := strings.Cut(setting, "=")
		t.Setenv(variable, value)
	}
	return mpi.Init()
}

func TestTheOnlyProcessOfALauncherNeedsNoLibrary(t *testing.T) {
	for name, settings := range map[string]string{
		"a batch script":         "SLURM_JOB_ID=7 SLURM_NTASKS=1 SLURM_PROCID=0",
		"one with room for four": "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0",
		"srun":                   "SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0",
		"srun with PMI":          "SLURM_STEP_NUM_TASKS=1 PMI_RANK=0 PMI_SIZE=1",
		"srun with PMIx":         "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0",
		"Open MPI":               "OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_RANK=0 PMIX_RANK=0",
		"MVAPICH":                "MV2_COMM_WORLD_SIZE=1 MV2_COMM_WORLD_RANK=0",
		"PALS":                   "PALS_RANKID=0 PMI_RANK=0 PMI_SIZE=1",
	} {
		t.Run(name, func(t *testing.T) {
			world, err := initUnder(t, settings)
			require.NoError(t, err)
			require.Equal(t, 1, world.Size())
		})
	}
}

func TestALauncherWithoutItsLibrary(t *testing.T) {
	const openMPI, mpich, either = "install Open MPI (", "install MPICH", "install Open MPI or MPICH"
	// The first variable is the one at fault.
	for settings, advice := range map[string]string{
		"OMPI_COMM_WORLD_SIZE=2":             openMPI,
		"PMI_SIZE=2":                         mpich,
		"PMI_SIZE=many":                      mpich,
		"PMI_RANK=0":                         mpich,
		"PMI_PORT=127.0.0.1:1 PMI_ID=0":      mpich,
		"MV2_COMM_WORLD_SIZE=2":              mpich,
		"MPIRUN_RANK=0":                      mpich,
		"PALS_RANKID=0":                      mpich,
		"ALPS_APP_PE=0":                      mpich,
		"PMIX_RANK=0":                        either,
		"JSM_NAMESPACE_SIZE=2":               either,
		"MP_CHILD=0":                         either,
		"FLUX_JOB_SIZE=2":                    either,
		"SLURM_STEP_NUM_TASKS=2":             either,
		"PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1": either,
		"PMIX_RANK=1 OMPI_COMM_WORLD_SIZE=1": either,
		"PMI_SIZE=2 OMPI_COMM_WORLD_SIZE=1":  mpich,
		"PMI_PORT=127.0.0.1:1 PMI_SIZE=1":    mpich,
		"SLURM_STEP_NUM_TASKS=2 PMI_SIZE=1":  either,
		"PMI_SIZE=8 SLURM_STEP_NUM_TASKS=2":  mpich,
	} {
		t.Run(settings, func(t *testing.T) {
			_, err := initUnder(t, settings)
			require.ErrorContains(t, err, strings.Fields(settings)[0])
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
