package cpu

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/internal/cores"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/kernel/conformance"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/guard"
)

func TestConformance(t *testing.T) {
	seeded.FewerChecks(t, 25)
	defer cores.Pretend(16)()
	guarded := func(t *rapid.T, size int, atEnd bool) []byte { return guard.Slice[byte](t, size, atEnd) }
	for _, b := range available() {
		t.Run(b.Name(), func(t *testing.T) {
			conformance.Test(t, conformance.Subject{Device: b.WithThreads(1), Twin: b, Guarded: guarded})
		})
	}
}

func TestThreadLimit(t *testing.T) {
	defer cores.Pretend(6)()
	for _, limit := range []int{1, 3} {
		var threads sync.Map // each has a scratch of its own
		available()[0].WithThreads(limit).(*backend).parallel(taskFunc(func(s *scratch, _ int) {
			threads.Store(s, true)
			time.Sleep(time.Millisecond)
		}), 60)
		count := 0
		for range threads.Range {
			count++
		}
		require.LessOrEqual(t, count, limit)
	}
}

func TestAPanicInAHelperReachesTheCaller(t *testing.T) {
	b := available()[0]
	require.Panics(t, func() { b.parallel(taskFunc(func(*scratch, int) { panic("bug") }), 50) })
	require.NotPanics(t, func() { b.parallel(taskFunc(func(*scratch, int) {}), 50) })
}

func TestEveryTaskRunsOnceFromManyGoroutines(t *testing.T) {
	var callers sync.WaitGroup
	for range 4 {
		callers.Add(1)
		go func() {
			defer callers.Done()
			for tasks := 1; tasks < 300; tasks++ {
				counts := make([]atomic.Int32, tasks)
				available()[0].parallel(taskFunc(func(_ *scratch, i int) { counts[i].Add(1) }), tasks)
				for i := range counts {
					assert.EqualValues(t, 1, counts[i].Load())
				}
			}
		}()
	}
	callers.Wait()
}

func TestCallersKeepTheirSubnormals(t *testing.T) {
	tiny := []float32{0x1p-126}
	available()[0].parallel(taskFunc(func(*scratch, int) {}), 8)
	require.NotZero(t, tiny[0]/4)
}

func TestUnknownKernelsAreRefused(t *testing.T) {
	t.Setenv("AMP_KERNELS", "mmx")
	_, err := Backend()
	require.ErrorContains(t, err, `AMP_KERNELS is "mmx"`)
}

type unknownStep struct{}

func (unknownStep) Operands() []kernel.Operand { return nil }

func TestAStepThatTheCPUDoesNotKnowIsRefused(t *testing.T) {
	_, err := available()[0].Load([]kernel.Step{unknownStep{}}, 1, nil)
	require.ErrorContains(t, err, "cannot run a step of the kind cpu.unknownStep")
}
