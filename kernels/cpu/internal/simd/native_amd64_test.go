//go:build !purego

package simd

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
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
