package ampgorgonia_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/scaler"
)

func TestExplain(t *testing.T) {
	n := newNet(t, tensor.Float32)
	foreign := must(G.ApplyOp(doubling, n.logits))
	plan, err := wrap(t, n.g, adam()).Explain()
	require.NoError(t, err)
	of := map[*G.Node]ampgorgonia.NodePlan{}
	for _, p := range plan.Nodes {
		of[p.Node] = p
	}
	summary := func(n *G.Node) []any { return []any{of[n].Kind, of[n].Stored, of[n].Reason} }
	require.Equal(t, []any{"relu", dtypes.BFloat16, "between half ops"}, summary(n.hidden))
	require.Equal(t, []any{"matmul", tensor.Float32, "feeds no half op"}, summary(n.logits))
	require.Equal(t, []any{"neg", tensor.Float32, "follows an fp32 op"}, summary(n.cost))
	require.Equal(t, []any{"foreign", tensor.Float32, "as declared"}, summary(foreign))
	require.Equal(t, G.Nodes{n.params[2]}, of[n.logits].Casts)
	const params = 480 + 24 + 120
	require.Equal(t, []int{4 * params, 4 * params, 8 * params}, []int{plan.Memory.Weights, plan.Memory.Gradients, plan.Memory.Moments})
	require.Less(t, plan.Memory.Activations, plan.FP32Memory.Activations)
	require.Contains(t, plan.String(), "bf16 on the "+plan.Kernels+" kernels")
	require.Contains(t, plan.Dot(), "fillcolor=orange")
}

func TestAudit(t *testing.T) {
	for _, c := range []struct{ slope, scale, underflow, overflow float64 }{{1e-9, 1, 0.5, 0}, {1e-9, 1024, 0, 0}, {1e5, 1, 0, 0.5}} {
		g := G.NewGraph()
		w := input(g, []float64{1, 0, 0, 1}, 2, 2)
		product := must(G.Mul(input(g, []float64{1 + 0x1p-12, 0, 0, 0}, 2, 2), w))
		differentiate(t, must(G.Sum(must(G.HadamardProd(product, input(g, []float64{c.slope, 1, 0, 0}, 2, 2))))), w)
		fixed, err := scaler.Fixed(c.scale)
		require.NoError(t, err)
		audit, err := wrap(t, g, adam(), fp16, ampgorgonia.WithScaler(fixed)).Audit()
		require.NoError(t, err)
		require.Len(t, audit.Layers, 1)
		layer := audit.Layers[0]
		require.Equal(t, []float64{c.underflow, c.overflow}, []float64{layer.Underflow, layer.Overflow})
		require.InEpsilon(t, 0x1p-12, layer.Error, 1e-3)
		require.Nil(t, product.Value(), "an audit changes nothing")
		require.Contains(t, audit.String(), "0.00024")
	}
}

func TestNamesStayText(t *testing.T) {
	const name = `<script>"\N&amp;`
	n := newNet(t, tensor.Float32)
	G.WithName(name)(n.logits)
	vm := wrap(t, n.g, adam(), fp16)
	n.train(t, vm, vm, 3000)
	audit, err := vm.Audit()
	require.NoError(t, err)
	var page strings.Builder
	require.NoError(t, audit.WriteHTML(&page))
	require.Contains(t, page.String(), `&lt;script&gt;&#34;\N&amp;amp;`)
	require.Contains(t, page.String(), ">3000</text>")
	require.Less(t, page.Len(), 40_000, "the history is bounded")
	plan, err := vm.Explain()
	require.NoError(t, err)
	require.Contains(t, plan.Dot(), `label="<script>\"\\N&amp;amp;\n`)
}

func TestProfile(t *testing.T) {
	n := newNet(t, tensor.Float32)
	vm := wrap(t, n.g, adam(), ampgorgonia.WithProfile())
	run(t, vm)
	require.Contains(t, vm.Profile().String(), "32×20×24 matmul add relu")
	require.Empty(t, wrap(t, n.g, adam()).Profile())
}

func TestUnnamedNodesGoByTheirOpAndTheNearestWeight(t *testing.T) {
	n := newNet(t, tensor.Float32)
	vm := wrap(t, n.g, adam(), ampgorgonia.WithProfile(), ampgorgonia.WithVMOptions(G.WithInfWatch()))
	run(t, vm)
	plan, err := vm.Explain()
	require.NoError(t, err)
	audit, err := vm.Audit()
	require.NoError(t, err)
	for _, want := range []string{`matmul with "w1"`, `add with "b1"`, `relu after "b1"`, `softmax after "w2"`} {
		require.Contains(t, plan.String(), want)
	}
	require.Contains(t, audit.String(), `matmul with "w2"`)
	require.Contains(t, vm.Profile().String(), `matmul with "w2"`)
	require.ErrorContains(t, vm.Freeze(n.logits), `node matmul with "w2" (%`)
}

func explain(t *testing.T, vm *ampgorgonia.Machine) *ampgorgonia.Plan {
	plan, err := vm.Explain()
	require.NoError(t, err)
	return plan
}

func TestExplainWarnsOfAForeignOpOnALargeTensor(t *testing.T) {
	for size, warnings := range map[int]int{100: 0, 100000: 1} {
		y := must(G.Sparsemax(input(G.NewGraph(), make([]float64, size), size)))
		plan := explain(t, wrap(t, y.Graph(), nil))
		require.Len(t, plan.Warnings, warnings)
		require.Equal(t, warnings, strings.Count(plan.String(), "warning: Sparsemax"))
	}
}

func TestExplainCountsPublishedValues(t *testing.T) {
	g := G.NewGraph()
	sum := must(G.Sum(must(G.Tanh(must(G.Mul(input(g, make([]float64, 200), 100, 2), input(g, make([]float64, 600), 2, 300)))))))
	more := explain(t, wrap(t, g, nil)).Memory.Activations - explain(t, wrap(t, g, nil, ampgorgonia.WithPublished(sum))).Memory.Activations
	require.InDelta(t, 2*4*100*300, more, 100)
}

func TestAHalfWeightUnderAnAdapterIsCountedAndCopiedOnce(t *testing.T) {
	const width, size = 1024, 2 * 1024 * 1024
	g := G.NewGraph()
	x, adapter := input(g, make([]float64, 16*width), 16, width), input(g, make([]float64, width), 1, width)
	w := named(g, "w", dense(dtypes.BFloat16, make([]float64, width*width), width, width))
	y := must(G.Mul(must(casting.Cast(must(G.BroadcastAdd(x, adapter, nil, []byte{0})), dtypes.BFloat16)), w))
	differentiate(t, must(G.Sum(must(G.Square(must(casting.Cast(y, tensor.Float32)))))), adapter)
	vm := wrap(t, g, adam())
	require.InEpsilon(t, size, explain(t, vm).Memory.Weights, 0.01)
	require.NoError(t, vm.Freeze(w))
	require.InEpsilon(t, 2*size, explain(t, vm).Memory.Weights, 0.01)
}

// The planner changes its method at 1,500 buffers, and no two buffers here have the same size.
func TestAnRNNWhoseBatchShrinksReusesItsMemory(t *testing.T) {
	const width = 64
	for _, steps := range []int{740, 760, 1490, 1510} {
		g := G.NewGraph()
		w := input(g, make([]float64, width*width), width, width)
		h := input(g, make([]float64, (steps+2)*width), steps+2, width)
		for rows := steps + 1; rows > 1; rows-- {
			h = must(G.Tanh(must(G.Mul(must(G.Slice(h, G.S(0, rows))), w))))
		}
		largestState := 4 * steps * width
		require.Less(t, activations(t, wrap(t, g, nil, ampgorgonia.WithPublished(h))), 4*largestState, "%d steps", steps)
	}
}

func TestABroadcastBiasIsNotStored(t *testing.T) {
	g := G.NewGraph()
	product := must(G.Mul(input(g, make([]float64, 200), 100, 2), input(g, make([]float64, 600), 2, 300)))
	logits := must(G.BroadcastAdd(product, input(g, make([]float64, 300), 1, 300), nil, []byte{0}))
	require.InDelta(t, activations(t, wrap(t, g, nil, ampgorgonia.WithPublished(product, logits))), activations(t, wrap(t, g, nil)), 100)
}
