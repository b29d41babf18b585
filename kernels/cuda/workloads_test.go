//go:build linux

package cuda_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/workloads"
	"github.com/ampgorgonia/amp/kernels/cuda"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/library"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/nvrtc"
	"github.com/ampgorgonia/amp/optim"
)

var (
	models    = flag.String("workloads", "mlp,convnet,lstm,gpt", "the workloads to compare with the CPU, or all")
	nvrtcFile = flag.String("nvrtc", "", "NVIDIA's real libnvrtc, for the test of the work of a step")
	ptxas     = flag.String("ptxas", "ptxas", "NVIDIA's assembler, for that test")

	allWorkloads = append(slices.Clone(workloads.Names), workloads.WideGPT)
	inBF16       = []ampgorgonia.Option{onGPU, resident, ampgorgonia.WithPublished(), ampgorgonia.WithPrecision(dtypes.BFloat16)}
)

func wrapWorkload(t testing.TB, m *workloads.Model, opts ...ampgorgonia.Option) *ampgorgonia.Machine {
	vm, err := ampgorgonia.Wrap(m.Graph, G.NewAdamSolver(), opts...)
	require.NoError(t, err)
	if m.Frozen() != nil {
		require.NoError(t, vm.Freeze(m.Frozen()...))
	}
	return vm
}

// firstRun returns all the gradients, or the output of a model that does not train.
func firstRun(t *testing.T, m *workloads.Model, opts ...ampgorgonia.Option) (all []float32) {
	vm := wrapWorkload(t, m, opts...)
	require.NoError(t, errors.Join(vm.RunAll(), vm.Close()))
	if !m.Trains {
		return slices.Clone(m.Result.Data().([]float32))
	}
	for _, p := range m.Params {
		grad, err := p.Grad()
		require.NoError(t, err)
		all = append(all, grad.Data().([]float32)...)
		G.ZeroValue(grad)
	}
	return all
}

// distance is a share of the norm of want.
func distance(want, got []float32) float64 {
	var off, norm float64
	for i, x := range want {
		off, norm = off+float64((got[i]-x)*(got[i]-x)), norm+float64(x*x)
	}
	return math.Sqrt(off / norm)
}

// The device rounds more of the values that the policy lets it, so bf16 may be further from fp32 there.
func TestWorkloadsMatchTheCPU(t *testing.T) {
	needGPU(t)
	names := strings.Split(*models, ",")
	if *models == "all" {
		names = allWorkloads
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			m, fp32, bf16 := workloads.BuildSmall(name), ampgorgonia.WithPrecision(tensor.Float32), ampgorgonia.WithPrecision(dtypes.BFloat16)
			want := firstRun(t, m, fp32)
			wide, half, halfOnCPU := distance(want, firstRun(t, m, fp32, onGPU)), distance(want, firstRun(t, m, bf16, onGPU)), distance(want, firstRun(t, m, bf16))
			t.Logf("fp32 is off by %.2g; bf16 by %.2g, and on the CPU by %.2g", wide, half, halfOnCPU)
			require.Less(t, wide, halfOnCPU/20)
			require.Less(t, half, 1.5*halfOnCPU)
		})
	}
}

var mostWork = map[string]map[string]int{"lstm": {"gemm": 250}, "gpt": {"launch": 200}, "resnet": {"launch": 350}, workloads.WideGPT: {"byte": 9e9}}

// This prints the table of docs/cuda.md.
func TestTheWorkOfAStepWhenDry(t *testing.T) {
	s := needStandIn(t)
	if *nvrtcFile == "" {
		t.Skip("needs -nvrtc; see .ci/cuda")
	}
	s.SetDry(true)
	fmt.Println("| A step of | launches | GEMMs | of those, writing half | MB moved | clears | copies |")
	for _, name := range allWorkloads {
		m := workloads.Build(name)
		vm := wrapWorkload(t, m, inBF16...)
		step := func() { require.NoError(t, m.Step(vm, vm)) }
		step()
		step()
		work := s.during(step)
		require.NoError(t, vm.Close())
		fmt.Printf("| %s | %d | %d | %d | %d | %d | %d |\n", name,
			work["launch"], work["gemm"], work["half gemm"], work["byte"]/1e6, work["clear"], work["upload"]+work["download"]+work["copy"])
		require.Equal(t, 1, work["wait"])
		require.LessOrEqual(t, max(work["upload"], work["download"]), 2)
		for kind, most := range mostWork[name] {
			require.LessOrEqual(t, work[kind], most, kind)
		}
	}
	loadOtherKernels(t)
	requireNoSpills(t, s)
}

// The driver does nothing here, so this is the time that a step takes of the host.
func BenchmarkTheHostsShare(b *testing.B) {
	s := needStandIn(b)
	s.SetDry(true)
	s.SkipGraphs(true)
	for _, name := range strings.Split(*models, ",") {
		b.Run(name, func(b *testing.B) {
			m := workloads.Build(name)
			vm := wrapWorkload(b, m, inBF16...)
			require.NoError(b, errors.Join(m.Step(vm, vm), m.Step(vm, vm), m.Step(vm, vm)))
			b.ReportAllocs()
			b.ResetTimer()
			for range b.N {
				if err := m.Step(vm, vm); err != nil {
					b.Fatal(err)
				}
			}
			b.StopTimer()
			require.NoError(b, vm.Close())
		})
	}
}

// Small differences flip some roundings, but far fewer than there are.
func TestFP8TrainsAsOnTheCPU(t *testing.T) {
	needGPU(t)
	m, fp8 := workloads.Build("dense:64,128,136,128"), ampgorgonia.WithPrecision(dtypes.Float8E4M3)
	want := firstRun(t, m, fp8)
	require.Less(t, distance(want, firstRun(t, m, fp8, onGPU)), distance(want, firstRun(t, m, ampgorgonia.WithPrecision(tensor.Float32)))/10)
}

// loadOtherKernels runs what bf16 workloads do not have: a check, fp16, FP8, dithering and every function.
func loadOtherKernels(t *testing.T) {
	firstRun(t, workloads.Build("gpt"), onGPU)
	m := workloads.Build("mlp")
	solver, err := optim.NewAdam(optim.WithMoments(dtypes.BFloat16))
	require.NoError(t, err)
	vm, err := ampgorgonia.Wrap(m.Graph, solver, onGPU, resident, ampgorgonia.WithPrecision(dtypes.Float16))
	require.NoError(t, err)
	require.NoError(t, errors.Join(m.Step(vm, vm), vm.Close()))

	device, err := cuda.GPU(0).Open()
	require.NoError(t, err)
	memory, err := device.Alloc(mem.F64, 64)
	require.NoError(t, err)
	at := func(t mem.Type) kernel.Operand { return kernel.Operand{Type: t, Layout: mem.Dense(64)} }
	var steps []kernel.Step
	for fn := range pointwise.Count {
		from, to := mem.Type(fn)%mem.Bytes, mem.Type(fn)%mem.E4M3
		steps = append(steps, &kernel.Fused{Rows: 1, Cols: 64, Code: []kernel.Instr{
			{Op: kernel.Load, At: at(from)}, {Op: kernel.Map, Fn: fn}, {Op: kernel.Store, X: 1, At: at(to)}, {Op: kernel.AddTo, X: 1, At: at(mem.F64)},
		}})
	}
	sequence, err := device.Load(steps, 1, nil)
	require.NoError(t, err)
	require.NoError(t, sequence.Run(kernel.Slots{memory.Data}))
	sequence.Close()
	device.Free(memory)
	require.NoError(t, device.Close())
}

// requireNoSpills puts every kernel that has been loaded through NVIDIA's compilers.
func requireNoSpills(t *testing.T, s *standIn) {
	var compiler nvrtc.Compiler
	require.NoError(t, library.NVRTC.Open(&compiler, *nvrtcFile))
	for capability, want := range map[int]string{80: "sm_80", 90: "sm_90", 91: "compute_90"} {
		target, err := compiler.Target(capability)
		require.NoError(t, err)
		require.Equal(t, want, target)
	}
	cubin, err := compiler.Compile(s.Source(0), "sm_90")
	require.NoError(t, err)
	require.True(t, bytes.HasPrefix(cubin, []byte("\x7fELF")))
	_, err = compiler.Compile("nonsense", "sm_90")
	require.ErrorContains(t, err, "step.cu")

	var workers sync.WaitGroup
	var next atomic.Int64
	for range runtime.NumCPU() {
		file := filepath.Join(t.TempDir(), "step.ptx")
		workers.Add(1)
		go func() {
			defer workers.Done()
			for source := s.Source(int(next.Add(1) - 1)); source != ""; source = s.Source(int(next.Add(1) - 1)) {
				if err := assemble(&compiler, source, file); err != nil {
					t.Errorf("%v\n%s", err, source[strings.Index(source, "struct Pointers"):])
				}
			}
		}()
	}
	workers.Wait()
	t.Log(s.Count("module"), "kernels")
}

func assemble(compiler *nvrtc.Compiler, source, file string) error {
	ptx, err := compiler.Compile(source, "compute_80")
	if err != nil {
		return err
	}
	if err := os.WriteFile(file, bytes.TrimRight(ptx, "\x00"), 0o644); err != nil {
		return err
	}
	for _, arch := range []string{"sm_80", "sm_90"} {
		report, err := exec.Command(*ptxas, "-v", "-arch="+arch, "--fmad=false", "-o", os.DevNull, file).CombinedOutput()
		// An array that has not gone into registers shows as a stack frame. sinf and cosf have a small one of their own.
		waves := strings.Contains(source, "sinf(") || strings.Contains(source, "cosf(")
		if err != nil || !bytes.Contains(report, []byte(" 0 bytes spill stores")) || !waves && !bytes.Contains(report, []byte(" 0 bytes stack frame")) {
			return errors.Join(err, fmt.Errorf("for %s: %s", arch, report))
		}
	}
	return nil
}
