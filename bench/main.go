//go:build unix

// Command bench measures this module beside stock gorgonia, gonum and PyTorch, and prints the tables
// of docs/performance.md. Each figure comes from a process of its own. The processes take turns, so
// that a slow spell of the machine hits all alike.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/workloads"
)

var (
	rounds   = flag.Int("rounds", 3, "how often each figure is measured; the median is shown")
	seconds  = flag.Float64("seconds", 0.5, "the least time to spend on one measurement")
	python   = flag.String("python", "python3", "a Python that has PyTorch")
	parts    = flag.String("parts", "matmul,steps,floors,sweep,solvers,batches,scaling,serving,large,float64", "which tables to measure; there are also checks, onnx, kernels, peaks, fp8, cluster, sharding, gpu and baseline")
	mpirun   = flag.String("mpirun", "mpirun", "the launcher of MPICH or Open MPI, for the parts cluster and sharding")
	compiled = flag.Bool("compiled", true, "also measure torch.compile, which needs a C++ compiler")
	layers   = flag.Int("layers", 200, "the number of random layers in the sweep")
	memory   = flag.Float64("bandwidth", 200, "the `GB/s` of the memory that the part scaling simulates")
	names    = flag.String("workloads", strings.Join(workloads.Names, ","), "those of the parts checks, kernels and scaling")
	baseline = flag.String("baseline", "", "this `program` as another commit builds it, for the part baseline")
	worker   = flag.Bool("worker", false, "measure what the arguments name, in this process")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	run := report
	if *worker {
		run = work
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func chosenWorkloads() []string { return strings.Split(*names, ",") }

func report() error {
	for _, name := range chosenWorkloads() {
		if !slices.Contains(workloads.Names, name) {
			return fmt.Errorf("there is no workload %q", name)
		}
	}
	if *rounds < 1 {
		return fmt.Errorf("-rounds is %d, but must be at least 1", *rounds)
	}
	b := &bench{results: map[job][]result{}, scaling: map[string][]scaling{}}
	version, err := exec.Command(*python, "-c", "import torch; print(torch.__version__)").Output()
	if b.torch = err == nil; b.torch {
		fmt.Printf("PyTorch %s, ", strings.TrimSpace(string(version)))
	} else {
		fmt.Printf("%s has no PyTorch, so its columns are left out; see -python.\n", *python)
	}
	fmt.Printf("%s, %d threads\n", runtime.Version(), runtime.GOMAXPROCS(0))
	tables := map[string]func() string{
		"matmul": b.matmulTable, "steps": b.stepTables, "batches": b.batchTable, "scaling": b.scalingTable,
		"solvers": b.solverTable, "baseline": b.baselineTable, "gpu": b.gpuTable, "floors": b.floorTable, "sweep": b.sweepTables,
		"serving": b.servingTables, "large": b.largeTables, "cluster": b.clusterTables, "sharding": b.shardingTables, "fp8": b.fp8Table, "kernels": b.kernelTable,
		"peaks": b.peakTable, "checks": b.checkTable, "float64": b.float64Table, "onnx": b.runtimeTable,
	}
	chosen := strings.Split(*parts, ",")
	if slices.ContainsFunc(chosen, func(part string) bool { return tables[part] == nil }) {
		return fmt.Errorf("-parts is %q, but the parts are matmul, steps, floors, sweep, solvers, batches, scaling, serving, large, float64, checks, onnx, kernels, peaks, fp8, cluster, sharding, baseline and gpu", *parts)
	}
	if slices.Contains(chosen, "baseline") && *baseline == "" {
		return errors.New("the part baseline needs -baseline")
	}
	folder, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	if err := os.Setenv(folderVariable, folder); err != nil {
		return err
	}
	var text string
	for b.round = 1; b.round <= *rounds && b.err == nil; b.round++ {
		log.Printf("round %d of %d", b.round, *rounds)
		text = ""
		if *parts != "gpu" {
			text = b.limits()
		}
		for _, part := range chosen {
			text += "\n" + tables[part]()
		}
	}
	if b.round = *rounds; b.err != nil {
		return b.err
	}
	fmt.Print(text)
	return b.failures
}
