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
)

//go:embed torch_peer.py
var torchPeer string

// job is one thing to measure.
type job struct {
	// who is ours, avx2 (ours, forced to those kernels), baseline (ours, of another commit), gpu, stock, gonum, torch or torch-gpu.
	who, precision string
	// what is peak, bandwidth, a workload with its number of batches and perhaps a solver, or
	//  matmul with its shape.
	what string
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
	err     error
}

// get measures j if this round has not, and returns the result with the median figure so far.
func (b *bench) get(who, precision, what string) result {
	j := job{who, precision, what}
	if len(b.results[j]) < b.round && b.err == nil {
		var r result
		r, b.err = j.measure()
		b.results[j] = append(b.results[j], r)
	}
	if b.err != nil {
		return result{}
	}
	return slices.SortedFunc(slices.Values(b.results[j]), func(x, y result) int { return cmp.Compare(x.figure, y.figure) })[len(b.results[j])/2]
}

func (j job) measure() (r result, err error) {
	self, err := os.Executable()
	if err != nil {
		return r, err
	}
	args, least := strings.Fields(j.what), fmt.Sprint(*seconds)
	who := j.who
	if who == "baseline" {
		self, who = *baseline, "ours"
	}
	command := exec.Command(self, append([]string{"-worker", "-seconds", least, who, j.precision}, args...)...)
	if device := map[string]string{"torch": "cpu", "torch-gpu": "cuda"}[j.who]; device != "" {
		command = exec.Command(*python, append([]string{"-c", torchPeer, least, device, j.precision}, args...)...)
	}
	command.Env, command.Stderr = append(os.Environ(), fmt.Sprint("OMP_NUM_THREADS=", runtime.GOMAXPROCS(0))), os.Stderr
	if j.who == "avx2" {
		command.Env = append(command.Env, "AMP_KERNELS=avx2")
	}
	output, err := command.Output()
	if err == nil {
		_, err = fmt.Sscan(string(output), &r.figure, &r.beside)
	}
	if err != nil {
		return r, fmt.Errorf("measuring %v: %w", j, err)
	}
	if r.resident = float64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss); runtime.GOOS != "darwin" {
		r.resident *= 1024
	}
	return r, nil
}
