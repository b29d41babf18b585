//go:build unix

package main

import (
	"golang.org/x/sys/cpu"

	"github.com/ampgorgonia/amp/internal/workloads"
)

// vectorSets is the values of AMP_KERNELS that are worth measuring, and whether this processor runs each.
var vectorSets = []struct {
	name string
	runs bool
}{
	{"avx512bf16", cpu.X86.HasAVX512BF16}, {"avx512", cpu.X86.HasAVX512F}, {"avx2", cpu.X86.HasAVX2}, {"neon", cpu.ARM64.HasASIMD},
}

func kernelSets() (names []string) {
	for _, set := range vectorSets {
		if set.runs {
			names = append(names, set.name)
		}
	}
	return names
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
	for _, name := range workloads.Names {
		rows = append(rows, b.timeRow(columns, name))
		gains = append(gains, b.fastest(peers, name)/b.fastest(halves, name))
	}
	return b.withGains(rows, "fastest PyTorch ÷ fastest bf16", gains)
}
