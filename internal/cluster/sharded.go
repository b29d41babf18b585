//go:build go1.24

package cluster

import (
	"maps"
	"slices"
	"weak"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Sharded is a tensor of which each rank holds its shard: a weight that any rank may gather, or a gradient that any may add to.
type Sharded struct {
	// Count is the elements of the whole.
	Count int
	// Own is this rank's elements of a weight.
	Own mem.Buffer
	// Receive is given the mean for some elements of this rank's shard of a gradient, in fp32 or float64, and the type that
	// was sent. It is called while the rank is in a meeting or has a stream open.
	Receive func(first int, mean mem.Buffer, sent mem.Type)

	group *Group
	id    int
}

// served is what a rank keeps of a Sharded for as long as any other may ask for it.
type served struct {
	count  int
	own    mem.Buffer
	holder weak.Pointer[Sharded]
}

// Group returns the one in which s is registered.
func (s *Sharded) Group() *Group { return s.group }

// Register lets the ranks ask each other for some tensors. It also frees those that all have dropped.
func (g *Group) Register(host kernel.Backend, tensors []*Sharded) error {
	var dropped []int
	for id, s := range g.served {
		if s.holder.Value() == nil {
			dropped = append(dropped, id)
		}
	}
	all, err := Gather(g, dropped)
	if err != nil {
		return err
	}
	votes := map[int]int{}
	for _, id := range slices.Concat(all...) {
		votes[id]++
	}
	maps.DeleteFunc(g.served, func(id int, _ served) bool { return votes[id] == g.Size() })
	g.host = host.WithThreads(1) // the others are busy with the run
	for _, s := range tensors {
		s.group, s.id = g, g.registered
		g.served[s.id] = served{s.Count, s.Own, weak.Make(s)}
		g.registered++
	}
	return nil
}

// Scatter gives each rank its shard of the elements that rank 0 has. The others need have none.
func (g *Group) Scatter(into *Sharded, whole mem.Buffer) {
	size := max(1, g.BucketSize/into.Own.Type.Size())
	ownFirst, ownCount := g.Shard().Span(into.Count)
	for first := 0; first < into.Count; first += size {
		_, part := g.staging(into.Own.Type, min(size, into.Count-first))
		if g.Rank() == 0 {
			copy(raw(part), raw(whole.Slice(first, part.Len)))
		}
		g.Broadcast(raw(part))
		if start, end := max(first, ownFirst), min(first+part.Len, ownFirst+ownCount); start < end {
			copy(raw(into.Own.Slice(start-ownFirst, end-start)), raw(part.Slice(start-first, end-start)))
		}
	}
}

// Gather fills a buffer with all the elements of a weight. One rank may call it alone.
func (s *Sharded) Gather(whole mem.Buffer) error {
	stream, err := s.group.OpenStream([]*Sharded{s}, nil, nil)
	if err != nil {
		return err
	}
	stream.Gather(whole)
	return stream.Close()
}
