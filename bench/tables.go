//go:build unix

package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/cpu"
	"gonum.org/v1/gonum/stat"

	"github.com/ampgorgonia/amp/internal/workloads"
)

type column struct{ title, who, precision string }

var (
	stock         = column{"stock", "stock", "fp32"}
	ours          = []column{{"fp32", "ours", "fp32"}, {"default", "ours", "default"}, {"fp16", "ours", "fp16"}}
	fixedBF16     = column{"bf16", "ours", "bf16"}
	eagerTorch    = []column{{"PyTorch fp32", "torch", "fp32"}, {"PyTorch bf16", "torch", "bf16"}}
	compiledTorch = []column{{"compiled fp32", "compiled", "fp32"}, {"compiled bf16", "compiled", "bf16"}}
)

func ratio(x float64) string { return fmt.Sprintf("%.2f", x) }

func (b *bench) columns(first column) []column {
	columns := append([]column{first}, ours...)
	if b.torch {
		columns = append(columns, eagerTorch...)
	}
	return columns
}

// markdown makes a table of rows, the first of which is the heading.
func markdown(rows [][]string) string {
	rows = slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0])))
	var text strings.Builder
	for _, row := range rows {
		text.WriteString("| " + strings.Join(row, " | ") + " |\n")
	}
	return text.String()
}

func heading(corner string, columns []column, more ...string) [][]string {
	titles := []string{corner}
	for _, c := range columns {
		titles = append(titles, c.title)
	}
	return [][]string{append(titles, more...)}
}

func (b *bench) peak(who string) float64 { return b.get(who, "-", "peak").figure }

func (b *bench) limits() string {
	text := fmt.Sprintf("FMA peak %.0f GFLOP/s", b.peak("ours")/1e9)
	if cpu.X86.HasAVX512F {
		text += fmt.Sprintf(" (%.0f with AVX2)", b.peak("avx2")/1e9)
	}
	return text + fmt.Sprintf(", memory bandwidth %.1f GB/s\n", b.get("ours", "-", "bandwidth").figure/1e9)
}

func (b *bench) matmulTable() string {
	columns := b.columns(column{"gonum", "gonum", "fp32"})
	columns[2] = fixedBF16 // the operands are declared so
	if cpu.X86.HasAVX512F {
		columns = slices.Insert(columns, 4, column{"bf16 on AVX2", "avx2", "bf16"})
	}
	rows := heading("GFLOP/s (share of FMA peak)", columns)
	for _, s := range []struct {
		m, k, n int
		flips   string
	}{
		{512, 512, 512, "NN"}, {1024, 1024, 1024, "NN"}, {2048, 2048, 2048, "NN"}, {4096, 4096, 4096, "NN"},
		{1024, 1024, 1024, "TN"}, {1024, 1024, 1024, "NT"}, {64, 1024, 1024, "NN"}, {8192, 256, 32, "NN"}, {1, 4096, 4096, "NN"},
	} {
		flops := 2 * float64(s.m) * float64(s.k) * float64(s.n)
		row := []string{fmt.Sprintf("%d×%d×%d", s.m, s.k, s.n) + map[string]string{"TN": ", Aᵀ", "NT": ", Bᵀ"}[s.flips]}
		for _, c := range columns {
			if c.who == "gonum" && flops > 1e10 {
				row = append(row, "-") // it would take minutes
				continue
			}
			r := b.get(c.who, c.precision, fmt.Sprint("matmul ", s.m, s.k, s.n, " ", s.flips))
			cell := fmt.Sprintf("%.0f", flops/r.figure/1e9)
			if r.beside > 0 {
				cell += fmt.Sprintf(" (%.0f%%)", 100*flops/r.figure/r.beside)
			}
			row = append(row, cell)
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}

func (b *bench) step(c column, workload string) result {
	return b.get(c.who, c.precision, workload+" 1")
}

func (b *bench) stepTables() string { return b.timeTable() + "\n" + b.memoryTable() }

// peers is the ways in which PyTorch runs a workload.
func (b *bench) peers() []column {
	switch {
	case !b.torch:
		return nil
	case *compiled:
		return slices.Concat(eagerTorch, compiledTorch)
	}
	return eagerTorch
}

func (b *bench) fastest(columns []column, workload string) float64 {
	least := math.Inf(1)
	for _, c := range columns {
		least = min(least, b.step(c, workload).figure)
	}
	return least
}

func (b *bench) timeRow(columns []column, workload string) []string {
	row := []string{workload}
	for _, c := range columns {
		row = append(row, fmt.Sprintf("%.1f", 1e3*b.step(c, workload).figure))
	}
	return row
}

// withGains makes the table, with a last column of the gains over PyTorch if that was measured.
func (b *bench) withGains(rows [][]string, title string, gains []float64) string {
	if !b.torch {
		return markdown(rows)
	}
	rows[0] = append(rows[0], title)
	for i, gain := range gains {
		rows[i+1] = append(rows[i+1], ratio(gain))
	}
	return fmt.Sprintf("%s\nThe geometric mean of the last column is %.2f.\n", markdown(rows), stat.GeometricMean(gains, nil))
}

func (b *bench) timeTable() string {
	columns := slices.Concat([]column{stock}, ours, b.peers())
	rows := heading("ms a step", columns, "stock ÷ default")
	var gains []float64
	for _, name := range workloads.Names {
		row := b.timeRow(columns, name)
		half := b.step(ours[1], name).figure
		rows = append(rows, append(row, fmt.Sprintf("%.0f", b.step(stock, name).figure/half)))
		gains = append(gains, b.fastest(b.peers(), name)/half)
	}
	return b.withGains(rows, "fastest PyTorch ÷ default", gains)
}

func (b *bench) memoryTable() string {
	columns := b.columns(stock)
	rows := heading("peak resident MB", columns, "default ÷ stock", "activations, fp32", "activations, default", "ratio")
	for _, name := range workloads.Names {
		row := []string{name}
		for _, c := range columns {
			row = append(row, fmt.Sprintf("%.0f", b.step(c, name).resident/1e6))
		}
		wide, half := b.step(ours[0], name), b.step(ours[1], name)
		rows = append(rows, append(row, ratio(half.resident/b.step(stock, name).resident),
			fmt.Sprintf("%.1f", wide.beside/1e6), fmt.Sprintf("%.1f", half.beside/1e6), ratio(half.beside/wide.beside)))
	}
	return markdown(rows)
}

func (b *bench) batchTable() string {
	rows := [][]string{{"only the result published", "activations, MB", "four times the batch: time", "activations", "peak resident"}}
	for _, name := range workloads.Names {
		one, four := b.get("quiet", "default", name+" 1"), b.get("quiet", "default", name+" 4")
		times := func(ratio float64) string { return fmt.Sprintf("%.1f×", ratio) }
		rows = append(rows, []string{name, fmt.Sprintf("%.1f", one.beside/1e6),
			times(four.figure / one.figure), times(four.beside / one.beside), times(four.resident / one.resident)})
	}
	return markdown(rows)
}

func (b *bench) solverTable() string {
	rows := heading("a step of mlp ÷ that with Adam", ours)
	for _, solver := range []string{"RMSProp", "Momentum", "AdaGrad", "plain"} {
		row := []string{solver}
		for _, c := range ours {
			with := func(solver string) float64 { return b.get(c.who, c.precision, "mlp 1 "+solver).figure }
			row = append(row, ratio(with(solver)/with("Adam")))
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}

func (b *bench) baselineTable() string {
	columns := []column{ours[0], fixedBF16, ours[2]} // which every release knows
	rows := heading("time ÷ the baseline's", columns)
	for _, name := range workloads.Names {
		row := []string{name}
		for _, c := range columns {
			now, then := job{who: c.who, precision: c.precision, what: name + " 1"}, job{who: "baseline", precision: c.precision, what: name + " 1"}
			row = append(row, ratio(b.pairedRatio(now, then)))
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}

// runtimeTable compares inference with ONNX Runtime, which gets PyTorch's model.
func (b *bench) runtimeTable() string {
	if !b.torch {
		return "The comparison with ONNX Runtime needs PyTorch.\n"
	}
	peer := column{"ONNX Runtime fp32", "onnx", "fp32"}
	columns := []column{ours[0], fixedBF16, ours[1], peer}
	rows := heading("ms a run", columns, "ONNX Runtime ÷ fp32", "÷ bf16", "÷ default")
	for _, name := range []string{"classify", "encoder"} {
		row := b.timeRow(columns, name)
		for _, c := range columns[:3] {
			row = append(row, ratio(b.step(peer, name).figure/b.step(c, name).figure))
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}
