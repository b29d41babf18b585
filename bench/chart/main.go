// Command chart draws the table of steps that bench has printed. It is a program of its own, since its
// fonts would count in the memory of every measurement.
//
//	go run ./bench/chart docs/performance.md docs/steps.svg
package main

import (
	"errors"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
)

const gainTitle = "fastest PyTorch ÷ default"

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: chart TABLES.md CHART.svg")
	}
	if err := draw(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

// gains returns the first and the last column of the table of steps.
func gains(text string) (names []string, values plotter.Values, err error) {
	_, table, found := strings.Cut(text, gainTitle+" |\n")
	if !found {
		return nil, nil, errors.New("there is no table of steps beside PyTorch")
	}
	lines := strings.Split(table+"\n", "\n")
	for _, line := range lines[1:slices.Index(lines, "")] {
		cells := strings.Fields(strings.ReplaceAll(line, "|", " "))
		gain, err := strconv.ParseFloat(cells[len(cells)-1], 64)
		if err != nil {
			return nil, nil, err
		}
		names, values = append(names, cells[0]), append(values, gain)
	}
	return names, values, nil
}

func draw(tables, chart string) error {
	text, err := os.ReadFile(tables)
	if err != nil {
		return err
	}
	names, values, err := gains(string(text))
	if err != nil {
		return err
	}
	bars, err := plotter.NewBarChart(values, 24)
	if err != nil {
		return err
	}
	bars.Color, bars.LineStyle.Width = plotutil.Color(2), 0
	p := plot.New()
	p.Y.Label.Text = "times as fast as PyTorch at its fastest"
	p.Add(bars, plotter.NewFunction(func(float64) float64 { return 1 }))
	p.NominalX(names...)
	return p.Save(11*vg.Inch, 3.5*vg.Inch, chart)
}
