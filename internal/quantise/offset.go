package quantise

import (
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/store"
)

// All outputs of a matrix may give an input nearly the same weight, as in GPT-2's table of words. FP8 would spend its
// digits on what they share, and round their differences away. Such a matrix gets an offset for each input, in fp32.

// OffsetShapes returns, by port, the shape of the offset for each weight that could have one.
func OffsetShapes(g *ir.Graph, isWeight func(port int) bool) map[int][]int {
	scales, shapes := ScaleShapes(g), map[int][]int{}
	maps.DeleteFunc(scales, func(port int, _ []int) bool { return !isWeight(port) })
	for _, v := range g.Values {
		if scale := scales[v.Port]; v.Op == ir.Input && mem.Count(scale) > 1 {
			outputs := slices.Index(scale, slices.Max(scale))
			shapes[v.Port] = slices.Replace(slices.Clone(v.Shape), outputs, outputs+1, 1)
		}
	}
	for _, v := range g.Values {
		for i, arg := range v.Args {
			port := arg.Base().Port
			if arg.Base().Op != ir.Input || shapes[port] == nil || v.Op.IsView() || v.IsSize() {
				continue
			}
			// The offset must be the same for all that a product gives, and for all that a lookup chooses from.
			layout, ok := layoutIn(arg, shapes[port])
			axis := 1
			if v.Op == ir.MatMul {
				axis, ok = len(v.Shape)-2+i, ok && scales[v.Args[1-i].Base().Port] == nil
			}
			if !ok || layout.Shape[axis] > 1 && layout.Strides[axis] != 0 {
				delete(shapes, port)
			}
		}
	}
	return shapes
}

// findOffset returns the mean of each input's weights, or nil if none is far from 0 beside their spread.
func findOffset(values []float32, shape, offsetShape []int) []float32 {
	const leastOutputs, leastSpreads = 64, 4
	inputs := mem.Count(offsetShape)
	outputs := float64(len(values) / inputs)
	if outputs < leastOutputs {
		return nil
	}
	sums, squares := make([]float64, inputs), make([]float64, inputs)
	eachInput(values, shape, offsetShape, func(input int, x *float32) {
		sums[input] += float64(*x)
		squares[input] += float64(*x) * float64(*x)
	})
	means, isShared := make([]float32, inputs), false
	for i := range means {
		mean := sums[i] / outputs
		means[i], isShared = float32(mean), isShared || mean*mean > leastSpreads*leastSpreads*(squares[i]/outputs-mean*mean)
	}
	if !isShared {
		return nil
	}
	return means
}

func eachInput(values []float32, shape, offsetShape []int, visit func(input int, x *float32)) {
	where := mem.Dense(offsetShape...).Broadcast(shape).Simplify()
	run, step := where.Shape[len(where.Shape)-1], where.Strides[len(where.Shape)-1]
	for first := 0; first < len(values); first += run {
		input := where.At(first)
		for i := range run {
			visit(input+i*step, &values[first+i])
		}
	}
}

// addOffset adds what the offset gives a reader, to its scaled result.
func (w Weight) addOffset(b *ir.Builder, r reading, args []*ir.Value, result *ir.Value) ir.Value {
	v, operand := r.reader, r.reader.Args[r.arg]
	shape := slices.Clone(operand.Shape)
	if v.Op == ir.Gather {
		shape[1] = 1
	} else {
		shape[len(shape)-2+r.arg] = 1
	}
	offset := b.Slice(viewedLike(b, operand, w.OffsetPort, w.OffsetShape), ir.NewBox(len(shape)), shape...)
	if v.Op == ir.MatMul {
		factors := slices.Clone(args)
		factors[r.arg] = offset
		offset = b.MatMul(factors[0], factors[1], mem.F32)
	}
	return ir.Value{Op: ir.Map, Fn: pointwise.Add, Args: []*ir.Value{result, b.Broadcast(offset, v.Shape...)}, Shape: v.Shape}
}

// Centre returns a matrix less its offset, and that. The offset has no memory if the matrix needs none.
func Centre(host kernel.Backend, src mem.View, shape, offsetShape []int) (centred mem.View, offset mem.Buffer, err error) {
	if offsetShape == nil {
		return src, offset, nil
	}
	wide, err := store.Converted(host, src, mem.F32)
	if err != nil {
		return src, offset, err
	}
	means := findOffset(mem.As[float32](wide), shape, offsetShape)
	if means == nil {
		return wide.Whole(), offset, nil
	}
	values := slices.Clone(mem.As[float32](wide)) // which may be the user's
	eachInput(values, shape, offsetShape, func(input int, x *float32) { *x -= means[input] })
	return mem.Of(mem.F32, values).Whole(), mem.Of(mem.F32, means), nil
}
