package conformance

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

func rounded(t mem.Type, x float64) float64 {
	switch t {
	case mem.BF16:
		return float64(half.FromBF16(half.ToBF16(float32(x))))
	case mem.F16:
		return float64(half.FromF16(half.ToF16(float32(x))))
	}
	return float64(float32(x))
}

var unitRoundoff = map[mem.Type]float64{mem.F32: 0x1p-24, mem.F64: 0x1p-24, mem.BF16: 0x1p-8, mem.F16: 0x1p-11}

func encode(t mem.Type, numbers []float64) mem.Buffer {
	b := mem.Alloc(t, len(numbers))
	for i, x := range numbers {
		switch t {
		case mem.F32:
			mem.As[float32](b)[i] = float32(x)
		case mem.BF16:
			mem.As[uint16](b)[i] = half.ToBF16(float32(x))
		case mem.F16:
			mem.As[uint16](b)[i] = half.ToF16(float32(x))
		case mem.F64:
			mem.As[float64](b)[i] = x
		case mem.Int:
			mem.As[int](b)[i] = int(x)
		}
	}
	return b
}

func decode(b mem.Buffer, i int) float64 {
	switch b.Type {
	case mem.BF16:
		return float64(half.FromBF16(mem.As[uint16](b)[i]))
	case mem.F16:
		return float64(half.FromF16(mem.As[uint16](b)[i]))
	case mem.F64:
		return mem.As[float64](b)[i]
	}
	return float64(mem.As[float32](b)[i])
}

// rig holds the operands of a step under test, on the device.
type rig struct {
	Subject
	t       *rapid.T
	rng     *rand.Rand
	slots   kernel.Slots
	buffers []mem.Buffer
	callees kernel.Callees
}

func newRig(t *rapid.T, s Subject) *rig {
	return &rig{Subject: s, t: t, rng: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))}
}

func (r *rig) free() {
	for _, b := range r.buffers {
		if r.Guarded == nil {
			r.Device.Free(b)
		}
	}
	require.NoError(r.t, r.Device.Wait())
}

func (r *rig) floatType() mem.Type { return mem.Type(r.rng.IntN(4)) }

func (r *rig) size(limit int) int {
	return 1 + r.rng.IntN([]int{4, 20, 70, limit}[r.rng.IntN(4)])
}

// send returns a copy of host on the device.
func (r *rig) send(host mem.Buffer) kernel.Operand {
	b := host
	if r.Guarded != nil {
		b.Data = mem.Of(mem.Bytes, r.Guarded(r.t, host.Size(), r.rng.IntN(4) > 0)).Data
	} else {
		var err error
		b, err = r.Device.Alloc(host.Type, host.Len)
		require.NoError(r.t, err)
	}
	r.Device.Upload(b, host)
	r.slots, r.buffers = append(r.slots, b.Data), append(r.buffers, b)
	return kernel.Operand{Slot: len(r.slots) - 1, Type: b.Type, Layout: mem.Dense(b.Len)}
}

func (r *rig) fetch(slot int) mem.Buffer {
	host := mem.Alloc(r.buffers[slot].Type, r.buffers[slot].Len)
	r.Device.Download(host, r.buffers[slot])
	require.NoError(r.t, r.Device.Wait())
	return host
}

func (r *rig) dense(t mem.Type, numbers ...float64) kernel.Operand { return r.send(encode(t, numbers)) }

// operand returns random numbers of the given shape. Its axes may be cut in
// two, and lie in any order, with gaps.
func (r *rig) operand(t mem.Type, shape ...int) kernel.Operand {
	var l mem.Layout
	for _, size := range shape {
		if factor := 2 + r.rng.IntN(6); size%factor == 0 && r.rng.IntN(2) == 0 {
			l.Shape, size = append(l.Shape, factor), size/factor
		}
		l.Shape = append(l.Shape, size)
	}
	order := r.rng.Perm(len(l.Shape))
	if r.rng.IntN(2) == 0 {
		slices.Sort(order)
	}
	l.Strides = make([]int, len(order))
	stride := 1 + r.rng.IntN(8)/7
	for _, axis := range slices.Backward(order) {
		l.Strides[axis] = stride
		stride = stride*l.Shape[axis] + r.rng.IntN(2)*r.rng.IntN(4)
	}
	numbers := make([]float64, l.At(l.Count()-1)+1)
	for i := range numbers {
		numbers[i] = float64(float32(r.rng.NormFloat64()))
	}
	o := r.dense(t, numbers...)
	o.Layout = l
	return o
}

func (r *rig) values(o kernel.Operand) []float64 {
	all, out := r.fetch(o.Slot), make([]float64, o.Layout.Count())
	for i := range out {
		out[i] = decode(all, o.Layout.At(i))
	}
	return out
}

func (r *rig) try(device kernel.Device, steps ...kernel.Step) error {
	sequence, err := device.Load(steps, len(r.slots), r.callees)
	require.NoError(r.t, err)
	defer sequence.Close()
	return errors.Join(sequence.Run(r.slots), device.Wait())
}

// run runs the step, on the twin too, and returns the results.
func (r *rig) run(step kernel.Step, results ...kernel.Operand) (values [][]float64) {
	var before []mem.Buffer
	for _, result := range results {
		before = append(before, r.fetch(result.Slot))
	}
	require.NoError(r.t, r.try(r.Device, step))
	for _, result := range results {
		values = append(values, r.values(result))
	}
	if r.Twin == nil {
		return values
	}
	for i, result := range results {
		r.Device.Upload(r.buffers[result.Slot], before[i])
	}
	require.NoError(r.t, r.try(r.Twin, step))
	sameBits := func(x, y float64) bool { return math.Float64bits(x) == math.Float64bits(y) }
	for i, result := range results {
		if !slices.EqualFunc(values[i], r.values(result), sameBits) {
			r.t.Fatal("the result depends on the number of threads")
		}
	}
	return values
}

func (r *rig) requireClose(want, got []float64, t mem.Type, slack float64) {
	for i := range want {
		if !(math.Abs(got[i]-want[i]) <= unitRoundoff[t]*math.Abs(want[i])+slack) {
			r.t.Fatalf("element %d: got %v, want %v", i, got[i], want[i])
		}
	}
}
