//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/cores"
	"github.com/ampgorgonia/amp/internal/simulation"
	"github.com/ampgorgonia/amp/internal/workloads"
)

// scaling is how many times faster than on one thread a workload's step is, by the number of threads.
type scaling struct {
	// Seconds is that step.
	Seconds float64
	// Limited is simulated with the memory's bandwidth as a limit. For the cores at hand that is their own.
	Measured, Simulated, Limited map[int]float64
}

var simulatedThreads = []int{16, 64}

// realThreads returns powers of four, and the cores at hand.
func realThreads() (counts []int) {
	for n := 4; n < cores.Count(); n *= 4 {
		counts = append(counts, n)
	}
	return append(counts, cores.Count())
}

type recorder interface {
	Record(threads int, f func() error) (simulation.Trace, error)
	Bandwidth() float64
}

// timeScaling prints a workload's scaling. The thread counts take turns, since the machine's speed drifts.
func timeScaling(dt tensor.Dtype, name, gigabytes string, device recorder) error {
	const leastTurns = 3
	bandwidth, err := strconv.ParseFloat(gigabytes, 64)
	if err != nil {
		return err
	}
	step, _, err := workloadStep("ours", dt, workloads.Build(name), "Adam")
	if err != nil {
		return err
	}
	real, traces, times := realThreads(), map[int][]simulation.Trace{}, map[int][]float64{}
	simulated := slices.Compact(slices.Sorted(slices.Values(append([]int{cores.Count()}, simulatedThreads...))))
	for turn, start := 0, time.Now(); turn < leastTurns || time.Since(start).Seconds() < 4**seconds; turn++ {
		for _, threads := range append([]int{1}, real...) {
			took, err := timeOn(threads, step)
			if err != nil {
				return err
			}
			times[threads] = append(times[threads], took)
		}
		for _, threads := range simulated {
			trace, err := record(device, threads, step)
			if err != nil {
				return err
			}
			traces[threads] = append(traces[threads], trace)
		}
	}
	s := scaling{median(times[1]), map[int]float64{}, map[int]float64{}, map[int]float64{}}
	for _, threads := range real {
		s.Measured[threads] = s.Seconds / median(times[threads])
	}
	for _, threads := range simulated {
		trace, limit := simulation.Median(traces[threads]), bandwidth*1e9
		if threads == cores.Count() {
			limit = device.Bandwidth()
		}
		s.Simulated[threads], s.Limited[threads] = s.Seconds/trace.Time(0).Seconds(), s.Seconds/trace.Time(limit).Seconds()
	}
	return json.NewEncoder(os.Stdout).Encode(s)
}

// timeOn and record take a second step, since the first cuts the kernels anew.
func timeOn(threads int, step func() error) (float64, error) {
	defer cores.Pretend(threads)()
	if err := step(); err != nil {
		return 0, err
	}
	start := time.Now()
	err := step()
	return time.Since(start).Seconds(), err
}

func record(device recorder, threads int, step func() error) (simulation.Trace, error) {
	if trace, err := device.Record(threads, step); err != nil {
		return trace, err
	}
	return device.Record(threads, step)
}

func (b *bench) scalingTable() string {
	real, own := realThreads(), cores.Count()
	heading := []string{"times as fast as one thread, bf16", "ms on one"}
	for _, threads := range real {
		heading = append(heading, fmt.Sprint("measured on ", threads))
	}
	heading = append(heading, fmt.Sprint("simulated on ", own))
	beyond := slices.DeleteFunc(slices.Clone(simulatedThreads), func(threads int) bool { return threads <= own })
	for _, threads := range beyond {
		heading = append(heading, fmt.Sprint("simulated on ", threads), fmt.Sprintf("at %g GB/s", *memory))
	}
	rows := [][]string{heading}
	for _, name := range chosenWorkloads() {
		b.measureScaling(name)
		if b.err != nil {
			return ""
		}
		cell := func(format string, of func(scaling) float64) string {
			var rounds []float64
			for _, s := range b.scaling[name] {
				rounds = append(rounds, of(s))
			}
			return fmt.Sprintf(format, median(rounds))
		}
		row := []string{name, cell("%.1f", func(s scaling) float64 { return 1e3 * s.Seconds })}
		for _, threads := range real {
			row = append(row, cell("%.2f", func(s scaling) float64 { return s.Measured[threads] }))
		}
		row = append(row, cell("%.2f", func(s scaling) float64 { return s.Limited[own] }))
		for _, threads := range beyond {
			row = append(row, cell("%.1f", func(s scaling) float64 { return s.Simulated[threads] }), cell("%.1f", func(s scaling) float64 { return s.Limited[threads] }))
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}

func (b *bench) measureScaling(name string) {
	var s scaling
	printed, _, err := job{who: "ours", precision: "bf16", what: fmt.Sprint("scaling ", name, " ", *memory)}.run()
	if b.err = err; err == nil {
		b.err = json.Unmarshal([]byte(printed), &s)
	}
	b.scaling[name] = append(b.scaling[name], s)
}
