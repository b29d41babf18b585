package quantise

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// round takes a matrix of two rows.
func round(t *testing.T, w Weight, numbers ...float32) (elements []uint8, scale []float32, err error) {
	host, err := cpu.Backend()
	require.NoError(t, err)
	rounded, factors, err := w.Round(host, mem.Of(mem.F32, numbers).Whole(), []int{2, len(numbers) / 2})
	if err != nil {
		return nil, nil, err
	}
	return mem.As[uint8](rounded), mem.As[float32](factors), nil
}

func TestTheLargestOfAChannelBecomesTheLargestOfTheFormat(t *testing.T) {
	// In E4M3, 0x7e is 448 and 0x38 is 1. In E5M2, 0x7b is 57344 and 0x58 is 128.
	for name, c := range map[string]struct {
		weight   Weight
		elements []uint8
		scale    []float32
	}{
		"by column": {Weight{Type: mem.E4M3, ScaleShape: []int{1, 2}}, []uint8{0x7e, 0x76, 0x38, 0xfe}, []float32{1, 2}},
		"by row":    {Weight{Type: mem.E4M3, ScaleShape: []int{2, 1}}, []uint8{0x7e, 0x7e, 0x30, 0xfe}, []float32{1, 2}},
		"one scale": {Weight{Type: mem.E4M3, ScaleShape: []int{1, 1}}, []uint8{0x76, 0x76, 0x30, 0xfe}, []float32{2}},
		"E5M2":      {Weight{Type: mem.E5M2, ScaleShape: []int{1, 2}}, []uint8{0x7b, 0x77, 0x58, 0xfb}, []float32{1.0 / 128, 1.0 / 64}},
	} {
		elements, scale, err := round(t, c.weight, 448, 448, 1, -896)
		require.NoError(t, err, name)
		require.Equal(t, c.elements, elements, name)
		require.Equal(t, c.scale, scale, name)
	}
}

func TestElementsRoundToTheNearestAndTiesToEven(t *testing.T) {
	// From 16, which is 0x58, E4M3 goes in steps of 2.
	elements, _, err := round(t, Weight{Type: mem.E4M3, ScaleShape: []int{1, 1}}, 448, 16.9, 17, 17.1, 19, -19)
	require.NoError(t, err)
	require.Equal(t, []uint8{0x7e, 0x58, 0x58, 0x59, 0x5a, 0xda}, elements)
}

// A scale of 0 would make the elements 0/0, and the kernels read a subnormal one as 0.
func TestAChannelOfZerosOrTinyNumbersHasANormalScale(t *testing.T) {
	elements, scale, err := round(t, Weight{Type: mem.E4M3, ScaleShape: []int{1, 3}},
		0, 0x1p-126, 448,
		0, -0x1p-125, 1)
	require.NoError(t, err)
	require.Equal(t, []uint8{0, 0x38, 0x7e, 0, 0xc0, 0x38}, elements)
	require.Equal(t, []float32{0x1p-126, 0x1p-126, 1}, scale)
}

func TestNoScaleFitsInfOrNaN(t *testing.T) {
	for _, x := range []float64{math.Inf(1), math.Inf(-1), math.NaN()} {
		_, _, err := round(t, Weight{Type: mem.E4M3, ScaleShape: []int{1, 1}}, 1, float32(x))
		require.ErrorIs(t, err, store.ErrOverflow)
	}
}

func times(b *irtest.Builder, x, y *ir.Value) *ir.Value { return b.MatMul(x, y, mem.F32) }

// indexPort holds the indices of a lookup.
const indexPort = 50

func lookUp(b *irtest.Builder, w *ir.Value) *ir.Value {
	return b.Gather(b.Reshape(w, 1, 4, 6), b.Input(indexPort, mem.Int, 3))
}

// readers holds ways to read a 4×6 weight, and the shape of the scale that each allows.
var readers = map[string]struct {
	scale []int
	read  func(b *irtest.Builder, w *ir.Value) *ir.Value
}{
	"on the right": {[]int{1, 6}, func(b *irtest.Builder, w *ir.Value) *ir.Value { return times(b, b.Port(3, 4), w) }},
	"on the left":  {[]int{4, 1}, func(b *irtest.Builder, w *ir.Value) *ir.Value { return times(b, w, b.Port(6, 3)) }},
	"transposed":   {[]int{4, 1}, func(b *irtest.Builder, w *ir.Value) *ir.Value { return times(b, b.Port(3, 6), b.SwapLast(w)) }},
	"sliced": {[]int{1, 6}, func(b *irtest.Builder, w *ir.Value) *ir.Value {
		return times(b, b.Port(3, 4), b.Slice(w, ir.Box{0, 1, 1, 2}, 4, 3))
	}},
	"as a batch": {[]int{1, 6}, func(b *irtest.Builder, w *ir.Value) *ir.Value {
		return times(b, b.Port(2, 3, 2), b.Reshape(w, 2, 2, 6))
	}},
	"summed along both axes": {[]int{1, 1}, func(b *irtest.Builder, w *ir.Value) *ir.Value {
		return times(b, times(b, b.Port(3, 4), w), b.SwapLast(w))
	}},
	"reshaped across its axes": {[]int{1, 1}, func(b *irtest.Builder, w *ir.Value) *ir.Value {
		return times(b, b.Port(2, 8), b.Reshape(w, 8, 3))
	}},
	"as both operands": {[]int{4, 1}, func(b *irtest.Builder, w *ir.Value) *ir.Value { return times(b, w, b.SwapLast(w)) }},
	"as an embedding that is also the output layer": {[]int{4, 1}, func(b *irtest.Builder, w *ir.Value) *ir.Value {
		return times(b, b.Reshape(lookUp(b, w), 3, 6), b.SwapLast(w))
	}},
}

func TestScalesAfterAProductEqualScalesOnItsWeight(t *testing.T) {
	const scalePort = 60
	for name, c := range readers {
		t.Run(name, func(t *testing.T) {
			b := irtest.New()
			w := b.Port(4, 6)
			g := b.Giving(c.read(b, w))
			require.Equal(t, c.scale, ScaleShapes(g)[w.Port])
			quantised := Apply(g, map[int]Weight{w.Port: {Type: mem.E4M3, ScalePort: scalePort, ScaleShape: c.scale}})
			require.NoError(t, quantised.Verify())

			ports := irtest.Ports{}
			for _, v := range g.Values {
				if v.Op == ir.Input {
					ports[v.Port] = irtest.Numbers(v.Count(), v.Port)
				}
			}
			ports[indexPort] = []float64{3, 0, 3}
			scale := []float64{2, 3, 5, 7, 11, 13}[:mem.Count(c.scale)]
			ports[scalePort] = scale
			got := irtest.Evaluate(quantised, ports)
			for i := range ports[w.Port] {
				row, col := i/6%c.scale[0], i%6%c.scale[1]
				ports[w.Port][i] *= scale[row*c.scale[1]+col]
			}
			require.Equal(t, irtest.Evaluate(g, ports), got)
		})
	}
}

// Before it is scaled, a result is hundreds of times too large, and could overflow in fp16.
func TestAResultIsRoundedOnlyOnceItIsScaled(t *testing.T) {
	b := irtest.New()
	x, w := b.Port(3, 4), b.Port(4, 6)
	product := b.MatMul(x, w, mem.F16)
	product.Type, product.Pinned = mem.F16, true
	quantised := Apply(b.Giving(product), map[int]Weight{w.Port: {Type: mem.E4M3, ScalePort: 9, ScaleShape: []int{1, 6}}})
	irtest.Require(t, quantised, `
		%0 = input fp32[3 4] port=0
		%1 = input e4m3[4 6] port=1
		%2 = input fp32[1 6] port=9
		%3 = broadcast fp32[4 6] %2
		%4 = slice fp32[1 6] %3 [0 0 1 1]
		%5 = matmul fp32[3 6] %0 %1 round=fp16
		%6 = broadcast fp32[3 6] %4
		%7 = mul fp16[3 6] %5 %6 pinned
		port 2 <- %7`)
}

func TestWeightsThatStayAsTheyAre(t *testing.T) {
	for name, build := range map[string]func(b *irtest.Builder, w, product *ir.Value) *ir.Graph{
		"a map reads it too": func(b *irtest.Builder, w, product *ir.Value) *ir.Graph { return b.Giving(product, b.Map(pw.Neg, w)) },
		"it is an output":    func(b *irtest.Builder, w, product *ir.Value) *ir.Graph { return b.Giving(product, b.SwapLast(w)) },
		"no product reads it": func(b *irtest.Builder, w, _ *ir.Value) *ir.Graph {
			return b.Giving(lookUp(b, w))
		},
		"it is the image of a convolution": func(b *irtest.Builder, w, _ *ir.Value) *ir.Graph {
			sliding := ir.Sliding{Size: [2]int{2, 2}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Out: [2]int{3, 5}}
			windows := b.Window(b.Reshape(w, 1, 4, 6, 1), sliding)
			return b.Giving(times(b, b.Reshape(windows, 15, 4), b.Port(4, 2)))
		},
	} {
		b := irtest.New()
		w := b.Port(4, 6)
		require.NotContains(t, ScaleShapes(build(b, w, times(b, b.Port(3, 4), w))), w.Port, name)
	}
}
