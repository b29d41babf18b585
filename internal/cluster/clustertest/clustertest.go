// Package clustertest runs the ranks of a job as goroutines, so that tests need no MPI, or as
// processes on this machine.
package clustertest

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ampgorgonia/amp/internal/cluster"
)

// Rank is an ampgorgonia.Cluster.
type Rank struct {
	// Scattered counts the bytes that AllToAll has been given, and Sent all that have gone to other ranks.
	Scattered, Sent atomic.Int64

	rank int
	// mail holds a channel for each receiver and sender.
	mail  [][]chan []byte
	group *cluster.Group
}

// Run calls body on each of so many ranks, and waits for all. Their buckets are small.
func Run(size int, body func(*Rank)) {
	mail := make([][]chan []byte, size)
	for receiver := range mail {
		for range size {
			mail[receiver] = append(mail[receiver], make(chan []byte, 1))
		}
	}
	var ranks sync.WaitGroup
	for rank := range size {
		r := &Rank{rank: rank, mail: mail}
		r.group = cluster.NewGroup(r)
		r.group.BucketSize = 1000
		ranks.Add(1)
		go func() {
			defer ranks.Done()
			defer r.group.Leave()
			body(r)
		}()
	}
	ranks.Wait()
}

// Group implements ampgorgonia.Cluster.
func (r *Rank) Group() *cluster.Group { return r.group }

// Rank implements cluster.Link.
func (r *Rank) Rank() int { return r.rank }

// Size implements cluster.Link.
func (r *Rank) Size() int { return len(r.mail) }

// SetBackground implements cluster.Link.
func (r *Rank) SetBackground(bool) {}

// AllToAll implements cluster.Link.
func (r *Rank) AllToAll(receive, send []byte) {
	r.Scattered.Add(int64(len(send)))
	r.exchange(receive, send)
}

// AllGather implements cluster.Link.
func (r *Rank) AllGather(receive, send []byte) { r.exchange(receive, slices.Repeat(send, r.Size())) }

// Broadcast implements cluster.Link.
func (r *Rank) Broadcast(data []byte) {
	all := make([]byte, len(data)*r.Size())
	r.AllGather(all, data)
	copy(data, all)
}

func (r *Rank) exchange(receive, send []byte) {
	each := len(send) / r.Size()
	r.Sent.Add(int64(len(send) - each))
	for other := range r.mail {
		r.mail[other][r.rank] <- slices.Clone(send[other*each:][:each])
	}
	for other, box := range r.mail[r.rank] {
		part := <-box
		if len(part) != each || len(receive) != len(send) {
			panic("the ranks disagree on the size of an exchange")
		}
		copy(receive[other*each:], part)
	}
}
