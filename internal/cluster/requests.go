package cluster

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Ranks need not ask for the same shards at the same time: one may evaluate, check or save alone. So they
// go in rounds. In each, every rank says what it wants, or that it waits in a meeting, and all serve what is asked.

// request asks for one bucket of sharded tensors to be gathered or reduced.
type request struct {
	Type mem.Type
	// Parts lie one after the other in what each rank sends or gets.
	Parts []part
}

// part is the same places in each rank's shard of a tensor. The last ranks may lack some.
type part struct{ ID, First, Count int }

func (r *request) each() (count int) {
	for _, p := range r.Parts {
		count += p.Count
	}
	return count
}

func (r *request) equals(other request) bool {
	return r.Type == other.Type && slices.Equal(r.Parts, other.Parts)
}

func (r *request) digest() [sha256.Size]byte {
	text := []byte{byte(r.Type)}
	for _, p := range r.Parts {
		for _, number := range [...]int{p.ID, p.First, p.Count} {
			text = binary.AppendUvarint(text, uint64(number))
		}
	}
	return sha256.Sum256(text)
}

// span returns which elements of a tensor of so many a rank has in the part.
func (p part) span(shard Shard, total int) (first, count int) {
	first, count = shard.Span(total)
	return first + p.First, max(0, min(p.Count, count-p.First))
}

// ask returns once the request has been served. data is what it gathers or reduces, rank by rank.
func (g *Group) ask(own Purpose, r *request, data mem.Buffer) error {
	for {
		if _, serving, err := g.round(own, r, data); serving == own || err != nil {
			return err
		}
	}
}

// round returns each rank's purpose, and the kind of request that was served, if any. Gathers go first,
// so that ranks which have drifted apart fall into step at their next reduction, and sum in the same order as ever.
func (g *Group) round(own Purpose, r *request, data mem.Buffer) (all []Purpose, serving Purpose, err error) {
	digest := r.digest()
	header := append([]byte{byte(own)}, digest[:]...)
	headers := make([]byte, len(header)*g.Size())
	g.AllGather(headers, header)
	for theirs := range slices.Chunk(headers, len(header)) {
		all = append(all, Purpose(theirs[0]))
	}
	switch serving = slices.Max(all); {
	case serving < reduce:
		return all, none, nil
	case bytes.Equal(headers, bytes.Repeat(header, g.Size())):
		g.serve(serving, r, data)
		return all, serving, nil
	case own != serving:
		r = new(request)
	}
	asked, err := Gather(g, *r)
	for rank, theirs := range asked {
		if all[rank] != serving || slices.IndexFunc(asked, theirs.equals) < rank {
			continue
		}
		if r.equals(theirs) {
			g.serve(serving, r, data)
		} else {
			g.serve(serving, &theirs, mem.Buffer{})
		}
	}
	return all, serving, err
}

// serve takes no data for a request that is only other ranks'.
func (g *Group) serve(kind Purpose, r *request, data mem.Buffer) {
	if kind == gather {
		g.serveGather(r, data)
	} else {
		g.serveReduce(r, data)
	}
}

func (g *Group) serveGather(r *request, data mem.Buffer) {
	out, in := g.staging(r.Type, r.each()*g.Size())
	at := 0
	for _, p := range r.Parts {
		s := g.served[p.ID]
		if _, count := p.span(g.Shard(), s.count); count > 0 {
			copy(raw(out.Slice(at, count)), raw(s.own.Slice(p.First, count)))
		}
		at += p.Count
	}
	if data.Data != nil {
		in = data
	}
	g.AllGather(raw(in), raw(out.Slice(0, at)))
}

func (g *Group) serveReduce(r *request, data mem.Buffer) {
	out, in := g.staging(r.Type, r.each()*g.Size())
	if data.Data == nil {
		data = out
		data.Clear()
	}
	g.AllToAll(raw(in), raw(data))
	wide, meanOf := mem.F32, mean[float32]
	if r.Type == mem.F64 {
		wide, meanOf = mem.F64, mean[float64]
	}
	means := grown(&g.means, wide, r.each())
	meanOf(g.host, wide, means, in)
	at := 0
	for _, p := range r.Parts {
		s := g.served[p.ID]
		_, count := p.span(g.Shard(), s.count)
		if holder := s.holder.Value(); holder != nil && count > 0 {
			holder.Receive(p.First, means.Slice(at, count), r.Type)
		}
		at += p.Count
	}
}

// grown returns n elements in some memory that is used again and again, with whatever that held.
func grown(memory *mem.Buffer, t mem.Type, n int) mem.Buffer {
	if memory.Size() < n*t.Size() {
		*memory = mem.Alloc(mem.Bytes, n*t.Size())
	}
	return mem.Buffer{Data: memory.Data, Len: n, Type: t}
}
