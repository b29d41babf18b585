package mpi

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// launcher is what has started the process, as its environment tells.
type launcher struct {
	// mark and size name variables that it sets, and either may be missing. The first is 0 or unset in
	// a process that is alone. The second holds the number of processes.
	mark, size string
	family     family
}

// launchers lists MPI's own before the schedulers, whose variables they pass on.
func launchers() []launcher {
	const slurmSize = "SLURM_STEP_NUM_TASKS" // which a batch script lacks, unlike SLURM_NTASKS and SLURM_PROCID
	// PMIx has no variable for the size, so only the launcher that serves it can tell.
	pmixSize := "OMPI_COMM_WORLD_SIZE"
	if strings.HasPrefix(os.Getenv("PMIX_NAMESPACE"), "slurm.pmix.") {
		pmixSize = slurmSize
	}
	return []launcher{
		{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", openMPI},
		{"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", mpich}, // MVAPICH
		{"PMI_RANK", "PMI_SIZE", mpich},                       // Hydra, Intel MPI, srun --mpi=pmi2
		{"PMI_PORT", "", mpich},                               // Hydra with -pmi-port
		{"MPIRUN_RANK", "PMI_SIZE", mpich},                    // mpirun_rsh
		{"PALS_RANKID", "PMI_SIZE", mpich},                    // HPE Cray's mpiexec
		{"ALPS_APP_PE", "PMI_SIZE", mpich},                    // Cray's aprun
		{"PMIX_RANK", pmixSize, either},
		{"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", either}, // IBM's jsrun
		{"MP_CHILD", "", either},                             // IBM's poe, whose MP_PROCS a user may set too
		{"FLUX_TASK_RANK", "FLUX_JOB_SIZE", either},
		{"", slurmSize, either},
	}
}

// findLauncher reports false for a process that is alone. Launchers nest, so one that has started a
// single process does not speak for the others.
func findLauncher() (launcher, bool) {
	for _, l := range launchers() {
		if l.mayHaveStartedOthers() {
			return l, true
		}
	}
	return launcher{}, false
}

func (l launcher) mayHaveStartedOthers() bool {
	mark := os.Getenv(l.mark)
	if l.processes() == 1 {
		return mark != "" && mark != "0"
	}
	return len(l.settings()) > 0
}

// processes is 0 if the launcher does not tell.
func (l launcher) processes() int {
	count, err := strconv.Atoi(os.Getenv(l.size))
	if err != nil {
		return 0
	}
	return count
}

// settings returns those of its variables that are set, with their values.
func (l launcher) settings() (all []string) {
	for _, variable := range []string{l.mark, l.size} {
		if value := os.Getenv(variable); value != "" {
			all = append(all, variable+"="+value)
		}
	}
	return all
}

func (l launcher) String() string { return strings.Join(l.settings(), " and ") }

// confirm checks the size of a library's world. A library that cannot talk to the launcher gives each
// process a world of one, in which it would train alone, and think that all was well.
func (l launcher) confirm(file string, size int) error {
	const advice = "they must be from one MPI: name the launcher's library in AMP_MPI_LIBRARY, or, to run alone, unset what the launcher has set"
	if told := l.processes(); told > 1 && told != size {
		return fmt.Errorf("a launcher has started %d processes (%v), but %s sees %d; %s", told, l, file, size, advice)
	}
	if size == 1 {
		return fmt.Errorf("a launcher may have started other processes (%v), but %s sees none; %s", l, file, advice)
	}
	return nil
}
