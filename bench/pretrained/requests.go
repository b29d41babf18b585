package main

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/examples/hub"
	"github.com/ampgorgonia/amp/examples/transformer"
)

const goroutines, textLength = 16, 160

// caller feeds a text to its own state, in parts of random lengths.
type caller struct {
	random *rand.Rand
	state  *casting.State
	next   int
	// worst is the largest error of a logit so far, as a share of the largest.
	worst float64
}

func (c *caller) request(model *casting.Model, ids []int, want []float32) {
	count := 1 + c.random.IntN(24)*c.random.IntN(2)
	if c.state == nil || c.next+count > len(ids) {
		c.state, c.next = model.NewState(), 0
	}
	got := must(c.state.Run(transformer.IDs(ids[c.next:][:count])))[0].Data().([]float32)
	c.next += count
	row := want[(c.next-1)*len(got):][:len(got)]
	size := float64(max(slices.Max(row), -slices.Min(row)))
	for i, x := range got {
		c.worst = max(c.worst, math.Abs(float64(x-row[i]))/size)
	}
}

func liveMegabytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / 1e6
}

// requestsTable compares each answer with a model that was built for the whole text, and has no cache.
func requestsTable() error {
	ids := cycled(must(hub.ReadBPE(gpt2Folder())).Encode(sampleText), textLength)
	whole, _ := gpt2(0, ids, (*transformer.Decoder).Logits).convert("fp32")
	want := run(whole, transformer.IDs(ids))
	model, _ := gpt2(5, ids[:7], (*transformer.Decoder).LastLogits).convert("fp32")
	callers := make([]caller, goroutines)
	for i := range callers {
		callers[i].random = rand.New(rand.NewPCG(1, uint64(i)))
	}
	const stages = 5
	each, worst := int(math.Ceil(10_000**share/stages/goroutines)), 0.0
	printHeading("requests so far", "largest error", "live heap, MB")
	for stage := range stages {
		var all sync.WaitGroup
		for i := range callers {
			all.Go(func() {
				for range each {
					callers[i].request(model, ids, want)
				}
			})
		}
		all.Wait()
		for _, c := range callers {
			worst = max(worst, c.worst)
		}
		printRow(fmt.Sprint((stage+1)*each*goroutines), fmt.Sprintf("%.1e", worst), fmt.Sprintf("%.0f", liveMegabytes()))
	}
	if _, err := model.Run(transformer.IDs(cycled(ids, model.Inputs()[0].MaxSides[0]+1))); err == nil || !(worst <= 1e-4) {
		return errors.New("an answer is wrong, or a request past the limit was not refused")
	}
	return nil
}
