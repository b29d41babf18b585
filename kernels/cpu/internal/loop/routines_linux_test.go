package loop

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// rightsAt returns those of the page that has an address, or nothing if there is none.
func rightsAt(t *testing.T, at uintptr) (rights string) {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	for _, line := range strings.Split(strings.TrimSpace(string(maps)), "\n") {
		var first, end uintptr
		_, err := fmt.Sscanf(line, "%x-%x %s", &first, &end, &rights)
		require.NoError(t, err)
		if first <= at && at < end {
			return rights
		}
	}
	return ""
}

func TestCodeIsNotWritableAndIsUnmapped(t *testing.T) {
	eachVectorSet(t, func(t *testing.T, set *simd.Set) {
		l := adding(set, 1)
		at := l.routine.code.Address()
		require.Equal(t, "r-xp", rightsAt(t, at))
		runtime.KeepAlive(l)
		requireAllFreed(t)
		require.NotContains(t, rightsAt(t, at), "x")
	})
}

// The process forbids itself executable memory for good, so the test runs in one of its own.
func TestWithoutExecutableMemoryLoopsAreInterpreted(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("an emulator needs executable memory itself")
	}
	if os.Getenv("AMP_TEST_CHILD") == "" {
		child := exec.Command(os.Args[0], "-test.v", "-test.run", t.Name())
		child.Env = append(os.Environ(), "AMP_TEST_CHILD=1")
		output, err := child.CombinedOutput()
		require.NoError(t, err, string(output))
		if strings.Contains(string(output), "SKIP") {
			t.Skip(string(output))
		}
		return
	}
	if err := unix.Prctl(unix.PR_SET_MDWE, unix.PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0); err != nil {
		t.Skip("this kernel cannot forbid it:", err)
	}
	l := adding(simd.Available()[0], 2)
	require.Empty(t, l.Name())
	require.Equal(t, slices.Repeat([]float32{6}, length), afterRuns(l, 3))
}

func TestProfilersCanWatchTheCode(t *testing.T) {
	t.Setenv("AMP_DEBUG", "perf")
	path := fmt.Sprintf("/tmp/perf-%d.map", os.Getpid())
	defer func() { _ = os.Remove(path) }()
	require.NoError(t, pprof.StartCPUProfile(io.Discard))
	defer pprof.StopCPUProfile()
	eachVectorSet(t, func(t *testing.T, set *simd.Set) {
		const runs = 1 << 17
		l := adding(set, 0.25)
		require.Equal(t, slices.Repeat([]float32{runs / 4}, length), afterRuns(l, runs))
		names, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Regexp(t, fmt.Sprintf("(?m)^%x [0-9a-f]+ %s add$", l.routine.code.Address(), l.Name()), string(names))
	})
}
