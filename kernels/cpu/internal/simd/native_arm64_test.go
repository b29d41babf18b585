//go:build !purego

package simd

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyArmsOwnCoresPreferBFMMLA(t *testing.T) {
	const arm, apple, unknown = 0x41, 0x61, 0
	require.Equal(t, "neonbf16", ranked(true, arm)[0].Name)
	require.Len(t, ranked(false, arm), 1)
	for _, maker := range []uint8{apple, unknown} {
		sets := ranked(true, maker)
		require.Equal(t, "neon", sets[0].Name)
		require.Equal(t, "neonbf16", sets[1].Name, "AMP_KERNELS can still name them")
	}
}
