//go:build unix

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/internal/workloads"
)

// layerTimes is the seconds of a layer's step, by column and round.
type layerTimes struct {
	name   string
	rounds map[column][]float64
}

var sweepColumns = []column{ours[0], ours[1], eagerTorch[0], eagerTorch[1]}

func (l layerTimes) time(c column) float64 { return median(l.rounds[c]) }

func (l layerTimes) gain() float64 {
	return min(l.time(eagerTorch[0]), l.time(eagerTorch[1])) / l.time(ours[1])
}

// measureLayers gives each process a few layers, since PyTorch takes seconds to start.
func measureLayers(all []layerTimes) error {
	for some := range slices.Chunk(all, 10) {
		what := "layers"
		for _, l := range some {
			what += " " + l.name
		}
		for _, c := range sweepColumns {
			output, _, err := job{who: c.who, precision: c.precision, what: what}.run()
			if err != nil {
				return err
			}
			for i, field := range strings.Fields(output) {
				seconds, err := strconv.ParseFloat(field, 64)
				if err != nil {
					return err
				}
				some[i].rounds[c] = append(some[i].rounds[c], seconds)
			}
		}
	}
	return nil
}

// timeLayers is a worker's side of measureLayers.
func timeLayers(dt tensor.Dtype, names []string) error {
	for _, name := range names {
		m := workloads.Build(name)
		vm, err := wrap(m, solvers["Adam"](), append(inPrecision(dt), ampgorgonia.WithPublished())...)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		seconds, err := medianTime(func() error { return m.Step(vm, vm) }, *seconds/5, func() {})
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		fmt.Println(seconds)
	}
	return nil
}

// sweepTables measures all layers in the first round. Later ones take the worst twenty again, to tell
// a slow layer from a slow spell of the machine.
func (b *bench) sweepTables() string {
	if !b.torch {
		return "The sweep needs PyTorch.\n"
	}
	due := b.layers[:min(20, len(b.layers))]
	if b.layers == nil {
		for _, name := range workloads.RandomLayers(*layers) {
			b.layers = append(b.layers, layerTimes{name, map[column][]float64{}})
		}
		due = b.layers
	}
	if b.err = cmp.Or(b.err, measureLayers(due)); b.err != nil {
		return ""
	}
	slices.SortFunc(b.layers, func(x, y layerTimes) int { return cmp.Compare(x.gain(), y.gain()) })
	summary := [][]string{{"faster PyTorch ÷ default", "layers", "least", "median", "most", "under 1", "median, our fp32 ÷ default"}}
	for _, kind := range []string{"conv", "attention", "dense", "frozen", "depthwise", "groupnorm", "lookup", ""} {
		var gains, halfGains []float64
		for _, l := range b.layers {
			if strings.HasPrefix(l.name, kind) {
				gains, halfGains = append(gains, l.gain()), append(halfGains, l.time(ours[0])/l.time(ours[1]))
			}
		}
		if losses, _ := slices.BinarySearch(gains, 1); len(gains) > 0 {
			summary = append(summary, []string{cmp.Or(kind, "all"), strconv.Itoa(len(gains)),
				ratio(gains[0]), ratio(median(gains)), ratio(gains[len(gains)-1]), strconv.Itoa(losses), ratio(median(halfGains))})
		}
	}
	worst := heading("the worst ten, ms a step", sweepColumns, "faster PyTorch ÷ default")
	for _, l := range b.layers[:min(10, len(b.layers))] {
		row := []string{"`" + l.name + "`"}
		for _, c := range sweepColumns {
			row = append(row, fmt.Sprintf("%.2f", 1e3*l.time(c)))
		}
		worst = append(worst, append(row, ratio(l.gain())))
	}
	return markdown(summary) + "\n" + markdown(worst)
}
