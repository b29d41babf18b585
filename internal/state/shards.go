package state

import (
	"hash/crc32"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Count is the elements of a bound tensor on all ranks together.
func (t *Tensor) Count() int {
	if t.Shard.IsWhole() {
		return t.home.Layout.Count()
	}
	return mem.Count(t.Shape)
}

// BindShard gives the tensor its shard of some elements. It copies that, so that the rest can be freed.
func (t *Tensor) BindShard(whole mem.Buffer) {
	if t.Shard.IsWhole() {
		t.Bind(whole.Whole())
		return
	}
	first, count := t.Shard.Span(whole.Len)
	part := mem.Alloc(whole.Type, count)
	if count > 0 {
		copy(mem.As[byte](part), mem.As[byte](whole.Slice(first, count)))
	}
	t.Bind(part.Whole())
}

// BindSharded makes this rank's shard the home of a weight. nil makes it whole again, and unbound.
func (t *Tensor) BindSharded(s *cluster.Sharded) {
	t.Sharded, t.Shard, t.Lent = s, cluster.Shard{}, nil
	if s == nil {
		t.Bind(mem.View{})
		return
	}
	t.Shard = s.Group().Shard()
	t.Bind(s.Own.Whole())
}

// present is the home, or this rank's part of what the program has in its place.
func (t *Tensor) present(host kernel.Backend) mem.View {
	var lent mem.View
	if t.Lent != nil {
		lent = t.Lent()
	}
	if lent.Data == nil {
		return t.home
	}
	whole := Dense(host, lent)
	return whole.Slice(t.Shard.Span(whole.Len)).Whole()
}

// Fill overwrites a bound shard with its part of some elements.
func (t *Tensor) Fill(whole mem.Buffer) {
	copy(bytesOf(t), mem.As[byte](whole.Slice(t.Shard.Span(whole.Len))))
	t.filled = crc32.ChecksumIEEE(mem.As[byte](whole))
}

// FilledFrom tells the elements that Fill was last given from others.
func (t *Tensor) FilledFrom() uint32 { return t.filled }

// Whole returns all the elements of a weight. It gathers those of one that is sharded, in new memory.
func (t *Tensor) Whole() (mem.View, error) {
	if t.Sharded == nil {
		return t.home, nil
	}
	whole := mem.Alloc(t.home.Type, t.Count())
	return mem.View{Buffer: whole, Layout: mem.Dense(t.Shape...)}, t.Sharded.Gather(whole)
}

// IsSharded reports whether this rank has only its shard of the gradient. That is always the mean of all ranks'.
func (p *Param) IsSharded() bool { return p.Stage > 1 }

// ShardGradient gives the parameter a stage above 1, and a shard of zeros for its gradient.
func (p *Param) ShardGradient(stage int, shard cluster.Shard) {
	_, count := shard.Span(mem.Count(p.Gradient.Shape))
	p.Stage, p.Gradient.Shard, p.Sum.Shard = stage, shard, shard
	p.Gradient.Bind(mem.Alloc(p.Gradient.Type, count).Whole())
	p.Sum.Bind(mem.View{})
	p.Cleared, p.Replaced = true, false
}

// Receive adds to the gradient's shard, from an element on. A half one gets its sum as soon as it would
// accumulate, or is sent more than it can hold.
func (p *Param) Receive(host kernel.Backend, first int, mean mem.Buffer, sent mem.Type) {
	p.Cleared = false
	shown := p.Gradient.home.Slice(first, mean.Len)
	switch {
	case !shown.Type.IsHalf():
		AddTo(shown, mean)
		return
	case p.Sum.IsBound():
	case sent == shown.Type && IsZero(host, shown.Whole()):
		host.Copy(shown.Whole(), mean.Whole())
		return
	default:
		p.Sum.Bind(mem.Of(mem.F32, widened(host, p.Gradient.home.Buffer)).Whole())
	}
	sum := p.Sum.home.Slice(first, mean.Len)
	AddTo(sum, mean)
	host.Copy(shown.Whole(), sum.Whole())
}
