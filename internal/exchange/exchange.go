// Package exchange lets tests leave files for tools/check_exchange.py, which gives them to PyTorch and ONNX Runtime.
package exchange

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// Path returns one in the folder that the environment's AMP_EXCHANGE names, or else in a temporary one.
func Path(t testing.TB, name string) string {
	if folder := os.Getenv("AMP_EXCHANGE"); folder != "" {
		return filepath.Join(folder, name)
	}
	return filepath.Join(t.TempDir(), name)
}

// SaveValues writes lists of values, each under its key and its number.
func SaveValues(t testing.TB, path string, lists map[string][]G.Value) {
	host, err := cpu.Backend()
	require.NoError(t, err)
	file := &store.File{}
	for key, values := range lists {
		for i, value := range values {
			view, err := tensors.View(value)
			require.NoError(t, err)
			file.Add(host, fmt.Sprint(key, i), value.Shape(), view, view.Type)
		}
	}
	require.NoError(t, file.Save(path))
}

// Precisions holds the options of each conversion that is exported.
var Precisions = map[string][]casting.Option{
	"fp32": {casting.WithPrecision(tensor.Float32)}, "fp16": {casting.WithPrecision(dtypes.Float16)}, "bf16": nil,
	"e4m3": {casting.WithPrecision(dtypes.Float16), casting.WithWeights(dtypes.Float8E4M3)},
}

// ExportONNX converts a graph whose inputs have values, and exports it from its file in each precision. Beside that
// go inputs for another batch, and our outputs. It reports whether the model takes another batch.
func ExportONNX(t testing.TB, name string, inputs, outputs G.Nodes) (hasBatch bool) {
	var batch, exact []G.Value
	for _, precision := range []string{"fp32", "fp16", "bf16", "e4m3"} {
		model, _, err := casting.ConvertModel(inputs, outputs, Precisions[precision]...)
		require.NoError(t, err)
		saved := filepath.Join(t.TempDir(), "model")
		require.NoError(t, model.Save(saved))
		model, err = casting.Open(saved)
		require.NoError(t, err)
		if batch == nil {
			batch, hasBatch = otherBatch(t, model, inputs)
		}
		got, err := model.Run(batch...)
		require.NoError(t, err)
		if exact == nil {
			exact = got
		}
		require.NoError(t, model.ExportONNX(Path(t, name+"."+precision+".onnx")))
		SaveValues(t, Path(t, name+"."+precision+".values"), map[string][]G.Value{"input": batch, "output": got, "fp32": exact})
	}
	return hasBatch
}

// otherBatch draws slices of the inputs' values along their batch axes, for one row more than half as many, or else for three.
func otherBatch(t testing.TB, model *casting.Model, inputs G.Nodes) (batch []G.Value, hasBatch bool) {
	host, err := cpu.Backend()
	require.NoError(t, err)
	for i, p := range model.Inputs() {
		if p.BatchAxis < 0 {
			batch = append(batch, inputs[i].Value())
			continue
		}
		view, err := tensors.View(inputs[i].Value())
		require.NoError(t, err)
		dense, err := store.Converted(host, view, view.Type)
		require.NoError(t, err)
		side, shape := p.Shape[p.BatchAxis], slices.Clone(p.Shape)
		if shape[p.BatchAxis] = (side/p.RowSize/2 + 1) * p.RowSize; shape[p.BatchAxis] == side {
			shape[p.BatchAxis] = 3 * p.RowSize
		}
		value, elements := tensors.New(p.Dtype, shape)
		inner, random := mem.Count(shape[p.BatchAxis+1:]), rand.New(rand.NewPCG(1, 1))
		for at := range elements.Len / inner {
			from := at/shape[p.BatchAxis]*side + random.IntN(side)
			copy(mem.As[byte](elements.Slice(at*inner, inner)), mem.As[byte](dense.Slice(from*inner, inner)))
		}
		batch, hasBatch = append(batch, value), true
	}
	return batch, hasBatch
}

// RequireBatch is ExportONNX for a model that must take another batch.
func RequireBatch(t testing.TB, name string, inputs, outputs G.Nodes) {
	require.True(t, ExportONNX(t, name, inputs, outputs), "%s keeps its size", name)
}

// Fill gives a tensor the same numbers between 0 and 1 each time.
func Fill(values *tensor.Dense) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range values.Size() {
		if values.Dtype() == tensor.Float32 {
			values.Set(i, random.Float32())
		} else {
			values.Set(i, random.Float64())
		}
	}
}
