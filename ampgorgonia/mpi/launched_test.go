package mpi_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
)

func needLauncher(t *testing.T) {
	if *mpirun == "" {
		t.Skip("needs -mpirun; see .ci/mpi")
	}
}

// launchThrough runs the present test in two processes. The words stand between the launcher's usual
// arguments and the program.
func launchThrough(t *testing.T, words ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	program := []string{os.Args[0], "-test.run", "^" + t.Name() + "$", "-folder", t.TempDir()}
	command := exec.CommandContext(ctx, *mpirun, slices.Concat(clustertest.LauncherArgs(*mpirun, 2), words, program)...)
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	require.NoError(t, err, string(output))
	return string(output)
}

// besideLauncher returns the path of a library that is installed with the launcher, or skips the test.
func besideLauncher(t *testing.T, file string) string {
	needLauncher(t)
	program, err := exec.LookPath(*mpirun)
	require.NoError(t, err)
	program, err = filepath.EvalSymlinks(program)
	require.NoError(t, err)
	path := filepath.Join(filepath.Dir(filepath.Dir(program)), "lib", file)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("needs a launcher that has %s, such as conda's MPICH 5", file)
	}
	return path
}

// reportWorld trains a step, and prints the world's size and library.
func reportWorld(t *testing.T) {
	r := rank{t, launched}
	require.Equal(t, launched.Rank(), launched.LocalRank())
	r.requireSame(r.net(spec{}).wrap(adam()).train(1).weights())
	fmt.Printf("%d ranks through %s\n", launched.Size(), launched.LibraryFile())
}

func TestHydraWithAPortGivesOneWorld(t *testing.T) {
	if launched != nil {
		reportWorld(t)
		return
	}
	needLauncher(t)
	if !slices.Contains(clustertest.LauncherArgs(*mpirun, 2), "-genv") {
		t.Skip("needs MPICH's launcher")
	}
	// The variable holds the machine's name, which need not stand for loopback.
	output := launchThrough(t, "-pmi-port", "sh", "-c", `PMI_PORT=127.0.0.1:${PMI_PORT##*:} exec "$@"`, "sh")
	require.Equal(t, 2, strings.Count(output, "2 ranks through"), output)
}

func TestTheLaunchersOwnLibraryIsLoaded(t *testing.T) {
	if launched != nil {
		reportWorld(t)
		return
	}
	want := "2 ranks through " + besideLauncher(t, "libmpi.so.12")
	require.Contains(t, launchThrough(t), want)
	require.Contains(t, launchThrough(t, "sh", "-c", `"$@"; exit`, "sh"), want, "with a script in between")
}

func TestTheStandardABI(t *testing.T) {
	if launched != nil {
		reportWorld(t)
		return
	}
	want := "2 ranks through " + besideLauncher(t, "libmpi_abi.so.1")
	require.Contains(t, launchThrough(t, "env", "AMP_MPI_LIBRARY=libmpi_abi.so.1"), want)
}

func TestARankOutlivesOneThatHasClosed(t *testing.T) {
	if launched == nil {
		needLauncher(t)
		require.Contains(t, launchThrough(t), "still here")
		return
	}
	require.NoError(t, launched.Close())
	if launched.Rank() == 0 {
		time.Sleep(time.Second)
		fmt.Println("still here")
	}
}

func TestExchangesLargerThanTheBuffers(t *testing.T) {
	// message is what one rank sends to another.
	message := func(from, to, size int) []byte {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(from), byte(to)}).Read(data) // which cannot fail
		return data
	}
	on(t, 3, func(r rank) {
		for _, size := range []int{0, 1, 5<<20 + 1} {
			var send, scattered, gathered []byte
			for other := range r.Size() {
				send = append(send, message(r.Rank(), other, size)...)
				scattered = append(scattered, message(other, r.Rank(), size)...)
				gathered = append(gathered, message(other, 0, size)...)
			}
			receive := make([]byte, len(send))
			r.Group().AllToAll(receive, send)
			require.True(r, slices.Equal(scattered, receive), "AllToAll of %d bytes", size)
			r.Group().AllGather(receive, send[:size])
			require.True(r, slices.Equal(gathered, receive), "AllGather of %d bytes", size)
			r.Group().Broadcast(send[:size])
			require.True(r, slices.Equal(message(0, 0, size), send[:size]), "Broadcast of %d bytes", size)
		}
	})
}

func TestAFailedExchangeEndsTheJob(t *testing.T) {
	if launched == nil {
		needLauncher(t)
		output, err := launch(t, 2, t.TempDir())
		require.Error(t, err, output)
		require.Regexp(t, `mpi: rank 1 ends the job: MPI_Iallgather gave the error code \d+: .*(?i:datatype)`, output)
		require.NotContains(t, output, "went on")
		return
	}
	n := rank{t, launched}.net(spec{}).wrap(adam()).train(1)
	if launched.Rank() == 1 {
		launched.SpoilByteType()
	}
	fmt.Println("went on, with the error", n.tryRun())
}
