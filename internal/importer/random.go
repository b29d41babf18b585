package importer

import (
	"math"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
)

// maxTrials is the most trials of a binomial node that are drawn one by one.
const maxTrials = 64

// uniform returns a new stream of random numbers.
func (im *importer) uniform(like *ir.Value) *ir.Value {
	im.streams++
	return im.Uniform(ir.KeyPort, im.streams, like)
}

func (im *importer) random(op *stock.Op, shape []int) *ir.Value {
	zero, a, b := im.Constant(0, shape...), op.Numbers[0], op.Numbers[1]
	switch op.Kind {
	case stock.Uniform:
		return im.With(pw.Add, im.With(pw.Mul, im.uniform(zero), b-a), a)
	case stock.Gaussian: // by the Box-Muller transform
		radius := im.Map(pw.Sqrt, im.With(pw.Mul, im.Map(pw.Log1p, im.Map(pw.Neg, im.uniform(zero))), -2))
		normal := im.Map(pw.Mul, radius, im.Map(pw.Cos, im.With(pw.Mul, im.uniform(zero), 2*math.Pi)))
		return im.With(pw.Add, im.With(pw.Mul, normal, b), a)
	}
	successes := zero
	for range int(a) {
		successes = im.Map(pw.Add, successes, im.With(pw.Lt, im.uniform(zero), b))
	}
	return successes
}

func (im *importer) dropout(n *G.Node, op *stock.Op, x *ir.Value) *ir.Value {
	p := op.Numbers[0]
	switch {
	case !(0 <= p && p <= 1):
		fail(n, "the probability %v is not between 0 and 1", p)
	case !im.trains(n) || p == 0:
		return x
	case p == 1:
		return im.With(pw.Mul, x, 0)
	}
	return im.Map(pw.Mul, x, im.With(pw.Mul, im.With(pw.Ge, im.uniform(x), p), 1/(1-p)))
}

// trains returns the mode of a node.
func (im *importer) trains(n *G.Node) bool {
	if training, ok := im.Modes[n]; ok {
		return training
	}
	return !im.Eval
}
