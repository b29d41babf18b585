//go:build unix

package main

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/cpu"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"

	"github.com/ampgorgonia/amp/internal/workloads"
)

// decodeBytes is the size of the decode workload's weights in half precision.
const decodeBytes = 8 * 4096 * 4096 * 2

type column struct{ title, who, precision string }

var ours = []column{{"fp32", "ours", "fp32"}, {"bf16", "ours", "bf16"}, {"fp16", "ours", "fp16"}}

func (b *bench) columns(first column) []column {
	columns := append([]column{first}, ours...)
	if b.torch {
		columns = append(columns, column{"PyTorch fp32", "torch", "fp32"}, column{"PyTorch bf16", "torch", "bf16"})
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

func (b *bench) stepTables() string {
	columns := b.columns(column{"stock", "stock", "fp32"})
	times, sizes := heading("ms a step", columns, "stock ÷ bf16"), heading("peak resident MB", columns, "bf16 ÷ stock", "activations, fp32", "activations, bf16", "ratio")
	if b.torch {
		times[0] = append(times[0], "faster PyTorch ÷ bf16")
	}
	for _, name := range workloads.Names {
		time, size := []string{name}, []string{name}
		for _, c := range columns {
			r := b.step(c, name)
			time, size = append(time, fmt.Sprintf("%.1f", r.figure*1e3)), append(size, fmt.Sprintf("%.0f", r.resident/1e6))
		}
		stock, wide, half := b.step(columns[0], name), b.step(ours[0], name), b.step(ours[1], name)
		if time = append(time, fmt.Sprintf("%.0f", stock.figure/half.figure)); b.torch {
			time = append(time, fmt.Sprintf("%.2f", min(b.step(columns[4], name).figure, b.step(columns[5], name).figure)/half.figure))
		}
		size = append(size, fmt.Sprintf("%.2f", half.resident/stock.resident), fmt.Sprintf("%.1f", wide.beside/1e6),
			fmt.Sprintf("%.1f", half.beside/1e6), fmt.Sprintf("%.2f", half.beside/wide.beside))
		times, sizes = append(times, time), append(sizes, size)
	}
	share := decodeBytes / b.step(ours[1], "decode").figure / b.get("ours", "-", "bandwidth").figure
	return fmt.Sprintf("%s\n`decode` in bf16 reads its weights at %.0f%% of the memory bandwidth.\n\n%s", markdown(times), 100*share, markdown(sizes))
}

func (b *bench) scalingTable() string {
	rows := [][]string{{"ten times the batch, bf16", "time", "activations", "peak resident"}}
	for _, name := range workloads.Names {
		one, ten := b.step(ours[1], name), b.get("ours", "bf16", name+" 10")
		times := func(ratio float64) string { return fmt.Sprintf("%.1f×", ratio) }
		rows = append(rows, []string{name, times(ten.figure / one.figure), times(ten.beside / one.beside), times(ten.resident / one.resident)})
	}
	return markdown(rows)
}

func (b *bench) solverTable() string {
	rows := heading("ms a step of mlp", ours)
	for _, solver := range []string{"Adam", "RMSProp", "Momentum", "AdaGrad", "plain"} {
		row := []string{solver}
		for _, c := range ours {
			row = append(row, fmt.Sprintf("%.2f", 1e3*b.get(c.who, c.precision, "mlp 1 "+solver).figure))
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}

// baselineTable takes the median of the ratios of neighbouring measurements, which drift together.
func (b *bench) baselineTable() string {
	rows := heading("time ÷ the baseline's", ours)
	for _, name := range workloads.Names {
		row := []string{name}
		for _, c := range ours {
			now, then := job{c.who, c.precision, name + " 1"}, job{"baseline", c.precision, name + " 1"}
			b.get(then.who, then.precision, then.what)
			b.get(now.who, now.precision, now.what)
			if b.err != nil {
				return ""
			}
			var ratios []float64
			for round, r := range b.results[now] {
				ratios = append(ratios, r.figure/b.results[then][round].figure)
			}
			row = append(row, fmt.Sprintf("%.2f", median(ratios)))
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}

func (b *bench) drawChart(file string) error {
	p, columns := plot.New(), b.columns(column{"stock", "stock", "fp32"})
	p.Y.Label.Text, p.Legend.Top = "times as fast as stock gorgonia", true
	const width = vg.Length(14)
	for i, c := range columns[1:] {
		var speeds plotter.Values
		for _, name := range workloads.Names {
			speeds = append(speeds, b.step(columns[0], name).figure/b.step(c, name).figure)
		}
		bars, err := plotter.NewBarChart(speeds, width)
		if err != nil {
			return err
		}
		bars.Color, bars.LineStyle.Width, bars.Offset = plotutil.Color(i), 0, width*vg.Length(2*i+2-len(columns))/2
		p.Add(bars)
		p.Legend.Add(c.title, bars)
	}
	p.NominalX(workloads.Names...)
	p.X.Max += 0.5
	return p.Save(8*vg.Inch, 3.5*vg.Inch, file)
}
