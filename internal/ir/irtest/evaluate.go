package irtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Ports holds the elements of each port, in row-major order.
type Ports map[int][]float64

// Numbers returns n numbers in [-1, 1] that follow no pattern, and differ for each salt. They are
// multiples of 1/64, so fp32 holds them, and short sums of their products are exact in any order.
func Numbers(n, salt int) []float64 {
	numbers := make([]float64, n)
	for i := range numbers {
		numbers[i] = math.Round(64*math.Sin(float64(i*i+7*salt+1))) / 64
	}
	return numbers
}

// Evaluate computes a graph that has no addresses yet, and returns the ports that it writes. It works
// in float64 and ignores types and rounding, so it tells whether a pass has kept a graph's meaning.
func Evaluate(g *ir.Graph, inputs Ports) Ports {
	values, written := make([][]float64, len(g.Values)), Ports{}
	for _, v := range g.Values {
		args := make([][]float64, len(v.Args))
		for i, arg := range v.Args {
			args[i] = values[arg.ID]
		}
		values[v.ID] = evaluate(v, args, inputs)
		if v.External {
			written[v.Port] = values[v.ID]
		}
	}
	for _, out := range g.Outputs {
		if out.Value.Op != ir.Tiled { // which has filled the port's blank
			written[out.Port] = values[out.Value.ID]
		}
	}
	return written
}

func evaluate(v *ir.Value, args [][]float64, inputs Ports) []float64 {
	switch v.Op {
	case ir.Input:
		if len(inputs[v.Port]) != v.Count() {
			panic(fmt.Sprintf("%v has got %d elements", v, len(inputs[v.Port])))
		}
		return inputs[v.Port]
	case ir.Reshape, ir.Composite, ir.Filled:
		return args[0]
	case ir.Tiled:
		runTiled(v.Tiling, args)
		return nil
	}
	result := make([]float64, v.Count())
	switch v.Op {
	case ir.Blank:
	case ir.Constant:
		return slices.Repeat([]float64{v.Number}, v.Count())
	case ir.Map:
		for i := range result {
			result[i] = v.Fn.Eval(args[0][i], args[len(args)-1][i])
		}
	case ir.Reduce:
		shape := v.Args[0].Shape
		for i, x := range args[0] {
			index := indexOf(i, shape)
			at := index[0]*shape[2] + index[2]
			if index[1] > 0 {
				x = v.Fn.Eval(result[at], x)
			}
			result[at] = x
		}
	case ir.MatMul:
		last := len(v.Shape) - 1
		for i := 0; i < len(args); i += 2 {
			addProducts(result, args[i], args[i+1], v.Shape[last-1], v.Args[i].Shape[last], v.Shape[last])
		}
	case ir.Place:
		for part, box := range v.Boxes() {
			for i, x := range args[part] {
				result[positionOf(inBox(indexOf(i, v.Args[part].Shape), box), v.Shape)] += x
			}
		}
	case ir.Gather:
		for i := range result {
			result[i] = args[0][positionOf(lookedUp(indexOf(i, v.Shape), args[1]), v.Args[0].Shape)]
		}
	case ir.Scatter:
		for part := 0; part < len(args); part += 2 {
			for i, x := range args[part] {
				result[positionOf(lookedUp(indexOf(i, v.Args[part].Shape), args[part+1]), v.Shape)] += x
			}
		}
	default:
		for i := range result {
			result[i] = args[0][positionOf(viewed(v, indexOf(i, v.Shape)), v.Args[0].Shape)]
		}
	}
	return result
}

// viewed returns the index in its argument of an element of a view.
func viewed(v *ir.Value, index []int) []int {
	switch v.Op {
	case ir.Transpose:
		return mem.Permute(index, ir.Inverse(v.Ints))
	case ir.Broadcast:
		for axis, side := range v.Args[0].Shape {
			index[axis] %= side
		}
		return index
	case ir.Slice:
		return inBox(index, v.Ints)
	case ir.Window:
		stride, dilation := v.Ints[:2], v.Ints[2:]
		return []int{index[0], index[1]*stride[0] + index[3]*dilation[0], index[2]*stride[1] + index[4]*dilation[1], index[5]}
	}
	panic(fmt.Sprintf("%v cannot be evaluated", v))
}

func inBox(index []int, box ir.Box) []int {
	for axis := range index {
		index[axis] = box.Start()[axis] + index[axis]*box.Step()[axis]
	}
	return index
}

func lookedUp(index []int, indices []float64) []int {
	return []int{index[0], int(indices[index[1]]), index[2]}
}

func indexOf(position int, shape []int) []int {
	index := make([]int, len(shape))
	for axis, side := range slices.Backward(shape) {
		index[axis] = position % side
		position /= side
	}
	return index
}

func positionOf(index, shape []int) (position int) {
	for axis, side := range shape {
		position = position*side + index[axis]
	}
	return position
}

// addProducts adds the products of a batch of m×k matrices with one of k×n matrices.
func addProducts(sums, a, b []float64, m, k, n int) {
	for i := range sums {
		row, col := i/n, i%n
		for j := range k {
			sums[i] += a[row*k+j] * b[(row/m*k+j)*n+col]
		}
	}
}
