package loop

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/codemem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

const length = 1000

// adding returns a loop that adds a number to its operand.
func adding(set *simd.Set, number float32) *Loop {
	l := New(set, Spec{Rows: 1, Cols: length, Unit: 1, Code: []Instr{
		{Op: kernel.Load}, {Op: kernel.Constant, Value: number}, {Op: kernel.Map, Fn: pointwise.Add, Y: 1}, {Op: kernel.Store, X: 2},
	}})
	l.Generate()
	return l
}

// afterRuns returns what so many runs make of zeros.
func afterRuns(l *Loop, runs int) []float32 {
	x := make([]float32, length)
	var f Frame
	f.Bind(0, start(x), 0)
	for range runs {
		l.Run(&f, 1, length)
	}
	return x
}

func requireAllFreed(t *testing.T) {
	require.Eventually(t, func() bool {
		runtime.GC()
		routines.mutex.Lock()
		defer routines.mutex.Unlock()
		return codemem.Loaded() == 0 && len(routines.all) == 0
	}, 20*time.Second, time.Millisecond)
}

func TestLikeLoopsShareCodeUntilTheLastIsDropped(t *testing.T) {
	eachVectorSet(t, func(t *testing.T, set *simd.Set) {
		requireAllFreed(t)
		first, second, other := adding(set, 1), adding(set, 1), adding(set, 2)
		require.Equal(t, first.Name(), second.Name())
		require.NotEqual(t, first.Name(), other.Name())
		require.Equal(t, 2, codemem.Loaded())
		runtime.KeepAlive(first)
		runtime.KeepAlive(other)
		require.Eventually(t, func() bool { runtime.GC(); return codemem.Loaded() == 1 }, 20*time.Second, time.Millisecond)
		require.Equal(t, slices.Repeat([]float32{3}, length), afterRuns(second, 3))
		requireAllFreed(t)
	})
}

func TestGoroutinesRunCodeWhileOtherCodeIsCollected(t *testing.T) {
	eachVectorSet(t, func(t *testing.T, set *simd.Set) {
		var running sync.WaitGroup
		for range 4 {
			running.Add(1)
			go func() {
				defer running.Done()
				for i := range 40 {
					assert.Equal(t, slices.Repeat([]float32{float32(i % 5 * 300)}, length), afterRuns(adding(set, float32(i%5)), 300))
					runtime.GC()
				}
			}()
		}
		running.Wait()
	})
}
