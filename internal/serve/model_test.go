package serve

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

const (
	xPort = ir.FirstFreePort + iota
	wPort
	yPort
)

func hostOf(t *testing.T) kernel.Backend {
	host, err := cpu.Backend()
	require.NoError(t, err)
	return host
}

// sourceOf returns y = after(x·w), for 3 rows. The product takes a row (a, b) to (a + 3b, 2a + 4b).
func sourceOf(after func(*ir.Builder, *ir.Value) *ir.Value) *Source {
	b := &ir.Builder{Origin: &ir.Origin{Name: "layer"}}
	w := b.Input(wPort, mem.F32, 2, 2)
	y := after(b, b.MatMul(b.Input(xPort, mem.F32, 3, 2), w, mem.F32))
	return &Source{
		Graph:  b.Graph([]ir.Output{{Value: y, Port: yPort}}),
		Inputs: []Port{{"x", xPort, []int{3, 2}}}, Outputs: []Port{{"y", yPort, y.Shape}},
		Weights: []Weight{{Name: "w", Port: wPort, Shape: []int{2, 2}, Buffer: mem.Of(mem.F32, []float32{1, 2, 3, 4})}},
	}
}

func unchanged(_ *ir.Builder, y *ir.Value) *ir.Value { return y }

func modelOf(t *testing.T, s *Source) *Model {
	m, err := New(s, hostOf(t))
	require.NoError(t, err)
	return m
}

func run(m *Model, size *Size, x []float32) ([]float32, error) {
	y := make([]float32, len(x))
	return y, m.Run(Call{Size: size, Inputs: []mem.Buffer{mem.Of(mem.F32, x)}, Outputs: []mem.Buffer{mem.Of(mem.F32, y)}})
}

// assertProduct may be called from any goroutine.
func assertProduct(t *testing.T, m *Model, size *Size, rows int, a float32) {
	var x, want []float32
	for b := range rows {
		x = append(x, a, float32(b))
		want = append(want, a+3*float32(b), 2*a+4*float32(b))
	}
	y, err := run(m, size, x)
	assert.NoError(t, err)
	assert.Equal(t, want, y)
}

func assertResized(t *testing.T, m *Model, rows int, a float32) {
	size, err := m.Sized(rows, nil)
	if assert.NoError(t, err) {
		assertProduct(t, m, size, rows, a)
	}
}

func atOnce(count int, body func(i int)) {
	var all sync.WaitGroup
	for i := range count {
		all.Add(1)
		go func() {
			defer all.Done()
			body(i)
		}()
	}
	all.Wait()
}

func TestGoroutinesRunAnyNumberOfRows(t *testing.T) {
	m := modelOf(t, sourceOf(unchanged))
	atOnce(4, func(i int) {
		assertProduct(t, m, m.own, 3, float32(i))
		for _, rows := range []int{1, 7, 2, 7, 7, 1} {
			assertResized(t, m, rows, float32(i))
		}
	})
	require.Equal(t, 3, m.CompiledSizes())
}

func TestAModelThatMixesItsRowsHasNoOtherSize(t *testing.T) {
	m := modelOf(t, sourceOf(func(b *ir.Builder, y *ir.Value) *ir.Value {
		return b.Onto(pointwise.Sub, y, b.Reduce(pointwise.Add, y, 0))
	}))
	_, err := m.Sized(5, nil)
	require.ErrorContains(t, err, "layer")
	y, err := run(m, m.own, []float32{1, 0, 0, 1, 0, 0})
	require.NoError(t, err)
	require.Equal(t, []float32{-3, -4, -1, -2, -4, -6}, y)
}

func withCallee(callee func() error) *Source {
	s := sourceOf(func(b *ir.Builder, y *ir.Value) *ir.Value {
		return b.Add(ir.Value{Op: ir.Foreign, Args: []*ir.Value{y}, ArgTypes: []mem.Type{mem.F32}, Shape: y.Shape})
	})
	s.Callees = kernel.Callees{func(result mem.Buffer, args []mem.Buffer) error {
		copy(mem.As[float32](result), mem.As[float32](args[0]))
		return callee()
	}}
	return s
}

func TestTheGraphsOwnOpsServeOneRunAtATime(t *testing.T) {
	var inside atomic.Int32
	m := modelOf(t, withCallee(func() error {
		defer inside.Add(-1)
		assert.EqualValues(t, 1, inside.Add(1))
		runtime.Gosched()
		return nil
	}))
	atOnce(16, func(i int) { assertProduct(t, m, m.own, 3, float32(i)) })
}

func TestAModelOutlastsARunThatFails(t *testing.T) {
	failure := errors.New("bad luck")
	m := modelOf(t, withCallee(func() error { return failure }))
	_, err := run(m, m.own, make([]float32, 6))
	require.EqualError(t, err, "node layer: bad luck")
	failure = nil
	assertProduct(t, m, m.own, 3, 1)
}

func TestEachRunDrawsOtherRandomNumbers(t *testing.T) {
	m := modelOf(t, sourceOf(func(b *ir.Builder, y *ir.Value) *ir.Value {
		return b.Map(pointwise.Add, y, b.Uniform(ir.KeyPort, 0, y))
	}))
	first, err := run(m, m.own, make([]float32, 6))
	require.NoError(t, err)
	second, err := run(m, m.own, make([]float32, 6))
	require.NoError(t, err)
	require.NotEqual(t, first, second)
}

func TestTheSizeThatWasUsedLongestAgoIsDropped(t *testing.T) {
	var r recent
	compiles := func(rows int) (compiled bool) {
		_, err := r.get(fmt.Sprint(rows), func() (*Size, error) {
			compiled = true
			return new(Size), nil
		})
		require.NoError(t, err)
		return compiled
	}
	for rows := range mostRecent {
		require.True(t, compiles(rows))
	}
	require.False(t, compiles(0))
	require.True(t, compiles(mostRecent))
	require.False(t, compiles(0))
	require.True(t, compiles(1))
	require.Len(t, r.entries, mostRecent)
}

// accelerator is the CPU, with memory and sequences that must be given back.
type accelerator struct {
	kernel.Device
	live           map[unsafe.Pointer]bool
	loaded, closed int
	// room is how many buffers may be live.
	room int
}

func newAccelerator(t *testing.T, room int) *accelerator {
	return &accelerator{Device: hostOf(t), live: map[unsafe.Pointer]bool{}, room: room}
}

func (a *accelerator) Name() string           { return "accelerator" }
func (a *accelerator) SharesHostMemory() bool { return false }
func (a *accelerator) Free(b mem.Buffer)      { delete(a.live, b.Data) }

func (a *accelerator) Alloc(t mem.Type, n int) (mem.Buffer, error) {
	if len(a.live) == a.room {
		return mem.Buffer{}, errors.New("no room")
	}
	b := mem.Alloc(t, n)
	a.live[b.Data] = true
	return b, nil
}

func (a *accelerator) Close() error {
	a.closed++
	return nil
}

type sequence struct {
	kernel.Sequence
	device *accelerator
}

func (a *accelerator) Load(steps []kernel.Step, slots int, callees kernel.Callees) (kernel.Sequence, error) {
	loaded, err := a.Device.Load(steps, slots, callees)
	a.loaded++
	return sequence{loaded, a}, err
}

func (s sequence) Close() {
	s.device.loaded--
	s.Sequence.Close()
}

func TestAnAcceleratorHoldsFewProgramsAndNothingAfterClose(t *testing.T) {
	onHost, device := modelOf(t, sourceOf(unchanged)), newAccelerator(t, 100)
	m, err := onHost.On(device)
	require.NoError(t, err)
	atOnce(mostPrograms+2, func(i int) { assertResized(t, m, 1+i, 2) })
	require.Equal(t, mostPrograms, device.loaded)

	require.NoError(t, m.Close())
	require.NoError(t, m.Close())
	require.Empty(t, device.live)
	require.Zero(t, device.loaded)
	require.Equal(t, 1, device.closed)
	_, err = run(m, m.own, make([]float32, 6))
	require.EqualError(t, err, "the model is closed")

	require.NoError(t, onHost.Close())
	assertProduct(t, onHost, onHost.own, 3, 1)
}

func TestAnAcceleratorThatIsTooSmallIsClosed(t *testing.T) {
	s, device := sourceOf(unchanged), newAccelerator(t, 1)
	s.Weights = slices.Repeat(s.Weights, 2)
	_, err := modelOf(t, s).On(device)
	require.EqualError(t, err, `weight "w": no room`)
	require.Empty(t, device.live)
	require.Equal(t, 1, device.closed)
}

func TestAnAcceleratorGetsReorderedWeightsInTheirOwnOrder(t *testing.T) {
	const side = 96
	b, weight := &ir.Builder{Origin: &ir.Origin{Name: "layer"}}, make([]float32, side*side)
	for i := range weight {
		weight[i] = float32(i)
	}
	y := b.MatMul(b.Input(xPort, mem.F32, 2, side), b.SwapLast(b.Input(wPort, mem.F32, side, side)), mem.F32)
	s := &Source{
		Graph:  b.Graph([]ir.Output{{Value: y, Port: yPort}}),
		Inputs: []Port{{"x", xPort, []int{2, side}}}, Outputs: []Port{{"y", yPort, y.Shape}},
		Weights: []Weight{{Name: "w", Port: wPort, Shape: []int{side, side}, Buffer: mem.Of(mem.F32, weight)}},
	}
	require.NoError(t, s.Reorder(hostOf(t)))
	onHost := modelOf(t, s)
	moved, err := onHost.On(newAccelerator(t, 100))
	require.NoError(t, err)
	x, want := make([]float32, 2*side), make([]float32, 2*side)
	x[5], x[side+70] = 1, 1
	for i := range side {
		want[i], want[side+i] = float32(i*side+5), float32(i*side+70)
	}
	for _, m := range []*Model{onHost, moved} {
		got, err := run(m, m.own, x)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}
