// Package mpi trains one model in many processes, over MPICH or Open MPI. It needs no cgo: it loads the
// library when the program has been started by mpirun. A program that imports it is linked dynamically.
//
//	world, err := mpi.Init()
//	defer world.Close()
//	vm, err := ampgorgonia.Wrap(g, solver, ampgorgonia.WithCluster(world))
//
// It takes the library that is installed with the launcher, or else the system's. The environment variable
// AMP_MPI_LIBRARY names another file. An exchange that fails prints the cause, and ends the job.
package mpi

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/ampgorgonia/amp/internal/cluster"
)

// World is the processes of a job. It is an ampgorgonia.Cluster.
type World struct {
	// The first two are nil in a world of one.
	link      *link
	group     *cluster.Group
	localRank int
}

var (
	mutex sync.Mutex
	// launched is the world of a launcher, which MPI lets a process enter only once.
	launched *World
)

// Init joins the other processes that mpirun has started. A program that was started plainly gets a
// world of one, and needs no MPI. Under a launcher whose other processes cannot be reached, it is an
// error. Further calls return the same world, until that is closed.
func Init() (*World, error) {
	l, found := findLauncher()
	if !found {
		return new(World), nil
	}
	mutex.Lock()
	defer mutex.Unlock()
	if launched != nil && launched.link.closed {
		return nil, errors.New("mpi: the world is closed, and MPI cannot start again")
	}
	if launched == nil {
		machine, err := os.Hostname()
		if err != nil {
			return nil, fmt.Errorf("mpi: %w", err)
		}
		link, err := start(l, l.load)
		if err != nil {
			return nil, fmt.Errorf("mpi: %w", err)
		}
		group := cluster.NewGroup(link)
		launched = &World{link, group, group.RankAmong(machine)}
	}
	return launched, nil
}

// Rank is the number of this process, from 0.
func (w *World) Rank() int {
	if w.link == nil {
		return 0
	}
	return w.link.Rank()
}

// LocalRank is the number of this process among those on its machine, from 0, so that each can take a GPU of its own.
// Machines are told apart by their host names.
func (w *World) LocalRank() int { return w.localRank }

// Size is the number of processes.
func (w *World) Size() int {
	if w.link == nil {
		return 1
	}
	return w.link.Size()
}

// Group serves ampgorgonia.WithCluster; programs have no need to call it.
func (w *World) Group() *cluster.Group { return w.group }

// Close waits until all ranks have called it, and ends MPI. A rank that goes on training meanwhile gets
// an error. The launcher takes a process that exits without Close for a failure, and ends the job.
func (w *World) Close() error {
	mutex.Lock()
	defer mutex.Unlock()
	if w.link == nil || w.link.closed {
		return nil
	}
	w.group.Leave()
	return w.link.close()
}
