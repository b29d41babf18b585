package mpi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// family is the libraries that can talk to a launcher.
type family struct {
	files []string
	// install says where to get them.
	install string
}

var (
	openMPI = family{[]string{"libmpi.so.40"}, "Open MPI (on Debian, openmpi-bin)"}
	mpich   = family{[]string{"libmpich.so.12", "libmpi.so.12"}, "MPICH (on Debian, mpich)"}
	either  = family{slices.Concat(openMPI.files, mpich.files), "Open MPI or MPICH (on Debian, openmpi-bin or mpich)"}
)

// starters is the programs of an MPI that become the parents of ranks.
var starters = []string{
	"hydra_pmi_proxy", "mpiexec.hydra", "mpiexec.gforker", "mpispawn",
	"orterun", "orted", "prterun", "prted", "prte", "mpirun", "mpiexec",
}

func (l launcher) load() (*library, error) {
	files := l.family.files
	if chosen := os.Getenv("AMP_MPI_LIBRARY"); chosen != "" {
		files = []string{chosen}
	}
	// The system would find another MPI's library under the same name, or none.
	if own, found := findInstalledWith(starter(), files); found {
		files = []string{own}
	}
	var failures []error
	for _, file := range files {
		found, err := openLibrary(file)
		if err == nil {
			return found, nil
		}
		failures = append(failures, err)
	}
	return nil, fmt.Errorf("a launcher has set %v, but its library cannot be loaded; install %s, or name the file in AMP_MPI_LIBRARY: %w",
		l, l.family.install, errors.Join(failures...))
}

// findInstalledWith looks for the files in the installation that a program is part of.
func findInstalledWith(program string, files []string) (path string, found bool) {
	if program == "" {
		return "", false
	}
	prefix := filepath.Dir(filepath.Dir(program))
	for _, file := range files {
		if filepath.Base(file) != file {
			continue // a path needs no search
		}
		for _, folder := range []string{"lib64", "lib", "lib/release"} { // the last is Intel's
			path := filepath.Join(prefix, folder, file)
			if _, err := os.Stat(path); err == nil {
				return path, true
			}
		}
	}
	return "", false
}

// starter is the path of the nearest ancestor that is one of the starters, or "". A script, a profiler
// or go run may stand in between.
func starter() string {
	for pid := os.Getppid(); pid > 0; pid = parentOf(pid) {
		program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		if err == nil && slices.Contains(starters, filepath.Base(program)) {
			return program
		}
	}
	return ""
}

// parentOf is 0 if there is none, or if the system does not tell.
func parentOf(pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0
	}
	_, rest, _ := strings.Cut(string(status), "\nPPid:")
	number, _, _ := strings.Cut(rest, "\n")
	parent, err := strconv.Atoi(strings.TrimSpace(number))
	if err != nil {
		return 0
	}
	return parent
}
