package cluster_test

import (
	"errors"
	"io/fs"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
	"github.com/ampgorgonia/amp/internal/mem"
	_ "github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

var host, _ = cpu.Backend()

func converted(b mem.Buffer, t mem.Type) mem.Buffer {
	out := mem.Alloc(t, b.Len)
	host.Copy(out.Whole(), b.Whole())
	return out
}

func numbers(b mem.Buffer) []float64 { return mem.As[float64](converted(b, mem.F64)) }

// tensors returns buffers for each rank, and a copy of their numbers.
func tensors(t *rapid.T) (buffers [][]mem.Buffer, before [][][]float64) {
	size, rng := rapid.IntRange(2, 5).Draw(t, "ranks"), rand.New(rand.NewPCG(1, 2))
	buffers, before = make([][]mem.Buffer, size), make([][][]float64, size)
	for range rapid.IntRange(0, 6).Draw(t, "tensors") {
		typ, n := mem.Type(rapid.IntRange(0, 3).Draw(t, "type")), rapid.IntRange(1, 9000).Draw(t, "elements")
		for rank := range buffers {
			x := make([]float64, n)
			for i := range x {
				x[i] = 60000 * (2*rng.Float64() - 1) // whose sums pass fp16's range
			}
			b := converted(mem.Of(mem.F64, x), typ)
			buffers[rank], before[rank] = append(buffers[rank], b), append(before[rank], numbers(b))
		}
	}
	return buffers, before
}

func TestAverageRoundsOnce(t *testing.T) {
	unit := [...]float64{mem.F32: 0, mem.BF16: 0x1p-8, mem.F16: 0x1p-11, mem.F64: 0}
	sumError := [...]float64{mem.F32: 0.02, mem.BF16: 0.02, mem.F16: 0.02, mem.F64: 1e-10}
	rapid.Check(t, func(t *rapid.T) {
		buffers, before := tensors(t)
		clustertest.Run(len(buffers), func(r *clustertest.Rank) {
			r.Group().BucketSize = 40000
			r.Group().Average(host, buffers[r.Rank()], func(int) {})
		})
		for i, b := range buffers[0] {
			for at, got := range numbers(b) {
				want := 0.0
				for rank := range buffers {
					want += before[rank][i][at] / float64(len(buffers))
				}
				if !(math.Abs(got-want) <= unit[b.Type]*math.Abs(want)+sumError[b.Type]) {
					t.Fatalf("element %d of %v: got %v, want %v", at, b.Type, got, want)
				}
			}
			for rank := range buffers {
				require.Equal(t, mem.As[byte](b), mem.As[byte](buffers[rank][i]))
			}
		}
	})
}

func TestCompleteTakesEachShardFromItsRank(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		buffers, before := tensors(t)
		clustertest.Run(len(buffers), func(r *clustertest.Rank) { r.Group().Complete(buffers[r.Rank()]) })
		for i, b := range buffers[0] {
			var want []float64
			for rank := range buffers {
				first, count := cluster.Shard{Rank: rank, Others: len(buffers) - 1}.Span(b.Len)
				want = append(want, before[rank][i][first:first+count]...)
			}
			for rank := range buffers {
				require.Equal(t, want, numbers(buffers[rank][i]))
			}
		}
	})
}

// The manual's calculation rests on this.
func TestAStepSendsTheOtherRanksSharesThreeTimes(t *testing.T) {
	for _, size := range []int{2, 8, 64} {
		clustertest.Run(size, func(r *clustertest.Rank) {
			params := []mem.Buffer{mem.Alloc(mem.BF16, 1<<16)}
			r.Group().BucketSize = 1 << 15
			r.Group().Average(host, params, func(int) {})
			r.Group().Complete(params)
			assert.EqualValues(t, 3*params[0].Size()*(size-1)/size, r.Sent.Load())
		})
	}
}

func TestDisagreementsAreErrorsOnAllRanks(t *testing.T) {
	clustertest.Run(3, func(r *clustertest.Rank) {
		g := r.Group()
		assert.NoError(t, g.Same([]string{"a", "b"}))
		assert.EqualError(t, g.Same([][]string{{"a"}, {"a"}, {"a", "b"}}[r.Rank()]), "rank 0 has nothing more, but rank 2 has b")

		assert.NoError(t, g.Check(nil))
		assert.ErrorIs(t, g.Check(fs.ErrNotExist), fs.ErrNotExist)
		err := g.Check([]error{nil, fs.ErrNotExist, nil}[r.Rank()])
		assert.EqualError(t, err, "on rank 1: file does not exist")
		assert.False(t, errors.Is(err, fs.ErrNotExist), "or one rank alone would start afresh")

		if r.Rank() < 2 {
			_, err = g.Meet(cluster.Step)
			assert.ErrorContains(t, err, "rank 0 is in Step, but rank 2 is in Close")
		}
		g.Leave()
		_, err = g.Meet(cluster.Step)
		assert.ErrorContains(t, err, "closed")
	})
}

func TestRanksAreCountedOnEachMachine(t *testing.T) {
	machines, want := []string{"a", "b", "a", "c", "b", "a"}, []int{0, 0, 1, 0, 1, 2}
	clustertest.Run(len(machines), func(r *clustertest.Rank) {
		assert.Equal(t, want[r.Rank()], r.Group().RankAmong(machines[r.Rank()]))
	})
}
