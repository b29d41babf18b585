package ampgorgonia_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

func storedFloats(name string, values []float32, shape ...int) store.Tensor {
	return store.Tensor{Name: name, Dtype: "F32", Shape: shape, WriteTo: store.Bytes(mem.As[byte](mem.Of(mem.F32, values)))}
}

// storedTwos is FP8.
func storedTwos(name string, shape ...int) store.Tensor {
	return store.Tensor{Name: name, Dtype: "F8_E4M3", Shape: shape, WriteTo: store.Bytes(slices.Repeat([]byte{0x40}, mem.Count(shape)))}
}

func fileOfPyTorch(t *testing.T, tensors ...store.Tensor) string {
	path := filepath.Join(t.TempDir(), "model.safetensors")
	require.NoError(t, (&store.File{Tensors: tensors, Metadata: map[string]string{"format": "pt"}}).Save(path))
	return path
}

func oneTo(n int) (values []float32) {
	for i := range n {
		values = append(values, float32(i+1))
	}
	return values
}

func TestScalesAreAppliedByTensorChannelOrBlock(t *testing.T) {
	for _, c := range []struct {
		suffix       string
		shape, scale []int
		// block is the sides that one number of the scale serves.
		block  [2]int
		config string
	}{
		{"_scale", []int{3, 3}, nil, [2]int{3, 3}, ""},
		{"_scale", []int{3, 3}, []int{3}, [2]int{1, 3}, ""},
		{"_scale", []int{2, 3}, []int{2, 1}, [2]int{1, 3}, ""},
		{"_scale", []int{2, 3}, []int{3}, [2]int{2, 1}, ""},
		{"_scale", []int{2, 12}, []int{2, 4}, [2]int{1, 3}, ""},
		{"_scale_inv", []int{576, 300}, []int{5, 3}, [2]int{128, 128}, ""},
		{"_scale_inv", []int{192, 256}, []int{2, 2}, [2]int{128, 128}, ""},
		{"_scale_inv", []int{192, 192}, []int{2, 2}, [2]int{96, 128}, "\ufeff" + `{"quantization_config": {"weight_block_size": [96, 128]}}`},
	} {
		factors := oneTo(mem.Count(c.scale))
		path := fileOfPyTorch(t, storedTwos("fc.weight", c.shape...), storedFloats("fc.weight"+c.suffix, factors, c.scale...), storedFloats("fc.input_scale", []float32{9}))
		w := G.NewMatrix(G.NewGraph(), G.Float32, G.WithShape(c.shape...), G.WithName("fc.weight"))
		if c.config != "" {
			require.ErrorContains(t, ampgorgonia.LoadWeights(path, G.Nodes{w}), "weight_block_size")
			require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "config.json"), []byte(c.config), 0o600))
		}
		require.NoError(t, ampgorgonia.LoadWeights(path, G.Nodes{w}), c)
		across := (c.shape[1] + c.block[1] - 1) / c.block[1]
		for i, x := range w.Value().Data().([]float32) {
			if want := 2 * factors[i/c.shape[1]/c.block[0]*across+i%c.shape[1]/c.block[1]]; x != want {
				t.Fatalf("%v: element %d is %v, not %v", c, i, x, want)
			}
		}
	}
}

func TestAShardIsNotLoadedWithoutItsScale(t *testing.T) {
	path := fileOfPyTorch(t, storedTwos("fc.weight", 2))
	index := `{"weight_map": {"fc.weight": "model.safetensors", "fc.weight_scale_inv": "next.safetensors"}}`
	require.NoError(t, os.WriteFile(path+".index.json", []byte(index), 0o600))
	require.ErrorContains(t, ampgorgonia.LoadWeights(path, G.Nodes{ascending(G.NewGraph(), "fc.weight", 0, 2)}), "different shards")
}

func TestNoOptionDropsAScale(t *testing.T) {
	one := []float32{3}
	for want, tensors := range map[string][]store.Tensor{
		"weight_scale_2": {storedTwos("fc.weight", 2, 3), storedFloats("fc.weight_scale", one), storedFloats("fc.weight_scale_2", one)},
		"weight_g_idx":   {storedTwos("fc.weight", 2, 3), storedFloats("fc.weight_scale", one), storedFloats("fc.weight_g_idx", one)},
		"quantizer":      {storedTwos("fc.weight", 2, 3), storedFloats("fc.weight_quantizer._amax", one)},
		"fc.scales":      {storedTwos("fc.weight", 2, 3), storedFloats("fc.scales", one)},
		"seems to scale": {storedFloats("fc.weight", oneTo(6), 2, 3), storedFloats("fc.weight_scale", one)},
		"does not fit":   {storedTwos("fc.weight", 2, 3), storedFloats("fc.weight_scale", oneTo(4), 4)},
		"but no tensor":  {storedTwos("fc.weight", 2, 3), storedFloats("amp/scale/w", one, 1, 1)},
	} {
		w := G.NewMatrix(G.NewGraph(), G.Float32, G.WithShape(2, 3), G.WithName("fc.weight"))
		_, err := ampgorgonia.LoadWeightsWith(fileOfPyTorch(t, tensors...), G.Nodes{w}, ampgorgonia.IgnoreSurplus(), ampgorgonia.AllowMissing())
		require.ErrorContains(t, err, want)
	}
	// A graph that has a node for the scale applies it itself.
	g := G.NewGraph()
	w, scale := ascending(g, "fc.weight", 0, 2), ascending(g, "fc.weight_scale", 0, 2)
	require.NoError(t, ampgorgonia.LoadWeights(fileOfPyTorch(t, storedTwos("fc.weight", 2), storedFloats("fc.weight_scale", []float32{3, 4}, 2)), G.Nodes{w, scale}))
	require.Equal(t, []float32{2, 2}, w.Value().Data())
}

// linears is x·square, and then a product with a matrix of 2×3.
func linears(t *testing.T) (square, other *G.Node) {
	g := G.NewGraph()
	square, other = ascending(g, "a.weight", 10, 2, 2), ascending(g, "b.weight", 20, 2, 3)
	_, err := G.Grad(G.Must(G.Sum(G.Must(G.Mul(G.Must(G.Mul(ascending(g, "x", 0, 4, 2), square)), other)))), square, other)
	require.NoError(t, err)
	return square, other
}

func TestASquareMatrixIsNeverLoadedTheWrongWayRound(t *testing.T) {
	first := storedFloats("a.weight", oneTo(4), 2, 2)
	linear, conv1D := fileOfPyTorch(t, first, storedFloats("b.weight", oneTo(6), 3, 2)), fileOfPyTorch(t, first, storedFloats("b.weight", oneTo(6), 2, 3), storedFloats("b.bias", oneTo(3), 3))
	square, other := linears(t)
	both := G.Nodes{square, other}
	load := func(path string, weights G.Nodes, opts ...ampgorgonia.LoadOption) error {
		_, err := ampgorgonia.LoadWeightsWith(path, weights, opts...)
		return err
	}
	const doubt = `square matrices ["a.weight"]`
	require.ErrorContains(t, load(linear, both, ampgorgonia.Transpose(other)), doubt)
	require.ErrorContains(t, load(linear, both[:1], ampgorgonia.IgnoreSurplus()), doubt)
	require.NoError(t, load(linear, both, ampgorgonia.Transpose(both...)))
	require.Equal(t, []float32{1, 3, 2, 4}, square.Value().Data())
	require.NoError(t, load(linear, both, ampgorgonia.Transpose(other), ampgorgonia.Untransposed(square)))
	require.Equal(t, oneTo(4), square.Value().Data())
	withBias := G.Nodes{square, other, ascending(square.Graph(), "b.bias", 0, 3)}
	require.NoError(t, load(conv1D, withBias))
	require.ErrorContains(t, load(conv1D, both, ampgorgonia.IgnoreSurplus()), doubt, "without a bias it may be an embedding")
	require.ErrorContains(t, load(linear, both, ampgorgonia.Transpose(both...), ampgorgonia.Untransposed(square)), "both")

	path := filepath.Join(t.TempDir(), "saved")
	require.NoError(t, load(linear, both, ampgorgonia.Transpose(both...)))
	require.ErrorContains(t, ampgorgonia.SaveWeightsWith(path, both[:1], G.Float32), "was loaded transposed")
	require.NoError(t, load(conv1D, withBias))
	require.NoError(t, ampgorgonia.SaveWeightsWith(path, both[:1], G.Float32))
	require.NoError(t, load(path, both[:1]))
	require.NoError(t, ampgorgonia.SaveWeightsWith(path, both[:1], G.Float32, ampgorgonia.Transpose(square)))
	require.ErrorContains(t, load(path, both[:1]), doubt)

	square, _ = linears(t)
	require.ErrorContains(t, ampgorgonia.SaveWeightsWith(path, G.Nodes{square}, G.Float32), doubt)
	// Without metadata, the vector shows whose file it is.
	require.NoError(t, (&store.File{Tensors: []store.Tensor{first, storedFloats("a.bias", oneTo(2), 2)}}).Save(path))
	require.ErrorContains(t, load(path, G.Nodes{square, ascending(square.Graph(), "a.bias", 0, 1, 2)}), doubt)

	// A graph that multiplies as PyTorch does takes the file as it is.
	g := G.NewGraph()
	turned := ascending(g, "a.weight", 10, 2, 2)
	G.Must(G.Mul(ascending(g, "x", 0, 4, 2), G.Must(G.Transpose(turned))))
	require.NoError(t, load(linear, G.Nodes{turned}, ampgorgonia.IgnoreSurplus()))

	g = G.NewGraph()
	batched := ascending(g, "a.weight", 10, 1, 2, 2)
	G.Must(G.BatchedMatMul(ascending(g, "x", 0, 1, 4, 2), batched))
	require.ErrorContains(t, load(linear, G.Nodes{batched}, ampgorgonia.IgnoreSurplus()), doubt)
	require.NoError(t, load(linear, G.Nodes{batched}, ampgorgonia.IgnoreSurplus(), ampgorgonia.Transpose(batched)))
	require.Equal(t, []float32{1, 3, 2, 4}, batched.Value().Data())

	g = G.NewGraph()
	masked := ascending(g, "a.weight", 10, 2, 2)
	G.Must(G.Mul(ascending(g, "x", 0, 4, 2), G.Must(G.HadamardProd(masked, ascending(g, "mask", 0, 2, 2)))))
	require.ErrorContains(t, load(linear, G.Nodes{masked}, ampgorgonia.IgnoreSurplus()), doubt)
}

func TestSavedWeightsHaveTheShapesOfPyTorch(t *testing.T) {
	g := G.NewGraph()
	x := ascending(g, "x", 0, 4, 3)
	head, gain, token, unused := ascending(g, "head.weight", 0, 3, 1), ascending(g, "gain", 0, 1, 3), ascending(g, "token", 0, 1, 3), ascending(g, "odd", 0, 1, 3)
	G.Must(G.Mul(G.Must(G.Concat(0, token, G.Must(G.BroadcastHadamardProd(x, gain, nil, []byte{0})))), head))
	path, weights := filepath.Join(t.TempDir(), "saved"), G.Nodes{head, gain, token, unused}
	require.NoError(t, ampgorgonia.SaveWeightsWith(path, weights, G.Float32, ampgorgonia.FileShape(unused, 3, 1, 1)))
	file, err := store.Load(path)
	require.NoError(t, err)
	for name, shape := range map[string][]int{"head.weight": {1, 3}, "gain": {3}, "token": {1, 3}, "odd": {3, 1, 1}} {
		require.Equal(t, shape, file.ByName()[name].Shape, name)
	}
	require.ErrorContains(t, ampgorgonia.SaveWeightsWith(path, weights, G.Float32, ampgorgonia.FileShape(unused, 4)), "cannot have the shape")
	require.ErrorContains(t, ampgorgonia.SaveWeightsWith(path+".PT", weights, G.Float32), "another format's name")
	other := ascending(g, "other", 5, 1, 3)
	require.ErrorContains(t, ampgorgonia.SaveWeightsWith(path, G.Nodes{unused, other}, G.Float32, ampgorgonia.Tie(unused, "other")), "but they differ")
	long, nearly := ascending(g, "long", 0, 5000), ascending(g, "nearly", 0, 5000)
	nearly.Value().Data().([]float32)[4999] = 0
	require.ErrorContains(t, ampgorgonia.SaveWeightsWith(path, G.Nodes{long, nearly}, G.Float32, ampgorgonia.Tie(long, "nearly")), "but they differ")
}

func TestTiedNodesRefuseTensorsThatDifferOnceTransposed(t *testing.T) {
	g := G.NewGraph()
	first := ascending(g, "first", 0, 2, 3)
	second := G.NodeFromAny(g, first.Value(), G.WithName("second"))
	for wantErr, values := range map[bool][]float32{true: oneTo(6), false: {1, 4, 2, 5, 3, 6}} {
		path := fileOfPyTorch(t, storedFloats("first", oneTo(6), 2, 3), storedFloats("second", values, 3, 2))
		_, err := ampgorgonia.LoadWeightsWith(path, G.Nodes{first, second}, ampgorgonia.Transpose(second))
		require.Equal(t, wantErr, err != nil, err)
	}
}

func TestATransposedViewIsTiedToo(t *testing.T) {
	g := G.NewGraph()
	first := ascending(g, "first", 0, 2, 3)
	view := first.Value().(*tensor.Dense).ShallowClone()
	require.NoError(t, view.T())
	second := G.NodeFromAny(g, view, G.WithName("second"))
	for wantErr, values := range map[bool][]float32{true: oneTo(6), false: {1, 4, 2, 5, 3, 6}} {
		path := fileOfPyTorch(t, storedFloats("first", oneTo(6), 2, 3), storedFloats("second", values, 3, 2))
		require.Equal(t, wantErr, ampgorgonia.LoadWeights(path, G.Nodes{first, second}) != nil)
	}
}

func TestAnEqualMatrixIsNotSavedAsATie(t *testing.T) {
	w, path := ascending(G.NewGraph(), "q.weight", 0, 2, 3), filepath.Join(t.TempDir(), "saved")
	require.NoError(t, ampgorgonia.LoadWeights(fileOfPyTorch(t, storedFloats("q.weight", oneTo(6), 2, 3), storedFloats("target.weight", oneTo(6), 2, 3)), G.Nodes{w}))
	require.NoError(t, ampgorgonia.SaveWeightsWith(path, G.Nodes{w}, G.Float32))
	file, err := store.Load(path)
	require.NoError(t, err)
	require.Len(t, file.Tensors, 1)
}

func BenchmarkLoadingAFewOfManyTensors(b *testing.B) {
	g, file, path := G.NewGraph(), &store.File{}, filepath.Join(b.TempDir(), "many")
	var weights G.Nodes
	for i := range 20_000 {
		weights = append(weights, ascending(g, fmt.Sprint("w", i), 0, 4, 4))
		file.Tensors = append(file.Tensors, storedFloats(fmt.Sprint("w", i), slices.Repeat([]float32{float32(i)}, 16), 4, 4))
	}
	require.NoError(b, file.Save(path))
	for _, count := range []int{10, len(weights)} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for range b.N {
				_, err := ampgorgonia.LoadWeightsWith(path, weights[:count], ampgorgonia.IgnoreSurplus())
				require.NoError(b, err)
			}
		})
	}
}
