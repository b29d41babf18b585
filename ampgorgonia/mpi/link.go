package mpi

import (
	"cmp"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

// handle is an integer in MPICH, and an address in Open MPI. A register holds either.
type handle uintptr

// library is the functions of MPI. With its default handler of errors, one that fails ends the job.
type library struct {
	world, byteType handle

	InitThread func(argc, argv uintptr, required int32, provided *int32) int32 `symbol:"MPI_Init_thread"`
	Finalize   func() int32                                                    `symbol:"MPI_Finalize"`
	CommRank   func(comm handle, rank *int32) int32                            `symbol:"MPI_Comm_rank"`
	CommSize   func(comm handle, size *int32) int32                            `symbol:"MPI_Comm_size"`
	Test       func(request *handle, done *int32, status *[8]int64) int32      `symbol:"MPI_Test"`

	Broadcast func(data *byte, count int32, t handle, root int32, comm handle, request *handle) int32 `symbol:"MPI_Ibcast"`

	AllToAll  collective `symbol:"MPI_Ialltoall"`
	AllGather collective `symbol:"MPI_Iallgather"`
}

type collective func(send *byte, sendCount int32, sendType handle, receive *byte, receiveCount int32, receiveType, comm handle, request *handle) int32

// link is a cluster.Link. MPI wants all calls from the thread that has started it.
type link struct {
	mpi        *library
	rank, size int32
	calls      chan func()
	returned   chan struct{}
	background atomic.Bool
	closed     bool
}

func start(from launcher) (*link, error) {
	l := &link{calls: make(chan func()), returned: make(chan struct{})}
	go func() {
		runtime.LockOSThread()
		for call := range l.calls {
			call()
			l.returned <- struct{}{}
		}
	}()
	var err error
	l.onThread(func() { err = l.initialise(from) })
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

func (l *link) initialise(from launcher) (err error) {
	const funnelled = 1
	defer keepSignalHandlers()()
	if l.mpi, err = from.load(); err != nil {
		return err
	}
	if code := cmp.Or(l.mpi.InitThread(0, 0, funnelled, new(int32)), l.mpi.CommRank(l.mpi.world, &l.rank), l.mpi.CommSize(l.mpi.world, &l.size)); code != 0 {
		return fmt.Errorf("starting gave the error code %d", code)
	}
	// With another MPI's library, each process would train alone, and think that all was well.
	if size := from.size(); size > 0 && size != l.Size() {
		l.mpi.Finalize()
		return fmt.Errorf("the launcher has started %d processes, but the library sees %d; they must be from one MPI", size, l.size)
	}
	return nil
}

func (l *link) close() error {
	var code int32
	l.onThread(func() {
		defer keepSignalHandlers()()
		code = l.mpi.Finalize()
	})
	close(l.calls)
	l.closed = true
	if code != 0 {
		return fmt.Errorf("mpi: ending gave the error code %d", code)
	}
	return nil
}

func (l *link) Rank() int { return int(l.rank) }

func (l *link) Size() int { return int(l.size) }

func (l *link) SetBackground(on bool) { l.background.Store(on) }

func (l *link) AllToAll(receive, send []byte) { l.collect(l.mpi.AllToAll, receive, send) }

func (l *link) AllGather(receive, send []byte) { l.collect(l.mpi.AllGather, receive, send) }

func (l *link) collect(begin collective, receive, send []byte) {
	each := int32(len(receive) / l.Size())
	l.complete(func(request *handle) {
		begin(&send[0], each, l.mpi.byteType, &receive[0], each, l.mpi.byteType, l.mpi.world, request)
	})
}

func (l *link) Broadcast(data []byte) {
	l.complete(func(request *handle) {
		l.mpi.Broadcast(&data[0], int32(len(data)), l.mpi.byteType, 0, l.mpi.world, request)
	})
}

// complete polls, since a blocking call would spin on a core that the backward pass or another rank needs.
func (l *link) complete(begin func(request *handle)) {
	const pollsBetweenPauses = 16
	l.onThread(func() {
		defer runtime.KeepAlive(begin) // and so the buffers
		var request handle
		var done int32
		var status [8]int64
		begin(&request)
		for polls := 1; done == 0; polls++ {
			l.mpi.Test(&request, &done, &status)
			if done == 0 && polls%pollsBetweenPauses == 0 {
				l.pause()
			}
		}
	})
}

func (l *link) pause() {
	if l.background.Load() {
		// Unlike a system call, this hands Go's processor to the backward pass at once.
		time.Sleep(200 * time.Microsecond)
	} else {
		yieldCore()
	}
}
