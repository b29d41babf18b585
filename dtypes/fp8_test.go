package dtypes_test

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/dtypes"
)

func TestFP8TensorsWorkAsHalfOnes(t *testing.T) {
	for _, dt := range []tensor.Dtype{dtypes.Float8E4M3, dtypes.Float8E5M2} {
		limits, err := dtypes.LimitsOf(dt)
		require.NoError(t, err)
		// The last is just past a tie, which a detour through float32 would round down.
		values := []float64{limits.Max, limits.SmallestNormal, limits.SmallestSubnormal, 1 + limits.Epsilon/2 + 1e-12}
		narrow, err := dtypes.Convert(tensor.New(tensor.WithShape(2, 2), tensor.WithBacking(values)), dt)
		require.NoError(t, err)
		var stream bytes.Buffer
		var decoded *tensor.Dense
		require.NoError(t, gob.NewEncoder(&stream).Encode(narrow.Clone()))
		require.NoError(t, gob.NewDecoder(&stream).Decode(&decoded))
		require.NoError(t, decoded.T())
		wide, err := dtypes.Convert(decoded, tensor.Float64)
		require.NoError(t, err)
		require.Equal(t, []float64{values[0], values[2], values[1], 1 + limits.Epsilon}, wide.Data())
		corner, err := decoded.At(0, 0)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(limits.Max), fmt.Sprint(corner))
		require.Contains(t, fmt.Sprint(narrow), fmt.Sprint(limits.Max))
	}
}

func ExampleNewE4M3() {
	fmt.Println(dtypes.NewE4M3(3.14159), dtypes.NewE4M3(1e6), dtypes.NewE5M2(3.14159), dtypes.NewE5M2(1e6))
	// Output: 3.25 448 3 +Inf
}
