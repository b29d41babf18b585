package onnx_test

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/exchange"
	"github.com/ampgorgonia/amp/internal/onnx"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

func filled(g *G.ExprGraph, name string, shape ...int) *G.Node {
	values := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(shape...))
	exchange.Fill(values)
	return G.NodeFromAny(g, values, G.WithName(name))
}

func TestLargeWeightsAreExportedToAFileOfTheirOwn(t *testing.T) {
	g := G.NewGraph()
	x := filled(g, "x", 2, 33)
	out := G.Must(G.Mul(G.Must(G.Mul(x, filled(g, "first", 33, 35))), filled(g, "second", 35, 37)))
	exchange.RequireBatch(t, "external", G.Nodes{x}, G.Nodes{out})
	model, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{out}, exchange.Precisions["fp32"]...)
	require.NoError(t, err)
	saved, path := filepath.Join(t.TempDir(), "model"), exchange.Path(t, "external.fp32.onnx")
	require.NoError(t, model.Save(saved))
	file, err := store.Load(saved)
	require.NoError(t, err)
	data, err := converted.Read(file)
	require.NoError(t, err)
	host, err := cpu.Backend()
	require.NoError(t, err)
	exported, err := onnx.Export(data, host)
	require.NoError(t, err)
	require.False(t, exported.HasDataFile())
	exported.MostInline = 4 * 33 * 35
	require.NoError(t, exported.Save(path))
	for name, bounds := range map[string][2]int64{path: {100, 1000}, path + ".data": {4 * (33*35 + 35*37), 4 * 4096}} {
		info, err := os.Stat(name)
		require.NoError(t, err)
		require.True(t, bounds[0] <= info.Size() && info.Size() <= bounds[1], "%s has %d bytes", name, info.Size())
	}
}

func TestAForeignOpIsNamedAndLeavesNoFile(t *testing.T) {
	x := filled(G.NewGraph(), "x", 3, 3)
	out := G.Must(G.DiagFlat(x))
	G.WithName("diagonal")(out)
	model, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{out})
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "model.onnx")
	require.ErrorContains(t, model.ExportONNX(path), `node "diagonal" is a foreign op`)
	require.NoFileExists(t, path)
}

func TestWeightsPastTheRangeOfFP16AreExportedInFP8(t *testing.T) {
	for name, factor := range map[string]float32{"large": 1e6, "small": 1e-8} {
		g := G.NewGraph()
		x, w := filled(g, "x", 2, 8), filled(g, "w", 8, 8)
		for i := range 64 {
			w.Value().Data().([]float32)[i] *= factor
			x.Value().Data().([]float32)[i%16] = float32(i) / 640 / float32(math.Sqrt(float64(factor)))
		}
		hidden := G.Must(G.Mul(G.Must(G.Mul(x, w)), filled(g, "second", 8, 8)))
		out := G.Must(G.Mul(hidden, G.NewConstant(1/float32(math.Sqrt(float64(factor))))))
		exchange.RequireBatch(t, "weights-"+name, G.Nodes{x}, G.Nodes{out})
	}
}

func TestRandomNodesAreExported(t *testing.T) {
	g := G.NewGraph()
	x := filled(g, "x", 2, 5000)
	first, second := G.UniformRandomNode(g, G.Float32, 0, 1, 2, 5000), G.UniformRandomNode(g, G.Float32, 1, 2, 1, 5000)
	out := G.Must(G.BroadcastHadamardProd(G.Must(G.Add(x, first)), second, nil, []byte{0}))
	model, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{out, second})
	require.NoError(t, err)
	require.Zero(t, model.Inputs()[0].BatchAxis)
	require.NoError(t, model.ExportONNX(exchange.Path(t, "noise.model")))
}

func TestTheTailOfASigmoidIsExported(t *testing.T) {
	x := filled(G.NewGraph(), "x", 2, 8)
	out := G.Must(G.Log(G.Must(G.Sigmoid(G.Must(G.Sub(x, G.NewConstant(float32(20))))))))
	exchange.RequireBatch(t, "tail", G.Nodes{x}, G.Nodes{out})
}
