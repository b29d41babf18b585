//go:build !purego

package simd

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"

	"github.com/ampgorgonia/amp/internal/mem"
)

func TestOnlyAMDPrefersTheBF16Instructions(t *testing.T) {
	require.Equal(t, "avx512bf16", ranked(true, true, false)[0].Name)
	onIntel := ranked(true, true, true)
	require.Equal(t, "avx512", onIntel[0].Name)
	require.Equal(t, "avx512bf16", onIntel[1].Name, "AMP_KERNELS can still name them")
}

func TestVendorIsTheSystemsOwn(t *testing.T) {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		t.Skip(err)
	}
	word := vendor()
	require.Contains(t, string(info), ": "+string([]byte{byte(word), byte(word >> 8), byte(word >> 16), byte(word >> 24)}))
}

func TestTilesThatMultiplyWronglyAreNotUsed(t *testing.T) {
	others := ranked(true, true, true)
	broken := withAMX(withBF16(newAVX512()))
	broken.enter, broken.Gemm[mem.BF16].Tall[1] = nil, func(_, _, _ *byte, _, _, _, _, _ int, _ bool) {}
	require.Equal(t, "avx512", ledBy(broken, others)[0].Name)
}

func TestTilesComeFirstWhereTheyAreGranted(t *testing.T) {
	require.Equal(t, cpu.X86.HasAVX512BF16 && grantsTiles(), Available()[0].Name == "amx")
}
