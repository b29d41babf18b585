package mpi

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/ampgorgonia/amp/internal/cluster"
)

// link is a cluster.StagedLink. MPI wants all calls from the thread that has started it.
type link struct {
	mpi        *library
	rank, size int32
	// out and in are the only buffers that MPI gets. UCX and libfabric remember which pages lie behind
	// an address until they see it freed, and they cannot see Go release a part of its heap.
	out, in    []byte
	calls      chan func()
	returned   chan struct{}
	background atomic.Bool
	closed     bool
}

// start enters the world of a launcher, through the library that load returns.
func start(from launcher, load func() (*library, error)) (*link, error) {
	l := &link{calls: make(chan func()), returned: make(chan struct{})}
	go func() {
		runtime.LockOSThread()
		for call := range l.calls {
			call()
			l.returned <- struct{}{}
		}
	}()
	var err error
	l.onThread(func() {
		defer keepSignalHandlers()()
		l.mpi, err = load()
		if err == nil {
			err = l.initialise(from)
		}
	})
	if err != nil {
		close(l.calls)
		return nil, err
	}
	return l, nil
}

func (l *link) onThread(call func()) {
	l.calls <- call
	<-l.returned
}

func (l *link) initialise(from launcher) error {
	var started, provided int32
	if code := l.mpi.initialized(&started); code != 0 {
		return codeError("MPI_Initialized", code)
	}
	if started != 0 {
		return errors.New("this process has started MPI before, and it cannot start again")
	}
	if code := l.mpi.initThread(0, 0, l.mpi.funnelled, &provided); code != 0 {
		return codeError("MPI_Init_thread", code)
	}
	// No failure from here on calls MPI_Finalize: that waits for the other ranks, which may not have failed.
	if provided < l.mpi.funnelled {
		return fmt.Errorf("%s provides only MPI_THREAD_SINGLE, but a Go program has many threads; use a build with MPI_THREAD_FUNNELED", l.mpi.file)
	}
	if err := l.findPlace(); err != nil {
		return err
	}
	if err := from.confirm(l.mpi.file, l.Size()); err != nil {
		return err
	}
	return l.mapBuffers()
}

func (l *link) findPlace() error {
	if err := l.mpi.check("MPI_Comm_set_errhandler", l.mpi.setErrorHandler(l.mpi.world, l.mpi.errorsReturn)); err != nil {
		return err
	}
	if err := l.mpi.check("MPI_Comm_rank", l.mpi.commRank(l.mpi.world, &l.rank)); err != nil {
		return err
	}
	return l.mpi.check("MPI_Comm_size", l.mpi.commSize(l.mpi.world, &l.size))
}

func (l *link) mapBuffers() (err error) {
	size := cluster.StagingSize(l.Size())
	for _, buffer := range []*[]byte{&l.out, &l.in} {
		if *buffer, err = mapForever(size); err != nil {
			return fmt.Errorf("allocating a buffer of %d bytes: %w", size, err)
		}
	}
	return nil
}

// close leaves the thread waiting: at its end it would run the destructors of a library that may be gone.
func (l *link) close() (err error) {
	l.onThread(func() {
		defer keepSignalHandlers()()
		err = l.finalise()
	})
	l.closed = true
	if err != nil {
		return fmt.Errorf("mpi: %w", err)
	}
	return nil
}

func (l *link) finalise() error {
	if code := l.mpi.finalize(); code != 0 {
		return codeError("MPI_Finalize", code)
	}
	if l.mpi.unload == nil {
		return nil
	}
	return l.mpi.unload()
}

// endJob does not return. After a failed exchange this rank has wrong bytes, and cannot tell the others,
// which may wait for it forever.
func (l *link) endJob(cause error) {
	fmt.Fprintf(os.Stderr, "mpi: rank %d ends the job: %v\n", l.rank, cause)
	if !l.closed {
		time.Sleep(time.Second) // at an abort, Hydra drops what it has not yet passed on
		l.onThread(func() { l.mpi.abort(l.mpi.world, 1) })
	}
	os.Exit(1) // MPI_Abort promises only to try
}

func (l *link) Rank() int { return int(l.rank) }

func (l *link) Size() int { return int(l.size) }
