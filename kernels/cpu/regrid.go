package cpu

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// regridded gives a step that has no reduction the width of rows at which it should run fastest.
func regridded(set *simd.Set, f *kernel.Fused) *kernel.Fused {
	if f.Segment != 0 || slices.ContainsFunc(f.Code, func(in kernel.Instr) bool { return in.PerRow }) {
		return f
	}
	count := f.Rows * f.Cols
	var layouts []mem.Layout
	widths := []int{count}
	for _, in := range f.Code {
		if in.Op != kernel.Load && in.Op != kernel.Store && in.Op != kernel.AddTo {
			continue
		}
		// What is dense, or one number, suits any width.
		if l := in.At.Layout.Simplify(); len(l.Shape) > 1 || l.Strides[0] != 0 && l.Strides[0] != 1 {
			layouts = append(layouts, l)
			for axis := 1; axis < len(l.Shape); axis++ {
				widths = append(widths, mem.Count(l.Shape[axis:]))
			}
		}
	}
	slices.Sort(widths)
	best, least := 0, 0.0
	for _, cols := range slices.Compact(widths) {
		if cost := costOfGrid(set, len(f.Code), layouts, count/cols, cols); best == 0 || cost < least {
			best, least = cols, cost
		}
	}
	return &kernel.Fused{Rows: count / best, Cols: best, Code: f.Code}
}

// costOfGrid estimates the cycles that an element takes.
func costOfGrid(set *simd.Set, instructions int, layouts []mem.Layout, rows, cols int) float64 {
	const (
		callCycles, operandCycles, rowCycles               = 30.0, 15.0, 4.0
		copyCycles, turnCycles, scalarCycles, strideCycles = 0.2, 0.7, 1.5, 4.0
	)
	cost, height, width := 0.0, rows, cols
	for _, l := range layouts {
		parts, ok := l.Split(rows, cols)
		if !ok {
			cost += 2 * strideCycles
			continue
		}
		m := matrix{typ: mem.F32, size: 4, rows: newAxis(parts[0], 4), cols: newAxis(parts[1], 4)}
		runs := float64(min(m.rows.run, ceilDiv(tileSize, cols)) * m.cols.run)
		switch reach := reachOf(&m, true, false); {
		case reach == inPlace:
			height, width = min(height, m.rows.run), min(width, m.cols.run)
		case reach == byRow:
			cost += strideCycles / float64(min(m.rows.run, summedRows))
			height = min(height, m.rows.run)
		case m.isTurned() && m.rows.run >= turnSize:
			cost += turnCycles + scalarCycles*float64(cols%turnSize)/float64(cols)
		case m.cols.stride == m.size || m.cols.stride == 0:
			cost += copyCycles + rowCycles/float64(m.cols.run) + callCycles/runs
		default:
			cost += strideCycles + callCycles/float64(m.cols.run)
		}
	}
	lanes := set.Gemm[mem.F32].Lanes
	row := float64(ceilDiv(width, lanes)*instructions) + rowCycles
	call := callCycles + operandCycles*float64(len(layouts)+1)
	return cost + row/float64(width) + call/float64(min(height*width, taskSize))
}
