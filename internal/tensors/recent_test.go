package tensors

import (
	"maps"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/mem"
)

// setLatest overrides the time of the latest result, so that no test depends on the clock.
func setLatest(fromNow time.Duration) {
	recent.Lock()
	defer recent.Unlock()
	recent.latest = time.Now().Add(fromNow)
}

func keptSizes() (sizes []int) {
	recent.Lock()
	defer recent.Unlock()
	for _, b := range recent.results {
		sizes = append(sizes, b.Size())
	}
	return sizes
}

// keep adds results that have only a size.
func keep(sizes ...int) {
	for _, size := range sizes {
		KeepRecent(mem.Buffer{Len: size, Type: mem.Bytes})
	}
	setLatest(time.Hour)
}

func requireEmptiedWhenIdle(t *testing.T) {
	setLatest(-idleTime)
	require.Eventually(t, func() bool {
		runtime.GC()
		return len(keptSizes()) == 0
	}, 10*time.Second, time.Millisecond)
}

func TestAResultStaysUntilEnoughNewerOnesHaveCome(t *testing.T) {
	const large = recentBytes
	defer requireEmptiedWhenIdle(t)
	keep(large, large+1, large+2, large+3, large+4)
	require.Equal(t, []int{large + 1, large + 2, large + 3, large + 4}, keptSizes())
}

func TestAResultStaysUntilEnoughNewerBytesHaveCome(t *testing.T) {
	const eighth = recentBytes / 8
	defer requireEmptiedWhenIdle(t)
	keep(1000, eighth, eighth, eighth, eighth, eighth, eighth, eighth)
	require.Equal(t, 1000, keptSizes()[0])
	keep(eighth)
	require.Len(t, keptSizes(), 8)
	require.NotContains(t, keptSizes(), 1000)
}

func TestEmptyResultsDoNotPileUp(t *testing.T) {
	const most = recentBytes / leastBytes
	defer requireEmptiedWhenIdle(t)
	keep(make([]int, most+10)...)
	require.Equal(t, most, len(keptSizes()))
}

func TestOnlyAnIdleListIsEmptied(t *testing.T) {
	for range 2 { // it must work again once it was emptied
		keep(1000)
		for range 3 {
			runtime.GC()
			time.Sleep(time.Millisecond) // for the finalizer
		}
		require.Equal(t, []int{1000}, keptSizes())
		requireEmptiedWhenIdle(t)
	}
}

func TestAGoroutineThatIsHeldUpKeepsItsLastResults(t *testing.T) {
	defer requireEmptiedWhenIdle(t)
	hasCome, goOn := make(chan bool), make(chan bool)
	defer close(goOn)
	go func() {
		for size := range 100 {
			KeepRecent(mem.Buffer{Len: size, Type: mem.Bytes}, mem.Buffer{Len: 1000 + size, Type: mem.Bytes})
		}
		hasCome <- true
		<-goOn
	}()
	<-hasCome
	keep(slices.Repeat([]int{recentBytes}, 10)...)
	require.NotContains(t, keptSizes(), 99)
	recent.Lock()
	defer recent.Unlock()
	require.Less(t, len(recent.callers), 10)
	require.True(t, slices.ContainsFunc(slices.Collect(maps.Values(recent.callers)), func(last lastResults) bool {
		return last.buffers[0].Len == 99 && last.buffers[1].Len == 1099
	}))
}
