package irtest

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
)

// runTiled fills the blanks among the arguments of a step. It takes the whole grid as one tile.
func runTiled(t *kernel.Tiled, args [][]float64) {
	values, kept := make([][]float64, len(t.Code)), make([][]float64, len(t.Kept))
	for at, in := range t.Code {
		count := t.Batch * t.M
		if !in.PerRow {
			count *= t.N
		}
		x, result := values[in.X], make([]float64, count)
		switch in.Op {
		case kernel.Load:
			result = args[in.At.Slot]
		case kernel.Multiplied:
			source := t.Sources[in.Index]
			addProducts(result, args[source.A.Slot], args[source.B.Slot], t.M, source.K, t.N)
		case kernel.Scattered:
			lookup := t.Lookups[in.Index]
			for i, place := range args[lookup.Indices.Slot] {
				result[int(place)] += args[lookup.Values.Slot][i]
			}
		case kernel.Map:
			for i := range result {
				result[i] = in.Fn.Eval(x[i], values[in.Y][i])
			}
		case kernel.Round:
			result = x
		case kernel.ReduceRows:
			for i, row := range slices.Collect(slices.Chunk(x, t.N)) {
				result[i] = row[0]
				for _, next := range row[1:] {
					result[i] = in.Fn.Eval(result[i], next)
				}
			}
		case kernel.Spread:
			for i := range result {
				result[i] = x[i/t.N]
			}
		case kernel.Store:
			copy(args[in.At.Slot], x)
		case kernel.Keep:
			kept[in.Index] = x
		case kernel.Pick:
			lookup := t.Lookups[in.Index]
			for i, place := range args[lookup.Indices.Slot] {
				args[lookup.Values.Slot][i] = x[int(place)]
			}
		default:
			panic(fmt.Sprintf("a tiled step has the instruction %+v", in))
		}
		values[at] = result
	}
	for _, sink := range t.Sinks {
		grid, other, result := kept[sink.Kept], args[sink.Other.Slot], args[sink.Result.Slot]
		if sink.SumsRows {
			addProducts(result, other, grid, sink.Width, t.M, t.N)
		} else {
			addProducts(result, grid, other, t.M, t.N, sink.Width)
		}
	}
}
