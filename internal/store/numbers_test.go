package store

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAZeroPointIsSubtractedFirst(t *testing.T) {
	file := &File{Tensors: []Tensor{
		{Name: "fc.weight", Dtype: "I8", Shape: []int{2, 2}, WriteTo: Bytes([]byte{5, 0xff, 5, 6})},
		{Name: "fc.weight_scale", Dtype: "F8_E8M0", Shape: []int{2}, WriteTo: Bytes([]byte{126, 129})},
		{Name: "fc.weight_zero_point", Dtype: "I8", Shape: []int{2, 1}, WriteTo: Bytes([]byte{3, 0xfe})},
	}}
	require.NoError(t, file.ApplyScales(nil, func(_, _ string) bool { return false }))
	require.Len(t, file.Tensors, 1)
	numbers, err := file.Tensors[0].Numbers()
	require.NoError(t, err)
	require.Equal(t, []float64{1, -2, 28, 32}, numbers)
}

func TestFP8WithoutNegativeZero(t *testing.T) {
	for dtype, want := range map[string][]float64{"F8_E4M3FNUZ": {0x1p-10, 1, -240}, "F8_E5M2FNUZ": {0x1p-17, 1, -57344}} {
		numbers, err := Tensor{Dtype: dtype, Shape: []int{4}, WriteTo: Bytes([]byte{1, 0x40, 0xff, 0x80})}.Numbers()
		require.NoError(t, err)
		require.Equal(t, want, numbers[:3])
		require.True(t, math.IsNaN(numbers[3]))
	}
}
