//go:build unix

package main

import (
	"fmt"
	"os"
	"sync"

	"github.com/ampgorgonia/amp/kernels/cpu"
)

const kernelsVariable = "AMP_KERNELS"

// kernelSets returns those that are worth measuring, and that this processor runs.
var kernelSets = sync.OnceValue(func() (names []string) {
	chosen := os.Getenv(kernelsVariable)
	defer func() { _ = os.Setenv(kernelsVariable, chosen) }()
	for _, name := range []string{"amx", "avx512bf16", "avx512", "avx2", "neonbf16", "neon"} {
		_ = os.Setenv(kernelsVariable, name)
		if _, err := cpu.Backend(); err == nil {
			names = append(names, name)
		}
	}
	return names
})

// peakTable has a large product on each kernel set, beside the peak of the instruction that computes it.
func (b *bench) peakTable() string {
	const side = 2048
	rows := [][]string{{fmt.Sprintf("GFLOP/s at %d³ (share of the peak)", side), "fp32", "bf16"}}
	for _, set := range kernelSets() {
		row := []string{set}
		for _, precision := range []string{"fp32", "bf16"} {
			r := b.get(set, precision, fmt.Sprint("matmul ", side, side, side, " NN own"))
			rate := 2 * side * side * side / r.figure
			row = append(row, fmt.Sprintf("%.0f (%.0f%%)", rate/1e9, 100*rate/r.beside))
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}

// kernelTable has each kernel set beside the others and PyTorch.
func (b *bench) kernelTable() string {
	var columns, halves []column
	for _, set := range kernelSets() {
		half := column{set + " bf16", set, "bf16"}
		columns, halves = append(columns, column{set + " fp32", set, "fp32"}, half), append(halves, half)
	}
	peers := b.peers()
	columns = append(columns, peers...)
	rows := heading("ms a step", columns)
	var gains []float64
	for _, name := range chosenWorkloads() {
		rows = append(rows, b.timeRow(columns, name))
		gains = append(gains, b.fastest(peers, name)/b.fastest(halves, name))
	}
	return b.withGains(rows, "fastest PyTorch ÷ fastest bf16", gains)
}
