// Package cluster is what the ranks of a job do together: meet, compare, and exchange tensors. It
// knows neither gorgonia nor MPI.
//
// Every method of a Group must be called on all ranks, in the same order. Each sequence of calls
// begins with Meet, so that ranks whose programs have parted get an error, and do not hang. Only a
// Stream may be opened by any rank at any time between those sequences.
package cluster

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Link moves bytes between the ranks. Each call returns when this rank's part is done. A link that
// fails ends the job, so no call returns with wrong bytes.
type Link interface {
	Rank() int
	Size() int
	// AllToAll sends the rth of Size equal parts of send to rank r, and gets the rth part of
	// receive from it.
	AllToAll(receive, send []byte)
	// AllGather fills the rth of Size equal parts of receive with what rank r sends.
	AllGather(receive, send []byte)
	// Broadcast gives data the bytes that it has on rank 0.
	Broadcast(data []byte)
	// SetBackground says whether calls should leave the processor to other work while they wait. It
	// may come from any goroutine.
	SetBackground(bool)
}

// StagedLink is a Link that moves all bytes through two buffers of its own.
type StagedLink interface {
	Link
	// Staging returns them, with StagingSize bytes each. A call that sends from the start of out and
	// receives at the start of in needs no copy. Any other may overwrite both.
	Staging() (out, in []byte)
}

const defaultBucketSize = 2 << 20

// StagingSize is enough bytes for a bucket of the default size, padded to equal parts for so many ranks.
func StagingSize(ranks int) int {
	const widestElement = 8
	return defaultBucketSize + ranks*widestElement
}

// Group is this rank's end of a job. It serves one goroutine at a time.
type Group struct {
	Link
	// BucketSize is about the most bytes that one exchange moves. It must be the same on all ranks.
	BucketSize int
	// out and in are memory for one bucket: the link's own, if it has any and a bucket fits.
	out, in []byte
	left    bool

	// served is by the number of each sharded tensor, and registered counts those.
	served     map[int]served
	registered int
	host       kernel.Backend
	// These are memory for streams.
	gathering, reducing [maxAhead]mem.Buffer
	means               mem.Buffer
}

// NewGroup returns the group of a link's ranks.
func NewGroup(link Link) *Group {
	g := &Group{Link: link, BucketSize: defaultBucketSize, served: map[int]served{}}
	if staged, ok := link.(StagedLink); ok {
		g.out, g.in = staged.Staging()
	}
	return g
}

// RankAmong counts the lower ranks that give the same name.
func (g *Group) RankAmong(name string) (rank int) {
	own, all := sha256.Sum256([]byte(name)), make([]byte, g.Size()*sha256.Size)
	g.AllGather(all, own[:])
	for other := range slices.Chunk(all[:g.Rank()*sha256.Size], sha256.Size) {
		if [sha256.Size]byte(other) == own {
			rank++
		}
	}
	return rank
}

// Shard is this rank's part of what the ranks divide between them.
func (g *Group) Shard() Shard { return Shard{Rank: g.Rank(), Others: g.Size() - 1} }

// Shard is one rank's part of any tensor. The zero Shard is all of it.
type Shard struct{ Rank, Others int }

// IsWhole reports whether there are no other ranks.
func (s Shard) IsWhole() bool { return s.Others == 0 }

// Span returns which of so many elements are in the shard. The last ranks may have fewer, or none.
func (s Shard) Span(total int) (first, count int) {
	each := (total + s.Others) / (s.Others + 1)
	first = min(total, s.Rank*each)
	return first, min(each, total-first)
}

// Purpose is why a rank has come to a meeting.
type Purpose byte

// The purposes.
const (
	none Purpose = iota
	Join
	Average
	Step
	Save
	Load
	Edit
	leave
	// These are requests, and no meetings.
	reduce
	gather
)

var calls = [...]string{
	Join: "its first RunAll", Average: "RunAll", Step: "Step", Save: "SaveCheckpoint", Load: "LoadCheckpoint", Edit: "a change of sharded weights", leave: "Close",
}

var errClosed = errors.New("the cluster is closed")

// Meet waits for all ranks, and returns what they do next. That is own, except that a rank which
// has come to step or to save must first help those that have more gradients to average. Meanwhile it serves their requests.
func (g *Group) Meet(own Purpose) (Purpose, error) {
	if g.left {
		return own, errClosed
	}
	var all []Purpose
	for serving := gather; serving != none; {
		var err error
		if all, serving, err = g.round(own, new(request), mem.Buffer{}); err != nil {
			return own, err
		}
	}
	other := slices.IndexFunc(all, func(p Purpose) bool { return p != all[0] })
	cannotHelp := func(p Purpose) bool { return !slices.Contains([]Purpose{Average, Step, Save}, p) }
	switch {
	case other < 0:
		return own, nil
	case slices.Contains(all, Average) && !slices.ContainsFunc(all, cannotHelp):
		return Average, nil
	}
	return own, fmt.Errorf("rank 0 is in %s, but rank %d is in %s; all ranks must make the same calls", calls[all[0]], other, calls[all[other]])
}

// Leave returns once all ranks have called it. Until then, their meetings fail.
func (g *Group) Leave() {
	for !g.left {
		_, err := g.Meet(leave)
		g.left = err == nil
	}
}
