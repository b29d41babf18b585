package onnx

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// operands rounds the factors as a product does. ONNX has no product that reads half numbers and gives fp32, and
// few runtimes have one for bf16, so those widen the rounded factors again.
func (e *exporter) operands(x, y, product *ir.Value) (tensor, tensor) {
	to := arithmetic(product)
	if product.Round == mem.F16 && (product.Type == mem.F16 || e.moderate[product]) && e.fitsFP16(x) && e.fitsFP16(y) {
		to = mem.F16
	}
	operand := func(v *ir.Value) tensor {
		t := e.value(v)
		if _, isScaled := e.fp8[v.Base().Port]; product.Round.IsHalf() && !t.typ.IsFP8() && !isScaled {
			t = e.cast(t, product.Round)
		}
		return e.expand(e.cast(t, to), v.Shape)
	}
	return operand(x), operand(y)
}

// fitsFP16 is false for an FP8 weight that would lose its numbers there, once it is scaled. Our own products scale their results.
func (e *exporter) fitsFP16(x *ir.Value) bool {
	fp8, isScaled := e.fp8[x.Base().Port]
	if !isScaled || fp8.OffsetShape != nil {
		return !isScaled
	}
	limits, _ := dtypes.LimitsOf(tensors.DtypeOf(fp8.Type))
	return !slices.ContainsFunc(mem.As[float32](e.weights[fp8.ScalePort].Buffer), func(scale float32) bool {
		const ofZeros, least, most = 0x1p-126, 0x1p-12, 0x1p15
		largest := float64(scale) * limits.Max
		return scale > ofZeros && (largest < least || largest > most)
	})
}

// findModerate returns the products that go into a batch norm whose statistics show that fp16 holds their results.
func (e *exporter) findModerate() map[*ir.Value]bool {
	moderate := map[*ir.Value]bool{}
	for _, v := range e.graph.Values {
		if v.Op != ir.Composite || v.Composite != ir.NormaliseLayer {
			continue
		}
		mean, variance := e.weights[v.Args[2].Base().Port].Buffer, e.weights[v.Args[3].Base().Port].Buffer
		if mean.Type != mem.F32 || variance.Type != mem.F32 || mean.Len == 0 || mean.Len != variance.Len {
			continue
		}
		fits := true
		for i, m := range mem.As[float32](mean) {
			// A result may then be a thousand spreads out, and loses no more than three bits to its mean.
			const leastSpread, mostSpread, mostMean = 0x1p-10, 64, 8
			spread := math.Sqrt(float64(mem.As[float32](variance)[i]) + v.Number)
			fits = fits && leastSpread <= spread && spread <= mostSpread && math.Abs(float64(m)) <= mostMean*spread
		}
		moderate[v.Args[1].Base()] = fits
	}
	return moderate
}
