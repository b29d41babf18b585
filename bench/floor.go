//go:build unix

package main

import (
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/workloads"
)

// leastWork returns the operations in the products of a step, as the model writes them, and the bytes
// of weights and of Adam's state that a step in half precision must move.
func leastWork(m *workloads.Model) (flops, bytes int, err error) {
	vm, err := wrap(m, solvers["Adam"]())
	if err != nil {
		return 0, 0, err
	}
	plan, err := vm.Explain()
	if err != nil {
		return 0, 0, err
	}
	perWeight, hasGradient := 2, map[*G.Node]bool{}
	if m.Trains {
		perWeight = 2 * 16 // the weight, its gradient and two moments, read and written
	}
	for _, n := range m.Params {
		bytes, hasGradient[n] = bytes+perWeight*mem.Count(n.Shape()), m.Trains
	}
	for _, n := range plan.Nodes {
		passes := 1
		for _, source := range n.Sources {
			if hasGradient[source] {
				passes, hasGradient[n.Node] = passes+1, true
			}
		}
		if n.Kind == "matmul" || n.Kind == "conv" {
			shape := n.Node.Shape()
			rows := shape[len(shape)-2]
			flops += passes * 2 * rows * mem.Count(n.Sources[1].Shape())
		}
	}
	return flops, bytes, nil
}

func (b *bench) floorTable() string {
	rate := 0.0
	for _, side := range []int{512, 1024, 2048} {
		seconds := b.get("ours", "bf16", fmt.Sprint("matmul ", side, side, side, " NN")).figure
		rate = max(rate, 2*float64(side*side*side)/seconds)
	}
	bandwidth := b.get("ours", "-", "bandwidth").figure
	rows := [][]string{{fmt.Sprintf("at %.0f GFLOP/s and %.1f GB/s", rate/1e9, bandwidth/1e9), "GFLOP", "MB", "floor, ms", "floor ÷ default"}}
	for _, name := range workloads.Names {
		work := b.get("ours", "-", "work "+name)
		floor := max(work.figure/rate, work.beside/bandwidth)
		rows = append(rows, []string{name, fmt.Sprintf("%.1f", work.figure/1e9), fmt.Sprintf("%.0f", work.beside/1e6),
			fmt.Sprintf("%.1f", 1e3*floor), fmt.Sprintf("%.0f%%", 100*floor/b.step(ours[1], name).figure)})
	}
	return markdown(rows)
}
