package cluster

import (
	"cmp"

	"github.com/ampgorgonia/amp/internal/mem"
)

// maxAhead is the most buckets that a stream has on their way, in each direction.
const maxAhead = 4

// Stream is the gathers and reductions of one run, whose order is known beforehand. They go on in the background, bucket
// by bucket. While it is open, nothing else may use the group.
type Stream struct {
	group            *Group
	gathers, reduces lane
	queue            chan *transfer
	// ended is given the first error.
	ended chan error
}

// lane is the tensors that go one way.
type lane struct {
	transfers []*transfer
	// ahead is how many transfers have memory of their own: enough for the largest tensor to travel while the last is in use.
	ahead int
	// These say what comes next: which tensor, which transfer, which of its parts, and where that lies.
	tensor, transfer, part, offset int
}

// transfer is a request, and its bucket.
type transfer struct {
	request
	kind Purpose
	// tensors holds the place in the lane of each part's.
	tensors []int
	data    mem.Buffer
	done    chan struct{}
}

// OpenStream takes the tensors in the order of the calls of Gather and of Reduce, and the types of the latter.
func (g *Group) OpenStream(gathered, reduced []*Sharded, types []mem.Type) (*Stream, error) {
	if g.left {
		return nil, errClosed
	}
	s := &Stream{group: g, ended: make(chan error, 1)}
	s.gathers = g.newLane(gather, gathered, func(i int) mem.Type { return gathered[i].Own.Type }, &g.gathering)
	s.reduces = g.newLane(reduce, reduced, func(i int) mem.Type { return types[i] }, &g.reducing)
	s.queue = make(chan *transfer, 2*maxAhead)
	g.SetBackground(true)
	go s.work()
	for _, t := range s.gathers.transfers[:s.gathers.ahead] {
		s.queue <- t
	}
	return s, nil
}

func (g *Group) newLane(kind Purpose, tensors []*Sharded, typeOf func(int) mem.Type, memory *[maxAhead]mem.Buffer) lane {
	l, sizes := lane{}, make([]mem.Buffer, len(tensors))
	for i, t := range tensors {
		sizes[i] = mem.Buffer{Len: t.Count, Type: typeOf(i)}
		l.ahead = max(l.ahead, 2+sizes[i].Size()/g.BucketSize)
	}
	all := buckets(sizes, g.longestShard, g.BucketSize/g.Size())
	l.ahead = min(l.ahead, maxAhead, len(all))
	for i, bucket := range all {
		t := &transfer{request: request{Type: sizes[bucket[0].index].Type}, kind: kind, done: make(chan struct{})}
		for _, p := range bucket {
			t.Parts, t.tensors = append(t.Parts, part{tensors[p.index].id, p.first, p.count}), append(t.tensors, p.index)
		}
		t.data = grown(&memory[i%l.ahead], t.Type, t.each()*g.Size())
		l.transfers = append(l.transfers, t)
	}
	return l
}

func (s *Stream) work() {
	var first error
	for t := range s.queue {
		first = cmp.Or(first, s.group.ask(t.kind, &t.request, t.data))
		close(t.done)
	}
	s.ended <- first
}

func (s *Stream) await(t *transfer) {
	select {
	case <-t.done:
	default:
		s.group.SetBackground(false)
		<-t.done
		s.group.SetBackground(true)
	}
}

// Gather fills a buffer with the next weight.
func (s *Stream) Gather(whole mem.Buffer) {
	l := &s.gathers
	begin := func(index int) { s.await(l.transfers[index]) }
	end := func(index int) {
		if next := index + l.ahead; next < len(l.transfers) {
			s.queue <- l.transfers[next]
		}
	}
	l.pass(s.group.Size(), whole, begin, func(elements, place []byte) { copy(elements, place) }, end)
}

// Reduce sends off the next gradient. Each rank receives its shard of the mean of what the ranks send, in which
// one that sends nothing counts as zero.
func (s *Stream) Reduce(whole mem.Buffer) {
	l := &s.reduces
	begin := func(index int) {
		if index >= l.ahead {
			s.await(l.transfers[index-l.ahead])
		}
	}
	end := func(index int) { s.queue <- l.transfers[index] }
	l.pass(s.group.Size(), whole, begin, func(elements, place []byte) { copy(place, elements) }, end)
}

// pass pairs the elements of the next tensor with their places in the buckets. It calls begin before it touches a
// bucket, and end when it has done with one.
func (l *lane) pass(ranks int, whole mem.Buffer, begin func(index int), move func(elements, place []byte), end func(index int)) {
	for l.transfer < len(l.transfers) && l.transfers[l.transfer].tensors[l.part] == l.tensor {
		t := l.transfers[l.transfer]
		if l.part == 0 {
			begin(l.transfer)
		}
		p, each := t.Parts[l.part], t.data.Len/ranks
		for rank := range ranks {
			if first, count := p.span(Shard{rank, ranks - 1}, whole.Len); count > 0 {
				move(raw(whole.Slice(first, count)), raw(t.data.Slice(rank*each+l.offset, count)))
			}
		}
		l.part, l.offset = l.part+1, l.offset+p.Count
		if l.part == len(t.Parts) {
			end(l.transfer)
			l.transfer, l.part, l.offset = l.transfer+1, 0, 0
		}
	}
	l.tensor++
}

// Close waits for what is on its way. After a run that has failed, the rest is never sent.
func (s *Stream) Close() error {
	close(s.queue)
	s.group.SetBackground(false)
	return <-s.ended
}
