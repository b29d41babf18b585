//go:build unix

package main

import (
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/workloads"
	"github.com/ampgorgonia/amp/kernels/cpu"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

func (b *bench) gpuTable() string {
	columns := []column{{"fp32", "gpu", "fp32"}, {"bf16", "gpu", "bf16"}}
	if b.torch {
		columns = append(columns, column{"PyTorch bf16", "torch-gpu", "bf16"})
	}
	rows := heading("ms on GPU 0", columns)
	jobs := [][2]string{{"matmul, 8192³", "matmul 8192 8192 8192 NN"}}
	for _, name := range slices.Concat([]string{workloads.WideGPT}, workloads.Names[:5]) {
		jobs = append(jobs, [2]string{name, name + " 1"})
	}
	for _, job := range jobs {
		row := []string{job[0]}
		for _, c := range columns {
			cell := fmt.Sprintf("%.3f", 1e3*b.get(c.who, c.precision, job[1]).figure)
			if b.err != nil { // time on a GPU is short, so the other figures are still measured
				log.Print(b.err)
				cell, b.failures, b.err = "failed", errors.Join(b.failures, b.err), nil
			}
			row = append(row, cell)
		}
		log.Print(strings.Join(row, " | "))
		rows = append(rows, row)
	}
	return markdown(rows)
}

// gpuMatmulStep keeps its operands and result on the device, as PyTorch does.
func gpuMatmulStep(t mem.Type, m, k, n int) (func() error, error) {
	host, err := cpu.Backend()
	if err != nil {
		return nil, err
	}
	device, err := cuda.GPU(0).Open()
	if err != nil {
		return nil, err
	}
	var slots kernel.Slots
	var operands []kernel.Operand
	for i, count := range []int{m * k, k * n, m * n} {
		buffer, err := device.Alloc(t, count)
		if err != nil {
			return nil, err
		}
		staged := mem.Alloc(t, min(count, 1<<20)) // more random numbers would take seconds to draw
		host.Copy(staged.Whole(), mem.Of(mem.F32, random(staged.Len)).Whole())
		for first := 0; first < count; first += staged.Len {
			device.Upload(buffer.Slice(first, min(staged.Len, count-first)), staged)
		}
		slots, operands = append(slots, buffer.Data), append(operands, kernel.Operand{Slot: i, Type: t, Layout: mem.Dense(count)})
	}
	product := &kernel.Product{Batch: 1, M: m, N: n, Round: t, Terms: []kernel.Term{{K: k, A: operands[0], B: operands[1]}}}
	code := []kernel.Instr{{Op: kernel.Result}, {Op: kernel.Store, At: operands[2]}}
	sequence, err := device.Load([]kernel.Step{&kernel.Fused{Rows: m, Cols: n, Product: product, Code: code}}, len(slots), nil)
	return func() error {
		if err := sequence.Run(slots); err != nil {
			return err
		}
		return device.Wait()
	}, err
}
