//go:build linux

package cuda_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

func TestAConvertedModelRunsAsOnTheCPU(t *testing.T) {
	s := needGPU(t)
	for _, option := range []casting.Option{casting.WithPrecision(dtypes.Float16), casting.WithWeights(dtypes.Float8E4M3), casting.WithWeights(dtypes.Float8E5M2)} {
		n, path := newNet(tensor.Float32, G.Tanh), filepath.Join(t.TempDir(), "file")
		converted, _, err := casting.ConvertModel(G.Nodes{n.x}, G.Nodes{must(G.Mul(n.hidden, n.params[1]))}, option)
		require.NoError(t, err)
		require.NoError(t, converted.Save(path))
		onCPU, err := casting.Open(path)
		require.NoError(t, err)
		model, err := onCPU.On(cuda.GPU(0))
		require.NoError(t, err)
		rows := func(count int) G.Value {
			return tensor.New(tensor.WithShape(count, 40), tensor.WithBacking(n.params[0].Value().Data().([]float32)[:40*count]))
		}
		run := func(count int) {
			want, err := onCPU.Run(rows(count))
			require.NoError(t, err)
			got, err := model.Run(rows(count))
			require.NoError(t, err)
			require.InDeltaSlice(t, want[0].Data(), got[0].Data(), 0.01)
		}
		for _, count := range []int{6, 1, 2, 3, 4, 5, 7, 8, 9, 6, 6} { // more sizes than keep their memory
			run(count)
		}
		if s != nil {
			work := s.during(func() { run(6) })
			require.Equal(t, []int{4 * 6 * 40, 1, 1}, []int{work["uploaded byte"], work["replay"], work["wait"]})
		}
		require.NoError(t, errors.Join(model.Close(), model.Close(), onCPU.Close()))
		_, err = model.Run(rows(6))
		require.ErrorContains(t, err, "closed")
	}
}

func TestEveryPatternOfFP8Widens(t *testing.T) {
	needGPU(t)
	for _, dt := range []tensor.Dtype{dtypes.Float8E4M3, dtypes.Float8E5M2} {
		narrow, buffer := tensors.New(dt, []int{256})
		for i := range 256 {
			mem.As[byte](buffer)[i] = byte(i)
		}
		wide := must(casting.Cast(G.NodeFromAny(G.NewGraph(), narrow, G.WithName("x")), tensor.Float32))
		require.NoError(t, (&net{x: wide}).wrap(t, nil, onGPU).RunAll())
		want, err := dtypes.Convert(narrow.(tensor.Tensor), tensor.Float32)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(want.Data()), fmt.Sprint(wide.Value().Data()))
	}
}
