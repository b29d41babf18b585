package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
)

// In fp16, 2049 is 2048, and 1e-10 is 0.
func TestAHalfShardKeepsAllOfAGradientThatIsSentInFP32(t *testing.T) {
	r := residenceOf(t)
	p := newGraph().add("w", mem.Alloc(mem.F16, 4).Whole())
	p.ShardGradient(2, cluster.Shard{Others: 1})
	p.Receive(r.Host(), 0, viewOf(2049, 1e-10).Buffer, mem.F32)
	require.Equal(t, []float32{2048, 0}, shown(r, p))
	require.Same(t, p.Sum, p.Exact())
	require.Equal(t, []float32{2049, 1e-10}, numbersOf(p.Sum))
}
