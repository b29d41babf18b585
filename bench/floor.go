//go:build unix

package main

import (
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/workloads"
)

// cacheSize is as many bytes as may stay in the last-level cache from one step to the next.
const cacheSize = 32 << 20

// leastWork returns the operations in the products of a step, and the bytes of weights and of Adam's state
// that a step in half precision must move to and from main memory.
// Half products are halfGain times as fast as fp32 ones.
func leastWork(m *workloads.Model, halfGain int) (flops, bytes int, err error) {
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
	for _, n := range m.Fixed {
		bytes += 2 * mem.Count(n.Shape())
	}
	if bytes -= cacheSize; m.Trains {
		bytes -= cacheSize // which is not written either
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
			work := passes * 2 * rows * mem.Count(n.Sources[1].Shape())
			// Winograd's algorithm needs a quarter of the operations, but in fp32.
			if x := n.Sources[0].Shape(); n.Kind == "conv" && n.Sources[1].Shape()[1] == 9*x[1] && rows == x[0]*x[2]*x[3] {
				work = min(work, work*halfGain/4)
			}
			flops += work
		}
	}
	return flops, max(0, bytes), nil
}

// fastestOf returns the highest rate of all rounds, since the machine is never faster than it can be.
func (b *bench) fastestOf(j job) (rate float64) {
	b.of(j)
	for _, r := range b.results[j] {
		rate = max(rate, r.figure)
	}
	return rate
}

func (b *bench) floorTable() string {
	rate := b.fastestOf(job{who: "ours", precision: "bf16", what: "peak"})
	bandwidth := b.fastestOf(job{who: "ours", precision: "-", what: "bandwidth"})
	rows := [][]string{{fmt.Sprintf("at %.0f GFLOP/s and %.1f GB/s", rate/1e9, bandwidth/1e9), "GFLOP", "MB", "floor, ms", "floor ÷ default"}}
	for _, name := range workloads.Names {
		work := b.get("ours", "-", "work "+name)
		floor := max(work.figure/rate, work.beside/bandwidth)
		rows = append(rows, []string{name, fmt.Sprintf("%.1f", work.figure/1e9), fmt.Sprintf("%.0f", work.beside/1e6),
			fmt.Sprintf("%.1f", 1e3*floor), fmt.Sprintf("%.0f%%", 100*floor/b.step(ours[1], name).figure)})
	}
	return markdown(rows)
}
