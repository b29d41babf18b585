package accuracy

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/scaler"
)

var listings = flag.String("listings", "", "write the models to this `file` for tools/record_autocast.py, and compare nothing")

// lossScale is that of fp16, on both sides.
const lossScale = 1024

// listing is a model for the Python side.
type listing struct {
	Lines []line `json:"lines"`
	Out   int    `json:"out"`
	Cost  int    `json:"cost"`
	Scale int    `json:"scale"`
}

// recorded is what PyTorch gave for one model.
type recorded struct {
	// Checks is a weighted sum of the float64 output, and one of each gradient.
	Checks []float64
	// Errors holds that of the output and that of the gradients, by format.
	Errors map[string][2]float64
}

// compute returns the output, and then the gradient of each parameter.
func compute(t *testing.T, b *builder, out value, dt tensor.Dtype) (results [][]float32) {
	opts := []ampgorgonia.Option{ampgorgonia.WithPrecision(dt), ampgorgonia.WithPublished(out.node)}
	if dt == dtypes.Float16 {
		fixed, err := scaler.Fixed(lossScale)
		require.NoError(t, err)
		opts = append(opts, ampgorgonia.WithScaler(fixed))
	}
	require.NoError(t, ampgorgonia.NewTapeMachine(b.g, ampgorgonia.VMOpt(opts...)).RunAll())
	results = append(results, out.node.Value().Data().([]float32))
	for _, p := range b.params {
		grad, err := p.Grad()
		require.NoError(t, err)
		results = append(results, grad.Data().([]float32))
	}
	return results
}

func relativeError(got, want []float32) float64 {
	var off, norm float64
	for i, x := range want {
		off += float64(got[i]-x) * float64(got[i]-x)
		norm += float64(x) * float64(x)
	}
	return math.Sqrt(off / norm)
}

// errorsOf returns the output's, and the root mean square of the gradients'.
func errorsOf(got, want [][]float32) [2]float64 {
	squares := 0.0
	for i := 1; i < len(want); i++ {
		e := relativeError(got[i], want[i])
		squares += e * e
	}
	return [2]float64{relativeError(got[0], want[0]), math.Sqrt(squares / float64(len(want)-1))}
}

// requireSameModel shows that both sides measure from the same float64 results.
func requireSameModel(t *testing.T, checks []float64, exact [][]float32) {
	require.Len(t, exact, len(checks))
	for i, numbers := range exact {
		var sum, size float64
		for j, x := range numbers {
			sum += float64(x) * math.Sin(float64(j+1))
			size += math.Abs(float64(x))
		}
		require.InDelta(t, checks[i], sum, 1e-7*size)
	}
}

func writeListings(t *testing.T) {
	all := map[string]listing{}
	for _, m := range models {
		b := newBuilder()
		out, cost := m.build(b)
		all[m.name] = listing{b.lines, out.index, cost.index, lossScale}
	}
	text, err := json.Marshal(all)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(*listings, text, 0o600))
}

func TestErrorsBesidePyTorchs(t *testing.T) {
	if *listings != "" {
		writeListings(t)
		return
	}
	text, err := os.ReadFile("testdata/autocast.json")
	require.NoError(t, err)
	var torch map[string]recorded
	require.NoError(t, json.Unmarshal(text, &torch))
	table := ""
	for _, m := range models {
		b := newBuilder()
		out, cost := m.build(b)
		_, err := G.Grad(cost.node, b.params...)
		require.NoError(t, err, m.name)
		exact := compute(t, b, out, tensor.Float64)
		requireSameModel(t, torch[m.name].Checks, exact)
		table += "\n| " + m.name + " |"
		for _, dt := range []tensor.Dtype{dtypes.BFloat16, dtypes.Float16} {
			theirs := torch[m.name].Errors[dt.Name()]
			for i, ours := range errorsOf(compute(t, b, out, dt), exact) {
				assert.LessOrEqual(t, ours, 1.5*theirs[i], "%s in %v", m.name, dt)
				table += fmt.Sprintf(" %.1e (%.2f) |", ours, ours/theirs[i])
			}
		}
	}
	t.Log(table)
}
