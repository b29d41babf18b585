package cluster

import (
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// piece is some elements of the buffer with the given index.
type piece struct{ index, first, count int }

// buckets cuts the first count elements of each buffer into lists of one type and of at most size bytes.
func buckets(buffers []mem.Buffer, count func(mem.Buffer) int, size int) (all [][]piece) {
	room := 0
	for i, b := range buffers {
		for first := 0; first < count(b); {
			if room == 0 || buffers[all[len(all)-1][0].index].Type != b.Type {
				all, room = append(all, nil), max(1, size/b.Type.Size())
			}
			p := piece{i, first, min(room, count(b)-first)}
			all[len(all)-1] = append(all[len(all)-1], p)
			first, room = first+p.count, room-p.count
		}
	}
	return all
}

func total(bucket []piece) (count int) {
	for _, p := range bucket {
		count += p.count
	}
	return count
}

// staging returns two buffers of n elements, with whatever they held.
func (g *Group) staging(t mem.Type, n int) (out, in mem.Buffer) {
	if size := n * t.Size(); len(g.out) < size {
		g.out, g.in = raw(mem.Alloc(mem.Bytes, size)), raw(mem.Alloc(mem.Bytes, size))
	}
	return mem.Buffer{Data: unsafe.Pointer(&g.out[0]), Len: n, Type: t}, mem.Buffer{Data: unsafe.Pointer(&g.in[0]), Len: n, Type: t}
}

func raw(b mem.Buffer) []byte { return mem.As[byte](b) }

// Average gives each buffer the mean of its elements on all ranks, with the same bits on each. Every
// rank sums a part of each bucket, in the order of the ranks. Before it touches a buffer, it calls
// await with the index.
func (g *Group) Average(host kernel.Backend, buffers []mem.Buffer, await func(index int)) {
	for _, bucket := range buckets(buffers, func(b mem.Buffer) int { return b.Len }, g.BucketSize) {
		await(bucket[len(bucket)-1].index)
		_, each := Shard{Others: g.Size() - 1}.Span(total(bucket))
		out, in := g.staging(buffers[bucket[0].index].Type, each*g.Size())
		rest := raw(out)
		for _, p := range bucket {
			rest = rest[copy(rest, raw(buffers[p.index].Slice(p.first, p.count))):]
		}
		clear(rest)
		g.AllToAll(raw(in), raw(out))
		own := out.Slice(0, each)
		if own.Type == mem.F64 {
			mean[float64](host, mem.F64, own, in)
		} else {
			mean[float32](host, mem.F32, own, in)
		}
		g.AllGather(raw(in), raw(own))
		rest = raw(in)
		for _, p := range bucket {
			rest = rest[copy(raw(buffers[p.index].Slice(p.first, p.count)), rest):]
		}
	}
}

// mean sums in the type wide. It divides each term first, so that the sum cannot overflow.
func mean[T float32 | float64](host kernel.Backend, wide mem.Type, result, parts mem.Buffer) {
	const stretch = 4096 // which stays in the cache
	ranks := parts.Len / result.Len
	sums, widened, share := make([]T, min(stretch, result.Len)), make([]T, min(stretch, result.Len)), 1/T(ranks)
	for first := 0; first < result.Len; first += stretch {
		sums := sums[:min(stretch, result.Len-first)]
		clear(sums)
		for rank := range ranks {
			part := parts.Slice(rank*result.Len+first, len(sums))
			if part.Type != wide {
				host.Copy(mem.Of(wide, widened[:len(sums)]).Whole(), part.Whole())
				part = mem.Of(wide, widened)
			}
			for i, x := range mem.As[T](part)[:len(sums)] {
				sums[i] += x * share
			}
		}
		host.Copy(result.Slice(first, len(sums)).Whole(), mem.Of(wide, sums).Whole())
	}
}

func (g *Group) longestShard(b mem.Buffer) int {
	_, count := Shard{Others: g.Size() - 1}.Span(b.Len)
	return count
}

// Complete gives each buffer the shards that the other ranks have of it.
func (g *Group) Complete(buffers []mem.Buffer) {
	for _, bucket := range buckets(buffers, g.longestShard, g.BucketSize/g.Size()) {
		each := total(bucket)
		out, in := g.staging(buffers[bucket[0].index].Type, each*g.Size())
		// visit pairs the pieces of a rank's shards with their places in what that rank sends.
		visit := func(rank int, message mem.Buffer, do func(elements, place []byte)) {
			at := 0
			for _, p := range bucket {
				b := buffers[p.index]
				if first, count := (part{First: p.first, Count: p.count}).span(Shard{rank, g.Size() - 1}, b.Len); count > 0 {
					do(raw(b.Slice(first, count)), raw(message.Slice(at, count)))
				}
				at += p.count
			}
		}
		visit(g.Rank(), out, func(elements, place []byte) { copy(place, elements) })
		g.AllGather(raw(in), raw(out.Slice(0, each)))
		for rank := range g.Size() {
			if rank != g.Rank() {
				visit(rank, in.Slice(rank*each, each), func(elements, place []byte) { copy(elements, place) })
			}
		}
	}
}

// Spread gives each buffer the elements that it has on rank 0.
func (g *Group) Spread(buffers []mem.Buffer) {
	for _, b := range buffers {
		g.Broadcast(raw(b))
	}
}
