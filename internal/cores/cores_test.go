package cores

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAQuotaCountsAsWholeCores(t *testing.T) {
	for limit, want := range map[string]int{"": 8, "max 100000\n": 8, "150000 100000\n": 2, "5000 100000\n": 1, "900000 100000\n": 8} {
		require.Equal(t, want, underQuota(8, limit), limit)
	}
}

func TestThreadsBeyondTheProcessorsDoNotCount(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4 * runtime.NumCPU()))
	require.LessOrEqual(t, Count(), runtime.NumCPU())
}
