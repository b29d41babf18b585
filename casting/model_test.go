package casting_test

import (
	"fmt"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

func runModel(t *testing.T, m *casting.Model, input G.Value) []float32 {
	outputs, err := m.Run(input)
	require.NoError(t, err)
	return outputs[0].Data().([]float32)
}

// rowSums is a model whose output tells which input it was given.
func rowSums(t *testing.T) *casting.Model {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float32, G.WithShape(1, 4), G.WithName("x"))
	w := G.NewMatrix(g, G.Float32, G.WithShape(4, 256), G.WithName("w"), G.WithInit(G.Ones()))
	model, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{must(G.Mul(x, w))})
	require.NoError(t, err)
	return model
}

func TestOutputsOutliveTheirLastUseInGoroutines(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	model := rowSums(t)
	var callers sync.WaitGroup
	for caller := range 16 {
		callers.Add(1)
		go func() {
			defer callers.Done()
			input := tensor.New(tensor.WithShape(1, 4), tensor.WithBacking([]float32{float32(caller), 0, 0, 1}))
			for range 3000 {
				outputs, _ := model.Run(input)
				if got := outputs[0].Data().([]float32); got[0] != float32(caller+1) || got[255] != got[0] {
					t.Errorf("caller %d got %v", caller, got[0])
					return
				}
			}
		}()
	}
	callers.Wait()
}

func TestAnIdleModelStaysCompiled(t *testing.T) {
	model, input := rowSums(t), tensor.Ones(tensor.Float32, 1, 4)
	steady := testing.AllocsPerRun(10, func() { _, _ = model.Run(input) })
	var before, after runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&before)
	_, err := model.Run(input)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	require.Less(t, float64(after.Mallocs-before.Mallocs), steady+16, "package tensor refills a few pools")
}

// chain has twelve layers. The weights of one are past the range of fp16, and those of another below it.
func chain(bound bool, rows int) (x *G.Node, products G.Nodes, out *G.Node) {
	g := G.NewGraph()
	x = wave(g, "x", 1, rows, 8)
	out = x
	for i := range 12 {
		size := map[int]float32{3: 1e6, 9: 1e-9}[i]
		if size == 0 {
			size = 1
		}
		w := wave(g, fmt.Sprint("w", i), 0.4*float64(size), 8, 8)
		if !bound {
			clear(w.Value().Data().([]float32))
		}
		products = append(products, must(G.Mul(out, w)))
		out = must(G.Add(out, must(G.Tanh(must(G.Mul(products[i], G.NewConstant(0.5/size)))))))
	}
	return x, products, out
}

func TestConversionKeepsOnlyWhatNeedsFP32(t *testing.T) {
	x, products, out := chain(true, 5)
	fp16 := casting.WithPrecision(dtypes.Float16)
	_, report, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{out}, fp16)
	require.NoError(t, err)
	require.Equal(t, products[3], report.Kept[0].Node, "the value that the input holds serves as a sample")

	model, report, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{out}, fp16, casting.WithSamples(0.01, []G.Value{x.Value()}))
	require.NoError(t, err)
	require.Equal(t, map[*G.Node]casting.Class{products[3]: casting.FP32, products[9]: casting.FP32}, report.Policy.Nodes)
	require.True(t, 0 < report.Error && report.Error <= 0.01 && report.Kept[1].Error > 0.01)
	require.Contains(t, report.String(), `matmul with "w3": a number would overflow`)
	require.Equal(t, 64*(10*2+2*4), model.WeightBytes())

	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, model.Save(path))
	for _, path := range []string{path, "testdata/model-v1.safetensors"} {
		blankX, _, blankOut := chain(false, 5)
		loaded, err := casting.LoadModel(path, G.Nodes{blankX}, G.Nodes{blankOut})
		require.NoError(t, err)
		require.Equal(t, runModel(t, model, x.Value()), runModel(t, loaded, x.Value()))
	}
	n := newConvnet()
	_, err = casting.LoadModel(path, G.Nodes{n.x}, G.Nodes{n.logits})
	require.ErrorContains(t, err, "another graph")
}

func TestBadConversions(t *testing.T) {
	n := newConvnet()
	unbound := must(G.Mul(n.logits, G.NewScalar(n.g, G.Float32, G.WithName("factor"))))
	for want, nodes := range map[string][2]G.Nodes{
		"needs an output": {{n.x}, nil}, "is no input": {{n.hidden}, {n.logits}}, "another graph": {{newConvnet().x}, {n.logits}},
		`"factor": it has no value`: {{n.x}, {unbound}},
	} {
		_, _, err := casting.ConvertModel(nodes[0], nodes[1])
		require.ErrorContains(t, err, want)
	}
	_, _, err := casting.ConvertModel(G.Nodes{n.x}, G.Nodes{n.logits}, casting.WithSamples(0.1))
	require.ErrorContains(t, err, "needs a sample")
}

func ExampleConvertModel() {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float32, G.WithShape(1, 4), G.WithName("x"))
	w := G.NewMatrix(g, G.Float32, G.WithShape(4, 2), G.WithName("w"), G.WithInit(G.Ones()))
	probabilities := G.Must(G.SoftMax(G.Must(G.Mul(x, w))))
	sample := tensor.Ones(G.Float32, 1, 4)

	model, report, _ := casting.ConvertModel(G.Nodes{x}, G.Nodes{probabilities}, casting.WithSamples(0.01, []G.Value{sample}))
	outputs, _ := model.Run(sample)
	fmt.Print(report)
	fmt.Println(model.WeightBytes(), outputs[0].Data())
	// Output:
	// largest error on the samples: 0; nodes kept in fp32: 0
	// 16 [0.5 0.5]
}
