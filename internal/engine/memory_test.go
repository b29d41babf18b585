//go:build go1.24

package engine

import (
	"errors"
	"runtime"
	"slices"
	"testing"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// borrower computes 2x + 1, and passes 2x through a callee, which so sees the arena.
type borrower struct {
	*Program
	x, y []float32
	// seen is an address in the latest run's arena.
	seen weak.Pointer[byte]
	// during is called in the middle of a run.
	during func() error
}

func newBorrower(t *testing.T, e *Engine, count int, x float32) *borrower {
	p := &borrower{x: slices.Repeat([]float32{x}, count), y: make([]float32, count), during: func() error { return nil }}
	b := newBuilder()
	doubled := b.With(pointwise.Mul, b.Input(0, mem.F32, count), 2)
	copied := b.Add(ir.Value{Op: ir.Foreign, Args: []*ir.Value{doubled}, ArgTypes: []mem.Type{mem.F32}, Shape: []int{count}})
	g := b.Graph([]ir.Output{{Value: b.With(pointwise.Add, copied, 1), Port: 1}})
	p.Program = programOf(t, e, g, func(result mem.Buffer, args []mem.Buffer) error {
		p.seen = weak.Make((*byte)(args[0].Data))
		err := p.during()
		copy(mem.As[float32](result), mem.As[float32](args[0]))
		return err
	})
	p.Bind(0, mem.Of(mem.F32, p.x))
	p.Bind(1, mem.Of(mem.F32, p.y))
	return p
}

func (p *borrower) run(t *testing.T) {
	t.Helper()
	clear(p.y)
	require.NoError(t, p.Run())
	require.Equal(t, slices.Repeat([]float32{2*p.x[0] + 1}, len(p.y)), p.y)
}

func arenaSizes(e *Engine) (sizes []int) {
	for _, p := range e.memory.arenas.all {
		if a := p.Value(); a != nil && a.buffer.Len > 0 {
			sizes = append(sizes, a.buffer.Len)
		}
	}
	return sizes
}

func TestProgramsThatTakeTurnsShareOneArena(t *testing.T) {
	e := privateEngine(t)
	programs := []*borrower{newBorrower(t, e, 64, 1), newBorrower(t, e, 1024, 2), newBorrower(t, e, 1024, 3)}
	for range 2 {
		for _, p := range programs {
			p.run(t)
		}
	}
	require.Equal(t, []int{programs[1].Arena.Size}, arenaSizes(e))
	require.True(t, programs[1].seen == programs[2].seen)
}

func TestProgramsThatRunAtOnceHaveAnArenaEach(t *testing.T) {
	e := privateEngine(t)
	outer, inner := newBorrower(t, e, 64, 1), newBorrower(t, e, 64, 2)
	inner.run(t) // which now owns the arena that outer borrows
	outer.during = inner.Run
	outer.run(t)
	require.Len(t, arenaSizes(e), 2)
	require.True(t, outer.seen != inner.seen)
	runtime.KeepAlive(outer)
}

func TestARunThatFailsGivesItsArenaBack(t *testing.T) {
	e := privateEngine(t)
	failing, next := newBorrower(t, e, 64, 1), newBorrower(t, e, 64, 2)
	failing.during = func() error { return errors.New("bad luck") }
	require.EqualError(t, failing.Run(), "node node: bad luck")
	next.run(t)
	require.True(t, failing.seen == next.seen)
	runtime.KeepAlive(failing)
}

func TestASmallProgramOnlyBorrowsALargeArena(t *testing.T) {
	e := privateEngine(t)
	large, small := newBorrower(t, e, 4096, 1), newBorrower(t, e, 64, 2)
	large.run(t)
	small.run(t)
	runtime.GC()
	require.Equal(t, []int{large.Arena.Size}, arenaSizes(e))

	large.Close()
	runtime.GC()
	require.Empty(t, arenaSizes(e))
	for _, slot := range small.Arena.Slots {
		require.Zero(t, small.slots[slot])
	}
	small.run(t)
	require.Equal(t, []int{small.Arena.Size}, arenaSizes(e))
	runtime.KeepAlive(small)
}

func TestASmallProgramDoesNotKeepALargeArenaAlive(t *testing.T) {
	e := privateEngine(t)
	large, small := newBorrower(t, e, 4096, 1), newBorrower(t, e, 64, 2)
	large.run(t)
	small.run(t)
	large.Close()
	runtime.GC()
	require.Nil(t, small.seen.Value())
	runtime.KeepAlive(small)
}

func TestAnAcceleratorGetsAllItsMemoryBack(t *testing.T) {
	device := newAccelerator(t)
	e := On(hostOf(t), device)
	shared := e.Share(e.Host)
	small, large, twin := newBorrower(t, e, 64, 1), newBorrower(t, shared, 1024, 2), newBorrower(t, e, 1024, 3)
	for _, p := range []*borrower{small, large, twin} {
		p.run(t)
	}
	large.Close()
	require.Equal(t, []int{twin.Arena.Size}, arenaSizes(e))
	twin.Close()
	require.Empty(t, arenaSizes(e))
	small.run(t)
	small.Close()
	require.Empty(t, device.live)

	require.NoError(t, e.Close())
	require.Zero(t, device.closed)
	require.NoError(t, shared.Close())
	require.Equal(t, 1, device.closed)
}

// product multiplies the identity by a frozen 2×2 matrix, and so shows the copy of that.
type product struct {
	*Program
	w, y []float32
}

func newProduct(t *testing.T, e *Engine, transposed bool, w ...float32) *product {
	b := newBuilder()
	frozen := b.Add(ir.Value{Op: ir.Input, Port: 1, Shape: []int{2, 2}, Frozen: true})
	if transposed {
		frozen = b.Transpose(frozen, 1, 0)
	}
	g := b.Graph([]ir.Output{{Value: b.MatMul(b.Input(0, mem.F32, 2, 2), frozen, mem.F32), Port: 2}})
	p := &product{programOf(t, e, g), w, make([]float32, 4)}
	p.Bind(0, mem.Of(mem.F32, []float32{1, 0, 0, 1}))
	p.Bind(1, mem.Of(mem.F32, p.w))
	p.Bind(2, mem.Of(mem.F32, p.y))
	return p
}

// requireResult returns the memory of the copy that the run has read.
func (p *product) requireResult(t *testing.T, want ...float32) unsafe.Pointer {
	t.Helper()
	require.NoError(t, p.Run())
	require.Equal(t, want, p.y)
	require.Len(t, p.copies, 1)
	return p.copies[0].buffer.Data
}

func onBothDevices(t *testing.T, test func(*testing.T, *Engine)) {
	t.Run("host", func(t *testing.T) { test(t, privateEngine(t)) })
	t.Run("accelerator", func(t *testing.T) {
		device := newAccelerator(t)
		test(t, On(hostOf(t), device))
		require.Empty(t, device.live)
	})
}

func TestEqualFrozenInputsShareOneCopy(t *testing.T) {
	onBothDevices(t, func(t *testing.T, e *Engine) {
		first, equal, turned := newProduct(t, e, false, 1, 2, 3, 4), newProduct(t, e, false, 1, 2, 3, 4), newProduct(t, e, true, 1, 2, 3, 4)
		copied := first.requireResult(t, 1, 2, 3, 4)
		require.Equal(t, copied, equal.requireResult(t, 1, 2, 3, 4))
		require.NotEqual(t, copied, turned.requireResult(t, 1, 3, 2, 4))

		first.Close()
		require.Equal(t, copied, equal.requireResult(t, 1, 2, 3, 4))
		equal.Close()
		turned.Close()
		first.requireResult(t, 1, 2, 3, 4)
		first.Close()
	})
}

func TestAChangedFrozenInputFindsNoStaleCopy(t *testing.T) {
	onBothDevices(t, func(t *testing.T, e *Engine) {
		changing, staying := newProduct(t, e, false, 1, 2, 3, 4), newProduct(t, e, false, 1, 2, 3, 4)
		changing.requireResult(t, 1, 2, 3, 4)
		staying.requireResult(t, 1, 2, 3, 4)

		changing.w[3] = 9
		later := newProduct(t, e, false, changing.w...) // on the same memory
		copied := later.requireResult(t, 1, 2, 3, 9)
		changing.Thaw()
		require.Equal(t, copied, changing.requireResult(t, 1, 2, 3, 9))
		staying.requireResult(t, 1, 2, 3, 4)
		for _, p := range []*product{changing, staying, later} {
			p.Close()
		}
	})
}

func TestAFrozenCopyEndsWithItsPrograms(t *testing.T) {
	e := privateEngine(t)
	p := newProduct(t, e, false, 1, 2, 3, 4)
	copied := weak.Make((*byte)(p.requireResult(t, 1, 2, 3, 4)))
	runtime.GC()
	require.Nil(t, copied.Value())

	newProduct(t, e, false, 5, 6, 7, 8).requireResult(t, 5, 6, 7, 8)
	require.Len(t, e.memory.frozen.all, 1)
}
