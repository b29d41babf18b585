//go:build linux

package cuda_test

import (
	"flag"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/kernels/cuda/internal/library"
)

var withGPU = flag.Bool("gpu", false, "test on GPU 0, or on the stand-in driver")

// standIn holds the controls of testdata/standin.
type standIn struct {
	Set            func(gpus, capability int32, spare uintptr) `symbol:"standinSet"`
	SetDriver      func(version int32)                         `symbol:"standinSetDriver"`
	SetDry         func(bool)                                  `symbol:"standinSetDry"`
	SkipGraphs     func(bool)                                  `symbol:"standinSkipGraphs"`
	RemoveBarriers func(bool)                                  `symbol:"standinRemoveBarriers"`
	Count          func(kind string) int                       `symbol:"standinCount"`
	Leaks          func() int32                                `symbol:"standinLeaks"`
	Translates     func(ptx string) bool                       `symbol:"standinTranslates"`
	Source         func(index int) string                      `symbol:"standinSource"`
}

// needGPU returns nil on real hardware. On the stand-in, it makes a leak fail the test.
func needGPU(t testing.TB) *standIn {
	if !*withGPU {
		t.Skip("needs -gpu; see .ci/cuda and .ci/gpu")
	}
	s := new(standIn)
	if library.Bind(s, "libcuda.so.1") != nil {
		return nil
	}
	t.Cleanup(func() {
		s.Set(1, 9, 0)
		s.SetDry(false)
		s.SkipGraphs(false)
		require.Zero(t, s.Leaks())
	})
	return s
}

func needStandIn(t testing.TB) *standIn {
	s := needGPU(t)
	if s == nil {
		t.Skip("needs the stand-in")
	}
	return s
}

// during returns how much of each kind some work has added.
func (s *standIn) during(work func()) map[string]int {
	counts := map[string]int{}
	for _, kind := range strings.Split("launch,byte,byte in use,gemm,half gemm,upload,download,copy,clear,wait,replay,uploaded byte,retain,module,PTX module,blas", ",") {
		counts[kind] = s.Count(kind)
	}
	work()
	for kind, before := range counts {
		counts[kind] = s.Count(kind) - before
	}
	return counts
}

func TestASecondMachineMakesNothingAnew(t *testing.T) {
	s := needStandIn(t)
	train := func() {
		n := newNet(tensor.Float32, G.Tanh)
		vm := n.wrap(t, adam(), onGPU)
		n.train(t, vm, 2)
		require.NoError(t, vm.Close())
	}
	train()
	made := s.during(train)
	require.Equal(t, []int{0, 0, 0}, []int{made["retain"], made["module"], made["blas"]})
}

func TestTheRaceDetectorSeesARemovedBarrier(t *testing.T) {
	s := needStandIn(t)
	if os.Getenv("STANDIN_RACES") == "" {
		t.Skip("needs STANDIN_RACES=1")
	}
	x := G.NodeFromAny(G.NewGraph(), tensor.Ones(tensor.Float32, 2, 1000), G.WithName("x"))
	must(G.Sum(x, 1))
	vm := (&net{x: x}).wrap(t, nil, onGPU)
	s.RemoveBarriers(true)
	require.Error(t, vm.RunAll())
	s.RemoveBarriers(false)
	require.NoError(t, vm.RunAll())
}

func TestTheStandInRunsRealPTXAndNoOther(t *testing.T) {
	s := needStandIn(t)
	if os.Getenv("STANDIN_PTX") == "" {
		t.Skip("needs STANDIN_PTX=1; see .ci/cuda")
	}
	x := G.NodeFromAny(G.NewGraph(), tensor.Ones(tensor.Float32, 3, 77), G.WithName("x"))
	sum := must(G.Sum(must(G.Exp(x))))
	made := s.during(func() { require.NoError(t, (&net{x: x}).wrap(t, nil, onGPU).RunAll()) })
	require.InEpsilon(t, 3*77*math.E, sum.Value().Data(), 1e-6)
	require.Positive(t, made["PTX module"])
	require.Equal(t, made["module"], made["PTX module"])

	const registers = ".reg .f32 %f<3>;\n"
	require.True(t, s.Translates(registers+"add.rn.f32 %f1, %f2, %f2;"))
	for _, unknown := range []string{"tanh.approx.f32 %f1, %f2;", "add.rn.sat.f32 %f1, %f2, %f2;", "mov.u32 %f1, %laneid;", ".func other"} {
		require.False(t, s.Translates(registers+unknown), unknown)
	}
}
