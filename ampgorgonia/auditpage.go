package ampgorgonia

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/state"
)

//go:embed auditpage.html
var auditPage string

// The histograms span these exponents. Those beyond them count in the outermost bars.
const lowestExponent, highestExponent = -48, 20

type bar struct {
	Exponent int
	Height   float64
	// Zone is lost, subnormal or normal: what the bar's numbers are in fp16.
	Zone string
}

type point struct{ X, Y float64 }

// tick is a label, at a percentage of its axis.
type tick struct {
	At   float64
	Text string
}

// curve is a line in a box of 100 by 100, with its axes.
type curve struct {
	Title       string
	First, Last int
	// Across and Up are the marks on the two axes.
	Across, Up []tick
	Points     []point
	Skips      []float64
}

// WriteHTML writes the audit as one page that needs no other file. It has a histogram of each
// layer's gradient exponents against the range of fp16, and the history of the scale and the loss.
func (a *Audit) WriteHTML(w io.Writer) (err error) {
	defer named(&err)
	page, err := template.New("audit").Parse(auditPage)
	if err != nil {
		return err
	}
	var layers []map[string]any
	for _, l := range a.Layers {
		bars, most := l.bars(a.Scale)
		layers = append(layers, map[string]any{"Name": importer.Name{Node: l.Node}.Label(), "Shape": fmt.Sprint(l.Node.Shape()), "Cells": l.cells(), "Bars": bars, "Most": most})
	}
	return page.Execute(w, map[string]any{"Title": a.title(), "Layers": layers, "Curves": []*curve{
		a.curve("Loss", func(s state.Sample) float64 { return s.Loss }, func(y float64) float64 { return y }),
		a.curve("Loss scale", func(s state.Sample) float64 { return math.Log2(s.Scale) }, math.Exp2),
	}})
}

// bars also returns the count of the highest.
func (l *LayerAudit) bars(scale float64) (bars []bar, most int) {
	counts := map[int]int{}
	for exponent, count := range l.exponents {
		scaled := min(max(exponent+math.Ilogb(scale), lowestExponent), highestExponent-1)
		counts[scaled] += count
		most = max(most, counts[scaled])
	}
	for _, exponent := range slices.Sorted(maps.Keys(counts)) {
		b := bar{exponent, max(0.5, math.Round(100*float64(counts[exponent])/float64(most))/10), "normal"}
		if exponent < -25 || exponent > 15 {
			b.Zone = "lost"
		} else if exponent < -14 {
			b.Zone = "subnormal"
		}
		bars = append(bars, b)
	}
	return bars, most
}

// curve returns nil if the history has no finite value.
func (a *Audit) curve(title string, height func(state.Sample) float64, shown func(float64) float64) *curve {
	finite := slices.DeleteFunc(slices.Clone(a.history), func(s state.Sample) bool { return height(s)-height(s) != 0 })
	if len(finite) == 0 {
		return nil
	}
	low, high := math.Inf(1), math.Inf(-1)
	for _, s := range finite {
		low, high = min(low, height(s)), max(high, height(s))
	}
	if low == high {
		low, high = low-1, high+1
	}
	c := &curve{Title: title, First: a.history[0].Step, Last: a.history[len(a.history)-1].Step}
	percent := func(share float64) float64 { return math.Round(1e4*share) / 100 }
	x := func(s state.Sample) float64 {
		return percent(float64(s.Step-c.First) / float64(max(1, c.Last-c.First)))
	}
	for _, share := range []float64{0, 0.25, 0.5, 0.75, 1} {
		step := c.First + int(share*float64(c.Last-c.First))
		c.Across = append(c.Across, tick{x(state.Sample{Step: step}), fmt.Sprint(step)})
		c.Up = append(c.Up, tick{percent(share), fmt.Sprintf("%.5g", shown(high-share*(high-low)))})
	}
	c.Across = slices.Compact(c.Across)
	for _, s := range finite {
		c.Points = append(c.Points, point{x(s), percent((high - height(s)) / (high - low))})
	}
	for _, s := range a.history {
		if s.Skipped {
			c.Skips = append(c.Skips, x(s))
		}
	}
	return c
}
