//go:build unix

package main

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
)

//go:embed torch_peer.py
var torchPeer string

// job is one thing to measure.
type job struct {
	// who is ours, quiet (ours, publishing only the result), a kernel set (ours, forced to it),
	// baseline (ours, of another commit), served, large, gpu, stock, gonum, torch, compiled (PyTorch's), onnx (its runtime), ddp (its ranks) or torch-gpu.
	who, precision string
	// what is peak, bandwidth, a workload with its number of batches and perhaps a solver, work
	// with a workload, layers with their names, scaling with a workload and a bandwidth, or matmul with its shape,
	// and then "own" for the peak of its own instruction.
	what string
	// ranks, unless 0, is the number of processes, each of one thread.
	ranks int
}

type result struct {
	// figure is seconds, or a rate for the limits.
	figure float64
	// beside is a workload's activation memory, or the FMA peak while a product was timed.
	beside   float64
	resident float64
}

type bench struct {
	torch   bool
	round   int
	results map[job][]result
	layers  []layerTimes
	scaling map[string][]scaling
	// err ends the benchmark, and failures is those that it has gone on after.
	err, failures error
}

func (b *bench) get(who, precision, what string) result {
	return b.of(job{who: who, precision: precision, what: what})
}

// of measures j if this round has not, and returns the result with the median figure so far.
func (b *bench) of(j job) result {
	action, _, _ := strings.Cut(j.what, " ")
	once := j.who == "stock" || action == "work" || action == "save" || action == "state" // stock takes minutes
	once = once || j.who == "compiled" && b.isFarBehind(j)
	if len(b.results[j]) < b.round && (!once || b.results[j] == nil) && b.err == nil {
		var r result
		r, b.err = j.measure()
		b.results[j] = append(b.results[j], r)
	}
	if b.err != nil {
		return result{}
	}
	return slices.SortedFunc(slices.Values(b.results[j]), func(x, y result) int { return cmp.Compare(x.figure, y.figure) })[len(b.results[j])/2]
}

// isFarBehind reports whether torch.compile, which takes long to start, was much slower than eager PyTorch in the first round.
func (b *bench) isFarBehind(compiled job) bool {
	const margin = 1.25
	return b.results[compiled] != nil && slices.ContainsFunc(eagerTorch, func(c column) bool {
		eager := b.results[job{who: c.who, precision: c.precision, what: compiled.what}]
		return eager != nil && margin*eager[0].figure < b.results[compiled][0].figure
	})
}

// pairedRatio is the median of the ratios of neighbouring measurements, which drift together.
func (b *bench) pairedRatio(over, under job) float64 {
	b.of(under)
	b.of(over)
	if b.err != nil {
		return 0
	}
	var ratios []float64
	for round, r := range b.results[over] {
		ratios = append(ratios, r.figure/b.results[under][round].figure)
	}
	return median(ratios)
}

func (j job) measure() (r result, err error) {
	output, resident, err := j.run()
	if err != nil {
		return r, err
	}
	r.resident = resident
	_, err = fmt.Sscan(output, &r.figure, &r.beside)
	return r, err
}

// run returns what the job's process prints, and its peak resident bytes.
func (j job) run() (printed string, resident float64, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", 0, err
	}
	args, least := strings.Fields(j.what), fmt.Sprint(*seconds)
	who := j.who
	if who == "baseline" {
		self, who = *baseline, "ours"
	}
	command := exec.Command(self, append([]string{"-worker", "-seconds", least, who, j.precision}, args...)...)
	if device := map[string]string{"torch": "cpu", "compiled": "compiled", "torch-gpu": "cuda", "onnx": "onnx"}[j.who]; device != "" {
		command = exec.Command(*python, append([]string{"-c", torchPeer, least, device, j.precision}, args...)...)
	}
	threads := runtime.GOMAXPROCS(0)
	if j.ranks > 0 {
		threads = 1
	}
	if j.who == "ddp" {
		command = exec.Command(*python, append([]string{"-c", torchPeer, least, "cpu", j.precision, "ranks", args[1], fmt.Sprint(j.ranks)}, args[4:]...)...)
	} else if j.ranks > 1 {
		command = exec.Command(*mpirun, append(clustertest.LauncherArgs(*mpirun, j.ranks), command.Args...)...)
	}
	command.Env, command.Stderr = append(os.Environ(), fmt.Sprint("OMP_NUM_THREADS=", threads), fmt.Sprint("GOMAXPROCS=", threads)), os.Stderr
	if slices.Contains(kernelSets(), j.who) {
		command.Env = append(command.Env, kernelsVariable+"="+j.who)
	}
	output, err := command.Output()
	if err != nil {
		return "", 0, fmt.Errorf("measuring %v: %w", j, err)
	}
	if resident = float64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss); runtime.GOOS != "darwin" {
		resident *= 1024
	}
	return string(output), resident, nil
}
