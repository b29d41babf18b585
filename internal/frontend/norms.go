package frontend

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Norm is a batch normalisation in training mode. Index 0 is the mean, and 1 the variance.
type Norm struct {
	// Outputs write the statistics of the batch to Batch.
	Outputs [2]ir.Output
	Batch   [2]mem.Buffer
	// Running is the statistics in the user's op.
	Running  [2]mem.Buffer
	momentum float64
}

// Update moves the running statistics toward those of the batch, unless these are not finite.
func (n *Norm) Update(backend kernel.Backend) {
	if !backend.Finite(n.Batch[0]) || !backend.Finite(n.Batch[1]) {
		return
	}
	for i, running := range n.Running {
		if batch := mem.As[float32](n.Batch[i]); running.Type == mem.F64 {
			blend(mem.As[float64](running), batch, n.momentum)
		} else {
			blend(mem.As[float32](running), batch, n.momentum)
		}
	}
}

func blend[T float32 | float64](running []T, batch []float32, momentum float64) {
	for i, x := range batch {
		running[i] = T(momentum*float64(x) + (1-momentum)*float64(running[i]))
	}
}

// standardise returns x with mean 0 and variance 1 along the axes, and the mean and variance it had.
func (im *Importer) standardise(x *ir.Value, epsilon float64, axes ...int) (result, mean, variance *ir.Value) {
	mean = im.Mean(x, axes...)
	centred := im.Onto(pw.Sub, x, mean)
	variance = im.Mean(im.Map(pw.Square, centred), axes...)
	return im.Onto(pw.Mul, centred, im.Map(pw.InverseSqrt, im.With(pw.Add, variance, epsilon))), mean, variance
}

func (im *Importer) groupNorm(n *G.Node, op *stock.Op, x *ir.Value) *ir.Value {
	groups := op.Axes[0]
	if len(x.Shape) < 2 || groups < 1 || x.Shape[1]%groups != 0 {
		fail(n, "shape %v cannot be cut into %d groups of channels", x.Shape, groups)
	}
	result, _, _ := im.standardise(im.Reshape(x, x.Shape[0]*groups, x.Count()/x.Shape[0]/groups), op.Numbers[0], 1)
	return result
}

func (im *Importer) batchNorm(n *G.Node, op *stock.Op, x *ir.Value) *ir.Value {
	norm, epsilon := &Norm{momentum: op.Numbers[1]}, op.Numbers[0]
	for i, running := range []G.Value{op.Mean, op.Variance} {
		view, err := tensors.View(running)
		if err != nil || view.Type != mem.F32 && view.Type != mem.F64 {
			fail(n, "its statistics must be float32 or float64")
		}
		norm.Running[i] = view.Buffer
	}
	if !im.trains(n, op) {
		perChannel := slices.Repeat([]int{1}, len(x.Shape))
		perChannel[1] = x.Shape[1]
		scale := im.Map(pw.InverseSqrt, im.With(pw.Add, im.fixed(n, op.Variance, perChannel), epsilon))
		return im.Onto(pw.Mul, im.Onto(pw.Sub, x, im.fixed(n, op.Mean, perChannel)), scale)
	}
	// A new op has a variance of 0, which the first stock machine would set to 1.
	if !slices.ContainsFunc(mem.As[byte](norm.Running[1]), func(b byte) bool { return b != 0 }) {
		if ones := slices.Repeat([]float32{1}, x.Shape[1]); norm.Running[1].Type == mem.F64 {
			blend(mem.As[float64](norm.Running[1]), ones, 1)
		} else {
			copy(mem.As[float32](norm.Running[1]), ones)
		}
	}
	result, mean, variance := im.standardise(x, epsilon, slices.Delete(ir.Axes(len(x.Shape)), 1, 2)...)
	samples := float64(x.Count() / x.Shape[1])
	for i, statistic := range []*ir.Value{mean, im.With(pw.Mul, variance, samples/max(1, samples-1))} {
		norm.Outputs[i], norm.Batch[i] = ir.Output{Value: statistic, Port: im.NewPort()}, mem.Alloc(mem.F32, x.Shape[1])
	}
	im.Norms = append(im.Norms, norm)
	return result
}
