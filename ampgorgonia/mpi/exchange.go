package mpi

import (
	"errors"
	"slices"
	"time"
)

// Each exchange moves in rounds that fit the link's buffers. The rounds follow from the sizes alone,
// so they are the same on all ranks.

func (l *link) Staging() (out, in []byte) { return l.out, l.in }

func (l *link) AllToAll(receive, send []byte) {
	l.collect("MPI_Ialltoall", l.mpi.allToAll, receive, send, l.Size())
}

func (l *link) AllGather(receive, send []byte) {
	l.collect("MPI_Iallgather", l.mpi.allGather, receive, send, 1)
}

// collect receives a part from each rank. It sends so many parts, which are as long as those.
func (l *link) collect(call string, begin collective, receive, send []byte, parts int) {
	each, most := len(receive)/l.Size(), len(l.in)/l.Size()
	for first := 0; first < each; first += most {
		n := min(most, each-first)
		for part := range parts {
			move(l.out[part*n:][:n], send[part*each+first:][:n])
		}
		l.complete(call, func(request *handle) int32 {
			return begin(&l.out[0], int32(n), l.mpi.byteType, &l.in[0], int32(n), l.mpi.byteType, l.mpi.world, request)
		})
		for rank := range l.Size() {
			move(receive[rank*each+first:][:n], l.in[rank*n:][:n])
		}
	}
}

func (l *link) Broadcast(data []byte) {
	const root = 0
	for part := range slices.Chunk(data, len(l.in)) {
		if l.rank == root {
			move(l.in, part)
		}
		l.complete("MPI_Ibcast", func(request *handle) int32 {
			return l.mpi.broadcast(&l.in[0], int32(len(part)), l.mpi.byteType, root, l.mpi.world, request)
		})
		if l.rank != root {
			move(part, l.in)
		}
	}
}

// move copies, unless the bytes are in place, as those of a bucket are.
func move(to, from []byte) {
	if &to[0] != &from[0] {
		copy(to, from)
	}
}

// complete returns only if the call has succeeded.
func (l *link) complete(call string, begin func(request *handle) int32) {
	if l.closed {
		l.endJob(errors.New("an exchange has begun after the world was closed"))
	}
	var err error
	l.onThread(func() {
		var request handle
		err = l.mpi.check(call, begin(&request))
		if err == nil {
			err = l.await(call, &request)
		}
	})
	if err != nil {
		l.endJob(err)
	}
}

// await polls, since a blocking call would spin on a core that the backward pass or another rank needs.
func (l *link) await(call string, request *handle) error {
	const pollsBetweenPauses = 16
	var done int32
	var status [8]int64
	for polls := 1; ; polls++ {
		if code := l.mpi.test(request, &done, &status); code != 0 {
			return l.mpi.check("MPI_Test of "+call, code)
		}
		if done != 0 {
			return nil
		}
		if polls%pollsBetweenPauses == 0 {
			l.pause()
		}
	}
}

func (l *link) SetBackground(on bool) { l.background.Store(on) }

func (l *link) pause() {
	if l.background.Load() {
		// Unlike a system call, this hands Go's processor to the backward pass at once.
		time.Sleep(200 * time.Microsecond)
	} else {
		yieldCore()
	}
}
