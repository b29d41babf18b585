package cluster_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
	"github.com/ampgorgonia/amp/internal/mem"
)

// ramp returns step, twice that, and so on.
func ramp(count int, step float32) []float32 {
	x := make([]float32, count)
	for i := range x {
		x[i] = step * float32(i+1)
	}
	return x
}

func shardOf(g *cluster.Group, whole []float32) []float32 {
	first, count := g.Shard().Span(len(whole))
	return slices.Clone(whole[first : first+count])
}

func newWeight(t *testing.T, g *cluster.Group, whole []float32) *cluster.Sharded {
	s := &cluster.Sharded{Count: len(whole), Own: mem.Of(mem.F32, shardOf(g, whole))}
	assert.NoError(t, g.Register(host, []*cluster.Sharded{s}))
	return s
}

// newGradient also returns the sum of what this rank has received.
func newGradient(t *testing.T, g *cluster.Group, count int) (*cluster.Sharded, []float32) {
	sum := shardOf(g, make([]float32, count))
	s := &cluster.Sharded{Count: count, Receive: func(first int, mean mem.Buffer, _ mem.Type) {
		for i, x := range mem.As[float32](mean) {
			sum[first+i] += x
		}
	}}
	assert.NoError(t, g.Register(host, []*cluster.Sharded{s}))
	return s, sum
}

func send(t *testing.T, s *cluster.Sharded, whole []float32) {
	stream, err := s.Group().OpenStream(nil, []*cluster.Sharded{s}, []mem.Type{mem.F32})
	if assert.NoError(t, err) {
		stream.Reduce(mem.Of(mem.F32, whole))
		assert.NoError(t, stream.Close())
	}
}

func TestARankServesAWeightThatOnlyOthersStillHave(t *testing.T) {
	held := make([]*cluster.Sharded, 2)
	clustertest.Run(len(held), func(r *clustertest.Rank) {
		g, want := r.Group(), ramp(601, 1)
		if held[r.Rank()] = newWeight(t, g, want); r.Rank() == 1 {
			held[1] = nil
			runtime.GC()
		}
		assert.NoError(t, g.Register(host, nil))
		if r.Rank() == 0 {
			got := make([]float32, len(want))
			assert.NoError(t, held[0].Gather(mem.Of(mem.F32, got)))
			assert.Equal(t, want, got)
		}
	})
}

// lateLink calls waits when its rank has to wait for the others.
type lateLink struct {
	cluster.Link
	waits func()
}

func (l lateLink) SetBackground(background bool) {
	if !background {
		l.waits()
	}
}

func TestARankThatIsAheadKeepsItsBucketsUntilTheyAreSent(t *testing.T) {
	const count = 3001 // which is many more buckets than a stream has memory for
	waiting := make(chan struct{})
	clustertest.Run(2, func(r *clustertest.Rank) {
		g := r.Group()
		s, sum := newGradient(t, g, count)
		if r.Rank() == 0 {
			g.Link = lateLink{r, sync.OnceFunc(func() { close(waiting) })}
		} else {
			<-waiting
		}
		send(t, s, ramp(count, float32(1+2*r.Rank())))
		assert.Equal(t, shardOf(g, ramp(count, 2)), sum)
		runtime.KeepAlive(s)
	})
}
