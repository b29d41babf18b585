package mpi

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
)

// launcher is what has started the process, as its environment tells.
type launcher struct {
	// variable is one that it sets. It holds the number of processes if hasSize.
	variable string
	hasSize  bool
	// libraries is the files that can talk to it, and install says where to get them.
	libraries []string
	install   string
}

var (
	openMPI = []string{"libmpi.so.40"}
	mpich   = []string{"libmpich.so.12", "libmpi.so.12"}
)

var launchers = []launcher{
	{"OMPI_COMM_WORLD_SIZE", true, openMPI, "Open MPI (on Debian, openmpi-bin)"},
	{"PMI_SIZE", true, mpich, "MPICH (on Debian, mpich)"},
	// A scheduler, such as Slurm's srun.
	{"SLURM_STEP_NUM_TASKS", true, slices.Concat(openMPI, mpich), either},
	{"PMIX_RANK", false, slices.Concat(openMPI, mpich), either},
}

const either = "Open MPI or MPICH (on Debian, openmpi-bin or mpich)"

// findLauncher reports false for a process that is alone.
func findLauncher() (launcher, bool) {
	for _, l := range launchers {
		if os.Getenv(l.variable) != "" {
			return l, l.size() != 1
		}
	}
	return launcher{}, false
}

// size is 0 if the launcher does not tell.
func (l launcher) size() int {
	if !l.hasSize {
		return 0
	}
	size, _ := strconv.Atoi(os.Getenv(l.variable))
	return size
}

func (l launcher) load() (*library, error) {
	files := l.libraries
	if chosen := os.Getenv("AMP_MPI_LIBRARY"); chosen != "" {
		files = []string{chosen}
	}
	var failures []error
	for _, file := range files {
		found, err := openLibrary(file)
		if err == nil {
			return found, nil
		}
		failures = append(failures, err)
	}
	return nil, fmt.Errorf("a launcher has set %s, but its library cannot be loaded; install %s, or name the file in AMP_MPI_LIBRARY: %w",
		l.variable, l.install, errors.Join(failures...))
}
