package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/stock"
)

func (im *importer) groupNorm(n *G.Node, op *stock.Op, x *ir.Value) *ir.Value {
	groups := op.Axes[0]
	if len(x.Shape) < 2 || groups < 1 || x.Shape[1]%groups != 0 {
		fail(n, "shape %v cannot be cut into %d groups of channels", x.Shape, groups)
	}
	batch, channels := x.Shape[0], x.Shape[1]
	if x.Op == ir.Transpose { // which keeps a channel-last image so
		parts := im.ReshapeAsItLies(x, slices.Concat([]int{batch, groups, channels / groups}, x.Shape[2:])...)
		result, _, _ := im.Standardise(parts, op.Numbers[0], ir.Axes(len(parts.Shape))[2:]...)
		return im.ReshapeAsItLies(result, x.Shape...)
	}
	result, _, _ := im.Standardise(im.Reshape(x, batch*groups, x.Count()/batch/groups), op.Numbers[0], 1)
	return result
}

func (im *importer) batchNorm(n *G.Node, op *stock.Op, x *ir.Value) *ir.Value {
	norm, epsilon := im.normOf(n), op.Numbers[0]
	running := norm.Running()
	if len(x.Shape) < 2 || !norm.usable() || running[state.Mean].Len != x.Shape[1] {
		fail(n, "its statistics must be float32 or float64, one for each channel of shape %v", x.Shape)
	}
	if !im.trains(n) {
		perChannel := slices.Repeat([]int{1}, len(x.Shape))
		perChannel[1] = x.Shape[1]
		statistic := func(part int) *ir.Value {
			return im.input(&Input{Node: n, Norm: norm, Part: part, Type: running[part].Type, Shape: perChannel})
		}
		// The files of converted models number these inputs, so the variance must stay first.
		variance := statistic(state.Variance)
		return im.Normalise(x, statistic(state.Mean), variance, epsilon)
	}
	result, mean, variance := im.Standardise(x, epsilon, slices.Delete(ir.Axes(len(x.Shape)), 1, 2)...)
	samples := float64(x.Count() / x.Shape[1])
	unbiased := im.With(pw.Mul, variance, samples/max(1, samples-1))
	ports := [2]int{im.newPort(), im.newPort()}
	im.statistics = append(im.statistics,
		ir.Output{Value: mean, Port: ports[state.Mean], Type: running[state.Mean].Type},
		ir.Output{Value: unbiased, Port: ports[state.Variance], Type: running[state.Variance].Type})
	im.Trained = append(im.Trained, TrainedNorm{norm, ports})
	return result
}
