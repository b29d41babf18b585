//go:build !oldgorgonia

package released

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

// conversion is a way in which releases have converted the classifier.
type conversion struct {
	options   []casting.Option
	tolerance float64
	// holds is for requireHolds.
	holds []string
}

var models = map[string]conversion{
	"bf16": {
		tolerance: inBF16,
		holds:     []string{"filter BF16", "w BF16", "amp/running/variance/gain F32", "program"},
	},
	"fp16": {
		options: []casting.Option{casting.WithPrecision(dtypes.Float16)}, tolerance: inFP16,
		holds: []string{"filter F16", "w F16", "amp/running/variance/gain F32", "program"},
	},
	"e4m3": {
		options: []casting.Option{casting.WithWeights(dtypes.Float8E4M3)}, tolerance: inBF16,
		holds: []string{"filter F8_E4M3", "w F8_E4M3", "amp/scale/w F32", "amp/running/variance/gain F32", "program"},
	},
	"e5m2": {
		options: []casting.Option{casting.WithWeights(dtypes.Float8E5M2), casting.WithPrecision(dtypes.Float16)}, tolerance: inFP16,
		holds: []string{"filter F8_E5M2", "w F8_E5M2", "amp/scale/w F32", "amp/running/variance/gain F32", "program"},
	},
}

var weightTypes = map[string]tensor.Dtype{"fp32": tensor.Float32, "bf16": dtypes.BFloat16, "fp16": dtypes.Float16}

// newSeasoned returns the classifier that the files are from, after runs that give it statistics.
func newSeasoned(t *testing.T) *net {
	r := wrap(newClassifier(t, 4, 1), nil, fp32)
	for range 3 {
		r.run()
	}
	return r.net
}

// newBlank returns a classifier with other weights, no statistics and another batch size.
func newBlank(t *testing.T) *net { return newClassifier(t, 6, 20) }

func serve(t *testing.T, model *casting.Model) sequel {
	outputs, err := model.Run(images(t, 6, 100))
	require.NoError(t, err)
	return sequel{Close: map[string][]float64{"output": numbers(t, outputs[0])}}
}

func writeModel(t *testing.T, c conversion, path string) {
	n := newSeasoned(t)
	model, _, err := casting.ConvertModel(G.Nodes{n.x}, G.Nodes{n.out}, c.options...)
	require.NoError(t, err)
	require.NoError(t, model.Save(path))
	serve(t, model).record(t, path)
	requireHolds(t, path, c.holds)
}

func TestModelsOpenWholeAndRun(t *testing.T) {
	eachFile(t, "model", models, func(t *testing.T, c conversion, path string) {
		model, err := casting.Open(path)
		require.NoError(t, err)
		again := temporary(t)
		require.NoError(t, model.Save(again))
		requireWhole(t, path, again)
		serve(t, model).requireRecorded(t, path, c.tolerance)
	})
}

// The program is then made from the graph, so only the tensors are the file's.
func TestModelsLoadIntoTheirGraph(t *testing.T) {
	eachFile(t, "model", models, func(t *testing.T, c conversion, path string) {
		n := newBlank(t)
		model, err := casting.LoadModel(path, G.Nodes{n.x}, G.Nodes{n.out})
		require.NoError(t, err)
		again := temporary(t)
		require.NoError(t, model.Save(again))
		requireTensorsKept(t, read(t, path), read(t, again))
		serve(t, model).requireRecorded(t, path, c.tolerance)
	})
}

// evaluateWith loads weights into a new classifier, and runs it on the file's statistics.
func evaluateWith(t *testing.T, path string) (*net, sequel) {
	n := newBlank(t)
	require.NoError(t, ampgorgonia.LoadWeights(path, n.params))
	r := wrap(n, nil, fp32, ampgorgonia.WithVMOptions(G.EvalMode()))
	r.run()
	return n, sequel{Exact: n.state(), Close: map[string][]float64{"output": numbers(t, n.out.Value())}}
}

func writeWeights(t *testing.T, dt tensor.Dtype, path string) {
	require.NoError(t, ampgorgonia.SaveWeights(path, newSeasoned(t).params, dt))
	_, s := evaluateWith(t, path)
	s.record(t, path)
	requireHolds(t, path, []string{"amp/running/mean/gain F32", "amp/running/variance/gain F32"})
}

func TestWeightsOpenWholeAndRun(t *testing.T) {
	eachFile(t, "weights", weightTypes, func(t *testing.T, dt tensor.Dtype, path string) {
		n, s := evaluateWith(t, path)
		s.requireRecorded(t, path, inFP32)
		again := temporary(t)
		require.NoError(t, ampgorgonia.SaveWeights(again, n.params, dt))
		requireWhole(t, path, again)
	})
}
