package mpi

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// mock is the library of rank 0 among so many. Its exchanges succeed, and move nothing.
func mock(size int32) *library {
	exchange := func(*byte, int32, handle, *byte, int32, handle, handle, *handle) int32 { return 0 }
	return &library{
		abi:             standardABI,
		file:            "libmock.so",
		initialized:     func(*int32) int32 { return 0 },
		initThread:      func(_, _ uintptr, required int32, provided *int32) int32 { return give(provided, required) },
		abort:           func(handle, int32) int32 { return say("aborted") },
		finalize:        func() int32 { return 0 },
		setErrorHandler: func(_, _ handle) int32 { return 0 },
		commRank:        func(handle, *int32) int32 { return 0 },
		commSize:        func(_ handle, result *int32) int32 { return give(result, size) },
		test:            func(_ *handle, done *int32, _ *[8]int64) int32 { return give(done, 1) },
		broadcast:       func(*byte, int32, handle, int32, handle, *handle) int32 { return 0 },
		allToAll:        exchange,
		allGather:       exchange,
		errorString: func(_ int32, text *byte, length *int32) int32 {
			return give(length, int32(copy(unsafe.Slice(text, 256), "a cable is loose")))
		},
	}
}

func give(result *int32, value int32) (code int32) {
	*result = value
	return 0
}

func say(text string) (code int32) {
	fmt.Println(text)
	return 0
}

// startOn starts as a process of PALS, which tells the size only through PMI_SIZE.
func startOn(t *testing.T, l *library) (*link, error) {
	t.Setenv("PALS_RANKID", "0")
	from, found := findLauncher()
	require.True(t, found)
	return start(from, func() (*library, error) { return l, nil })
}

func TestAFailedStartIsAnError(t *testing.T) {
	for cause, spoil := range map[string]func(*library){
		"provides only MPI_THREAD_SINGLE": func(l *library) {
			l.initThread = func(_, _ uintptr, _ int32, provided *int32) int32 { return give(provided, 0) }
		},
		"MPI_Init_thread gave the error code 5": func(l *library) {
			l.initThread = func(_, _ uintptr, _ int32, _ *int32) int32 { return 5 }
		},
		"MPI_Comm_rank gave the error code 5: a cable is loose": func(l *library) {
			l.commRank = func(handle, *int32) int32 { return 5 }
		},
		"has started MPI before": func(l *library) {
			l.initialized = func(flag *int32) int32 { return give(flag, 1) }
		},
	} {
		l := mock(2)
		spoil(l)
		_, err := startOn(t, l)
		require.ErrorContains(t, err, cause)
	}
}

func TestTheLibraryMustSeeTheLaunchersProcesses(t *testing.T) {
	_, err := startOn(t, mock(1))
	require.ErrorContains(t, err, "(PALS_RANKID=0), but libmock.so sees none")

	l, err := startOn(t, mock(3))
	require.NoError(t, err)
	require.Equal(t, 3, l.Size())

	t.Setenv("PMI_SIZE", "4")
	_, err = startOn(t, mock(3))
	require.ErrorContains(t, err, "has started 4 processes (PMI_SIZE=4), but libmock.so sees 3")
}

func TestMPIGetsOnlyTheLinksOwnBuffers(t *testing.T) {
	const ranks, large = 3, 5 << 20
	var addresses []*byte
	longest := 0
	record := func(bytes int, buffers ...*byte) int32 {
		addresses = append(addresses, buffers...)
		longest = max(longest, bytes)
		return 0
	}
	library := mock(ranks)
	library.allToAll = func(send *byte, _ int32, _ handle, receive *byte, count int32, _, _ handle, _ *handle) int32 {
		return record(ranks*int(count), send, receive)
	}
	library.allGather = library.allToAll
	library.broadcast = func(data *byte, count int32, _ handle, _ int32, _ handle, _ *handle) int32 {
		return record(int(count), data)
	}
	l, err := startOn(t, library)
	require.NoError(t, err)
	g := cluster.NewGroup(l)
	host, err := cpu.Backend()
	require.NoError(t, err)

	// A full bucket is one round of each call, and is gathered straight into the link's buffer.
	bucket := mem.Alloc(mem.F64, g.BucketSize/8)
	spy := &inPlace{link: l}
	cluster.NewGroup(spy).Average(host, []mem.Buffer{bucket}, func(int) {})
	require.Equal(t, []bool{true, true}, spy.calls)
	require.Len(t, addresses, 4)

	tensors := []mem.Buffer{mem.Alloc(mem.F32, large/4)}
	g.BucketSize = large
	g.Average(host, tensors, func(int) {})
	g.Complete(tensors)
	g.Spread(tensors)
	require.NoError(t, g.Check(nil))
	for _, address := range addresses {
		require.True(t, address == &l.out[0] || address == &l.in[0])
	}
	require.LessOrEqual(t, longest, len(l.in))
	require.Less(t, len(l.in), 2<<20+100)
}

// inPlace records for each call whether it needs no copy.
type inPlace struct {
	*link
	calls []bool
}

func (p *inPlace) AllToAll(receive, send []byte) {
	p.calls = append(p.calls, &send[0] == &p.out[0] && &receive[0] == &p.in[0])
	p.link.AllToAll(receive, send)
}

func (p *inPlace) AllGather(receive, send []byte) {
	p.calls = append(p.calls, &send[0] == &p.out[0] && &receive[0] == &p.in[0])
	p.link.AllGather(receive, send)
}

func TestAFailedExchangeEndsTheProcess(t *testing.T) {
	const inChild = "AMP_TEST_CHILD"
	failing := func(*byte, int32, handle, *byte, int32, handle, handle, *handle) int32 { return 5 }
	const ending = " gave the error code 5: a cable is loose\naborted\n"
	for name, c := range map[string]struct {
		spoil func(*link)
		cause string
	}{
		"AllToAll":  {func(l *link) { l.mpi.allToAll = failing }, "MPI_Ialltoall" + ending},
		"AllGather": {func(l *link) { l.mpi.allGather = failing }, "MPI_Iallgather" + ending},
		"Broadcast": {func(l *link) {
			l.mpi.broadcast = func(*byte, int32, handle, int32, handle, *handle) int32 { return 5 }
		}, "MPI_Ibcast" + ending},
		"Test": {func(l *link) {
			l.mpi.test = func(*handle, *int32, *[8]int64) int32 { return 5 }
		}, "MPI_Test of MPI_Ialltoall" + ending},
		"Closed": {func(l *link) { _ = l.close() }, "an exchange has begun after the world was closed\n"},
	} {
		t.Run(name, func(t *testing.T) {
			if os.Getenv(inChild) != "" {
				l, err := startOn(t, mock(2))
				require.NoError(t, err)
				c.spoil(l)
				l.AllToAll(make([]byte, 2), make([]byte, 2))
				l.AllGather(make([]byte, 2), make([]byte, 1))
				l.Broadcast(make([]byte, 1))
				return
			}
			t.Parallel()
			child := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
			child.Env = append(os.Environ(), inChild+"=1")
			output, err := child.CombinedOutput()
			require.EqualError(t, err, "exit status 1")
			require.Equal(t, "mpi: rank 0 ends the job: "+c.cause, string(output))
		})
	}
}
