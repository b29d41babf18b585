package cpu

import (
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/internal/cores"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/order"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

func denseIn(slot, offset, count int) kernel.Operand {
	l := mem.Dense(count)
	l.Offset = offset
	return kernel.Operand{Slot: slot, Layout: l}
}

func difference(dst, x, y kernel.Operand) kernel.Step {
	return &kernel.Fused{Rows: 1, Cols: dst.Layout.Count(), Code: []kernel.Instr{
		{Op: kernel.Load, At: x}, {Op: kernel.Load, At: y}, {Op: kernel.Map, Fn: pointwise.Sub, Y: 1}, {Op: kernel.Store, X: 2, At: dst},
	}}
}

func bitsOf(x []float32) []uint32 { return mem.As[uint32](mem.Of(mem.F32, x)) }

// Steps read even slots and write odd ones, or the reverse. Each sort overlaps at random within its own half of the memory.
func TestStepsSideBySideGiveWhatTheyDoInTurn(t *testing.T) {
	t.Setenv("AMP_DEBUG", "schedule")
	const slotCount, slotSize, half = 8, 20000, 50000
	rapid.Check(t, func(t *rapid.T) {
		rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		var steps []kernel.Step
		for range 2 + rng.IntN(150) {
			count, side := 1+rng.IntN([]int{50, slotSize}[rng.IntN(2)]), rng.IntN(2)
			operand := func(side int) kernel.Operand {
				return denseIn(2*rng.IntN(slotCount/2)+side, rng.IntN(slotSize-count+1), count)
			}
			steps = append(steps, difference(operand(side), operand(1-side), operand(1-side)))
		}
		loaded, err := available()[0].Load(steps, slotCount, nil)
		require.NoError(t, err)
		for range 3 {
			got, starts := make([]float32, 2*half), make([]int, slotCount)
			for i := range got {
				got[i] = rng.Float32()
			}
			want, slots := slices.Clone(got), make(kernel.Slots, slotCount)
			for slot := range slots {
				starts[slot] = slot%2*half + rng.IntN(half-slotSize)
				slots[slot] = mem.Of(mem.F32, got[starts[slot]:]).Data
			}
			for _, step := range steps {
				at := func(i int) []float32 {
					o := step.Operands()[i]
					return want[starts[o.Slot]+o.Layout.Offset:][:o.Layout.Count()]
				}
				for i, x, y, dst := 0, at(0), at(1), at(2); i < len(dst); i++ {
					dst[i] = x[i] - y[i]
				}
			}
			stop := cores.Pretend([]int{2, 7, 16, 64}[rng.IntN(4)])
			err := loaded.Run(slots)
			stop()
			require.NoError(t, err)
			require.True(t, slices.Equal(bitsOf(want), bitsOf(got)))
		}
	})
}

func TestStepsWaitOnlyForThoseWhoseBytesTheyShare(t *testing.T) {
	b := available()[0]
	packedB := kernel.Operand{Slot: 2, Type: mem.Bytes, Layout: mem.Dense(1)}
	lastWord := b.PackedSize(8, 8, mem.F32, false)/4 - 1
	var accesses [][]order.Access
	for _, step := range []kernel.Step{
		difference(denseIn(1, 0, 64), denseIn(0, 0, 64), denseIn(0, 0, 64)),
		difference(denseIn(1, 64, 64), denseIn(0, 0, 64), denseIn(0, 64, 64)),
		&kernel.Pack{K: 8, N: 8, Dst: packedB, Src: denseIn(1, 0, 64)},
		&kernel.Fused{Rows: 1, Cols: 8, Product: &kernel.Product{Batch: 1, M: 1, N: 8, Terms: []kernel.Term{{K: 8, A: denseIn(0, 0, 8), B: packedB, Packed: true}}}},
		difference(denseIn(2, lastWord, 1), denseIn(0, 0, 1), denseIn(0, 0, 1)),
		difference(denseIn(0, 127, 1), denseIn(3, 0, 1), denseIn(3, 0, 1)),
	} {
		accesses = append(accesses, order.AccessesOf(step, b))
	}
	o, memory := order.New(accesses), make([]float32, 4096)
	slotsAt := func(starts ...int) (slots kernel.Slots) {
		for _, start := range starts {
			slots = append(slots, mem.Of(mem.F32, memory[start:]).Data)
		}
		return slots
	}
	o.Update(slotsAt(0, 128, 1024, 256))
	require.Equal(t, [][]int32{{2}, {5}, {3, 4}, {4}, nil, nil}, o.After)
	o.Update(slotsAt(0, 128, 1024, 128))
	require.Equal(t, [][]int32{{2, 5}, {5}, {3, 4}, {4}, nil, nil}, o.After)
	o.Update(slotsAt(0, 128, 1024, 255))
	require.Equal(t, [][]int32{{2}, {5}, {3, 4}, {4}, nil, nil}, o.After)
}

// meeting is a job whose tasks return only when so many threads have come, or after a long wait.
type meeting struct {
	threads sync.Map
	count   atomic.Int32
	wanted  int
}

func (m *meeting) task(s *scratch, _ int) {
	if _, known := m.threads.LoadOrStore(s, true); !known {
		m.count.Add(1)
	}
	for start := time.Now(); int(m.count.Load()) < m.wanted && time.Since(start) < 10*time.Second; {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(time.Millisecond)
}

func TestIndependentStepsRunAtOnce(t *testing.T) {
	defer cores.Pretend(4)()
	m := &meeting{wanted: 4}
	step := prepared{run: func(w *worker, _ kernel.Slots) error {
		w.parallel(m, 1)
		return nil
	}}
	p := &section{schedule: newSchedule(slices.Repeat([]prepared{step}, 4), order.New(make([][]order.Access, 4)))}
	_, err := p.run(available()[0], nil)
	require.NoError(t, err)
	require.EqualValues(t, 4, m.count.Load())
}

func TestCallersShareTheCoresEqually(t *testing.T) {
	defer cores.Pretend(12)()
	b := available()[0]
	requireThreads := func(w *worker, threads int) {
		m := &meeting{wanted: threads}
		w.parallel(m, 40)
		require.EqualValues(t, threads, m.count.Load())
	}
	first := b.join()
	defer first.leave()
	requireThreads(first, 12)
	second, third := b.join(), b.join()
	for _, w := range []*worker{first, second, third} {
		requireThreads(w, 4)
	}
	third.leave()
	limited := b.WithThreads(2).(*backend).join()
	requireThreads(limited, 2)
	requireThreads(second, 5)
	limited.leave()
	second.leave()
	requireThreads(first, 12)
}

func TestTheFirstFailureIsReportedAndStopsWhatFollowsFromIt(t *testing.T) {
	t.Setenv("AMP_DEBUG", "schedule")
	defer cores.Pretend(7)()
	const size = 1 << 16
	lookUp := func(indices, picked int) kernel.Step {
		at := kernel.Operand{Slot: indices, Type: mem.Int, Layout: mem.Dense(1)}
		return &kernel.Gather{Outer: 1, Size: size, Inner: 1, Table: denseIn(0, 0, size), Indices: at, Picked: denseIn(3, picked, 1)}
	}
	// The first failure comes late, since it waits for a long chain. The last step reads its result.
	slow := difference(denseIn(0, 0, size), denseIn(0, 0, size), denseIn(0, 0, size))
	early := lookUp(2, 1).(*kernel.Gather)
	early.Table = denseIn(4, 0, size)
	steps := append(slices.Repeat([]kernel.Step{slow}, 20), lookUp(1, 0), early, difference(denseIn(3, 2, 1), denseIn(3, 0, 1), denseIn(3, 0, 1)))
	loaded, err := available()[0].Load(steps, 5, nil)
	require.NoError(t, err)
	first, second, results := []int{-1}, []int{-2}, []float32{1, 1, 1}
	slots := kernel.Slots{mem.Alloc(mem.F32, size).Data, mem.Of(mem.Int, first).Data, mem.Of(mem.Int, second).Data, mem.Of(mem.F32, results).Data, mem.Alloc(mem.F32, size).Data}
	for range 20 {
		var failure *kernel.StepError
		require.ErrorAs(t, loaded.Run(slots), &failure)
		require.Equal(t, 20, failure.Index)
		require.ErrorContains(t, failure, "index -1")
		require.Equal(t, []float32{1, 1, 1}, results)
	}
	first[0], second[0] = 0, 0
	require.NoError(t, loaded.Run(slots))
	require.Equal(t, []float32{0, 0, 0}, results)
}

func TestALaterStepThatFailsLastDoesNotHideTheFirstFailure(t *testing.T) {
	defer cores.Pretend(2)()
	p, both := &section{}, &meeting{wanted: 2}
	first := prepared{run: func(w *worker, _ kernel.Slots) error {
		w.parallel(both, 1)
		return errors.New("first")
	}}
	second := prepared{run: func(w *worker, _ kernel.Slots) error {
		w.parallel(both, 1)
		await(func() bool { return p.schedule.failedAt.Load() == 0 })
		return errors.New("second")
	}}
	p.schedule = newSchedule([]prepared{first, second}, order.New(make([][]order.Access, 2)))
	failedAt, err := p.run(available()[0], nil)
	require.EqualValues(t, 2, both.count.Load())
	require.EqualError(t, err, "first")
	require.Zero(t, failedAt)
}

func TestAPanicInAScheduledStepIsAnError(t *testing.T) {
	defer cores.Pretend(4)()
	step := prepared{run: func(*worker, kernel.Slots) error { panic("bug") }}
	p := &section{schedule: newSchedule(slices.Repeat([]prepared{step}, 9), order.New(make([][]order.Access, 9)))}
	failedAt, err := p.run(available()[0], nil)
	require.ErrorContains(t, err, "bug")
	require.Zero(t, failedAt)
}

func TestSchedulesRunFromManyGoroutines(t *testing.T) {
	t.Setenv("AMP_DEBUG", "schedule")
	defer cores.Pretend(9)()
	const chains, size, runs = 6, 20000, 150
	var callers sync.WaitGroup
	results := make([][]float32, 4)
	for caller := range results {
		var steps []kernel.Step
		for i := range 3 * chains {
			chain := denseIn(0, i%chains*size, size)
			steps = append(steps, difference(chain, chain, denseIn(1, 0, size)))
		}
		loaded, err := available()[0].Load(steps, 2, nil)
		require.NoError(t, err)
		results[caller] = make([]float32, chains*size)
		slots := kernel.Slots{mem.Of(mem.F32, results[caller]).Data, mem.Of(mem.F32, slices.Repeat([]float32{-1}, size)).Data}
		callers.Add(1)
		go func() {
			defer callers.Done()
			for range runs {
				if loaded.Run(slots) != nil {
					results[caller][0] = float32(math.NaN())
				}
			}
		}()
	}
	callers.Wait()
	for _, result := range results {
		require.True(t, slices.Equal(slices.Repeat([]float32{3 * runs}, chains*size), result))
	}
}

func TestIdleHelpersGiveUpTheirMemory(t *testing.T) {
	defer cores.Pretend(3)()
	w, m := available()[0].join(), &meeting{wanted: 3}
	var held atomic.Int32
	watch := func(a area) {
		held.Add(1)
		runtime.SetFinalizer(&a[0], func(*float32) { held.Add(-1) })
	}
	w.parallel(taskFunc(func(s *scratch, index int) {
		if m.task(s, index); s != &w.scratch {
			s.c = make(area, 1<<16)
			watch(s.c)
		}
	}), 3)
	w.leave()
	common := make(area, 1<<16)
	watch(common)
	giveBackCommon(common)
	require.EqualValues(t, 3, held.Load())
	require.Eventually(t, func() bool {
		runtime.GC()
		return held.Load() == 0
	}, time.Minute, idleTime/10)
}
