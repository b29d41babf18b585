package dtypes_test

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/dtypes"
	_ "github.com/ampgorgonia/amp/internal/seeded"
)

var formats = []struct {
	dtype  tensor.Dtype
	round  func(float64) uint16
	widen  func(uint16) float64
	number func(float64) any
}{
	{
		dtypes.BFloat16, func(x float64) uint16 { return dtypes.NewBF16(x).Bits() },
		func(bits uint16) float64 { return float64(dtypes.BF16FromBits(bits).Float32()) }, func(x float64) any { return dtypes.NewBF16(x) },
	},
	{
		dtypes.Float16, func(x float64) uint16 { return dtypes.NewF16(x).Bits() },
		func(bits uint16) float64 { return float64(dtypes.F16FromBits(bits).Float32()) }, func(x float64) any { return dtypes.NewF16(x) },
	},
}

func convert(t require.TestingT, x tensor.Tensor, to ...tensor.Dtype) (out *tensor.Dense) {
	for _, dt := range to {
		var err error
		out, err = dtypes.Convert(x, dt)
		require.NoError(t, err)
		x = out
	}
	return out
}

// Going through float32 would round the neighbours of a tie onto the tie.
func TestRoundsOnceFromFloat64(t *testing.T) {
	for _, f := range formats {
		limits, err := dtypes.LimitsOf(f.dtype)
		require.NoError(t, err)
		var in, want []float64
		for i := range 1 << 16 {
			bits := uint16(i)
			low, high := f.widen(bits), f.widen(bits+1)
			if math.IsNaN(low) || math.IsInf(low, 0) {
				require.Equal(t, fmt.Sprint(low), fmt.Sprint(f.widen(f.round(low))))
				continue
			}
			tie := (low + high) / 2
			if math.Abs(low) == limits.Max {
				tie = low + (low-f.widen(bits-1))/2
			}
			in = append(in, low, math.Nextafter(tie, 0), tie, math.Nextafter(tie, high))
			want = append(want, low, low, f.widen(bits+bits&1), high)
		}
		got := convert(t, tensor.New(tensor.WithBacking(in)), f.dtype, tensor.Float64).Float64s()
		for i, x := range in {
			if bits := math.Float64bits(want[i]); math.Float64bits(got[i]) != bits || math.Float64bits(f.widen(f.round(x))) != bits {
				t.Fatalf("%v of %v: got %v and %v, want %v", f.dtype, x, got[i], f.widen(f.round(x)), want[i])
			}
		}
		require.True(t, math.IsInf(f.widen(f.round(-1e300)), -1))
		require.Equal(t, uint16(0x8000), f.round(-1e-300))
		require.Equal(t, limits.SmallestSubnormal, f.widen(1))
		require.Equal(t, 1+limits.Epsilon, f.widen(f.round(1)+1))
		require.Equal(t, limits.SmallestNormal, limits.SmallestSubnormal/limits.Epsilon)
	}
}

func TestConvertsViews(t *testing.T) {
	all := rapid.SampledFrom([]tensor.Dtype{tensor.Float64, tensor.Float32, dtypes.BFloat16, dtypes.Float16})
	rapid.Check(t, func(t *rapid.T) {
		shape := rapid.SliceOfN(rapid.IntRange(2, 6), 1, 3).Draw(t, "shape")
		counting := tensor.New(tensor.WithShape(shape...), tensor.WithBacking(tensor.Range(tensor.Float64, 0, tensor.Shape(shape).TotalSize())))
		cuts := make([]tensor.Slice, len(shape))
		for axis, size := range shape {
			first := rapid.IntRange(0, size-1).Draw(t, "first")
			cuts[axis] = G.S(first, rapid.IntRange(first+1, size).Draw(t, "end"))
		}
		turn := rapid.Bool().Draw(t, "turn")
		view := func(x *tensor.Dense) tensor.Tensor {
			v, err := x.Slice(cuts...)
			require.NoError(t, err)
			if turn && v.Dims() > 1 && !v.Shape().IsVectorLike() {
				require.NoError(t, v.T())
			}
			return v
		}
		want, got := view(counting), convert(t, view(convert(t, counting, all.Draw(t, "from"))), all.Draw(t, "to"), tensor.Float64)
		require.Equal(t, []int(want.Shape()), append([]int{}, got.Shape()...))
		for i := range want.Shape().TotalSize() {
			index, err := tensor.Itol(i, got.Shape(), got.Shape().CalcStrides())
			require.NoError(t, err)
			x, err := want.At(index...)
			require.NoError(t, err)
			require.Equal(t, x, got.Get(i))
		}
	})
}

func TestHalfTensorsBehave(t *testing.T) {
	for _, f := range formats {
		wide := tensor.New(tensor.WithShape(2, 3), tensor.WithBacking([]float32{1, 2.5, -3, 4, 0.5, 6}))
		x := convert(t, wide, f.dtype)
		require.Equal(t, fmt.Sprintf("%v", wide), fmt.Sprintf("%v", x))

		clone := x.Clone().(*tensor.Dense)
		require.NoError(t, x.SetAt(f.number(7), 0, 1))
		require.NoError(t, x.T())
		require.NoError(t, x.Transpose())
		got, err := x.At(1, 0)
		require.NoError(t, err)
		require.Equal(t, f.number(7), got)
		require.Equal(t, []float32{1, 4, 7, 0.5, -3, 6}, convert(t, x, tensor.Float32).Data())

		var stored bytes.Buffer
		var loaded *tensor.Dense
		require.NoError(t, gob.NewEncoder(&stored).Encode(clone))
		require.NoError(t, gob.NewDecoder(&stored).Decode(&loaded))
		require.Equal(t, f.dtype, loaded.Dtype())
		require.Equal(t, wide.Data(), convert(t, loaded, tensor.Float32).Data())
		require.Equal(t, "  2.50", fmt.Sprintf("%6.2f", f.number(2.5)))
	}
}

func TestRefusesWhatIsNoFloat(t *testing.T) {
	_, err := dtypes.Convert(tensor.New(tensor.WithBacking([]int{1, 2})), dtypes.Float16)
	require.ErrorContains(t, err, "int is not")
	_, err = dtypes.Convert(tensor.New(tensor.WithBacking([]float32{1, 2})), tensor.Dtype{})
	require.Error(t, err)
	_, err = dtypes.Convert(nil, dtypes.Float16)
	require.ErrorContains(t, err, "nil")
	require.ErrorContains(t, new(dtypes.F16).GobDecode([]byte{1}), "2 bytes")
}

func ExampleConvert() {
	x := tensor.New(tensor.WithBacking([]float64{1.0001, 3.14159, 70000}))
	for _, dt := range []tensor.Dtype{dtypes.BFloat16, dtypes.Float16} {
		narrow, _ := dtypes.Convert(x, dt)
		fmt.Println(narrow.Data())
	}
	// Output:
	// [1 3.140625 70144]
	// [1 3.140625 +Inf]
}
