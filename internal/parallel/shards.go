package parallel

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// Shardable reports whether every rank would get a part of so many elements.
func Shardable(count, ranks int) bool {
	_, last := cluster.Shard{Rank: ranks - 1, Others: ranks - 1}.Span(count)
	return last > 0
}

// RegisterGradients lets the ranks add to each other's shards, if they cannot yet.
func (t *Team) RegisterGradients() error {
	var params []*state.Param
	var lines []string
	for _, p := range t.training.Params() {
		if p.IsSharded() && p.Gradient.Sharded == nil {
			params, lines = append(params, p), append(lines, describe(p.Gradient))
		}
	}
	if len(params) == 0 {
		return nil
	}
	if err := meetToEdit(t.Group, lines); err != nil {
		return err
	}
	host := t.Residence.Host().WithThreads(1) // the others are busy with the run
	all := make([]*cluster.Sharded, len(params))
	for i, p := range params {
		receive := func(first int, mean mem.Buffer, sent mem.Type) { p.Receive(host, first, mean, sent) }
		all[i] = &cluster.Sharded{Count: p.Gradient.Count(), Receive: receive}
	}
	if err := t.Register(host, all); err != nil {
		return err
	}
	for i, p := range params {
		p.Gradient.Sharded = all[i]
	}
	return nil
}

// meetToEdit also makes sure that no rank still gathers the old elements.
func meetToEdit(g *cluster.Group, lines []string) error {
	if _, err := g.Meet(cluster.Edit); err != nil {
		return err
	}
	if err := g.Same(lines); err != nil {
		return fmt.Errorf("the ranks change different weights: %w", err)
	}
	return nil
}

// JoinNorms returns the norm of all ranks' shards from that of this one's.
func (t *Team) JoinNorms(own float64) (norm float64) {
	all := make([]float64, t.Size())
	t.AllGather(mem.As[byte](mem.Of(mem.F64, all)), mem.As[byte](mem.Of(mem.F64, []float64{own})))
	for _, theirs := range all {
		norm = math.Hypot(norm, theirs)
	}
	return norm
}

// Edit is what the program has for a weight of stage 3.
type Edit struct {
	Weight *state.Tensor
	// Value has no Data if the weight is to stay as it is. InPlace says that it is the whole that the weight's shards have had.
	Value   mem.View
	InPlace bool
	// Err is why the value will not do.
	Err error
}

// offer is an Edit as the other ranks see it.
type offer struct {
	HasValue, InPlace bool
	// Tie is the first edit with the same memory.
	Tie      int
	Checksum uint32
}

// Divide returns the shards that each weight is to have. A weight's first value is that of rank 0, and any later one must
// be the same on all ranks. One that has none gets zeros if those will do.
func Divide(g *cluster.Group, host kernel.Backend, edits []Edit, zerosDo bool) ([]*cluster.Sharded, error) {
	offers, err := agreeOnEdits(g, host, edits, zerosDo)
	if err != nil {
		return nil, err
	}
	all := make([]*cluster.Sharded, len(edits))
	var made []*cluster.Sharded
	for i, e := range edits {
		switch o := offers[i]; {
		case o.Tie < i:
			all[i] = all[o.Tie]
			continue
		case e.Weight.Sharded != nil && (!o.HasValue || o.InPlace):
			all[i] = e.Weight.Sharded
		default:
			count := mem.Count(e.Weight.Shape)
			_, own := g.Shard().Span(count)
			all[i] = &cluster.Sharded{Count: count, Own: mem.Alloc(e.Weight.Type, own)}
			made = append(made, all[i])
		}
		var whole mem.Buffer
		if e.Value.Data != nil {
			whole = state.Dense(host, e.Value)
		}
		if offers[i].HasValue {
			g.Scatter(all[i], whole)
		}
	}
	return all, g.Register(host, made)
}

// agreeOnEdits returns the offers of rank 0.
func agreeOnEdits(g *cluster.Group, host kernel.Backend, edits []Edit, zerosDo bool) ([]offer, error) {
	var lines []string
	for _, e := range edits {
		lines = append(lines, fmt.Sprintf("%s (sharded: %v)", describe(e.Weight), e.Weight.Sharded != nil))
	}
	if err := meetToEdit(g, lines); err != nil {
		return nil, err
	}
	own, err := offersOf(host, edits)
	if err := g.Check(err); err != nil {
		return nil, err
	}
	all, err := cluster.Gather(g, own)
	if err != nil {
		return nil, err
	}
	for i, e := range edits {
		other := slices.IndexFunc(all, func(theirs []offer) bool { return theirs[i] != all[0][i] })
		switch {
		case e.Weight.Sharded != nil && other >= 0:
			return nil, fmt.Errorf("ranks 0 and %d have different values for weight %q; change weights alike on all ranks, and if that is data, %s", other, e.Weight.Name, nameTheWeights)
		case e.Weight.Sharded == nil && !all[0][i].HasValue && !zerosDo:
			return nil, fmt.Errorf("weight %q has no value on rank 0; give it one with Machine.Let or LoadWeights", e.Weight.Name)
		}
	}
	return all[0], nil
}

func offersOf(host kernel.Backend, edits []Edit) (offers []offer, err error) {
	var overlaps mem.Overlaps
	overlaps.Start()
	for i, e := range edits {
		if e.Err != nil {
			return nil, e.Err
		}
		offers = append(offers, offer{HasValue: e.Value.Data != nil, InPlace: e.InPlace, Tie: i})
		if offers[i].HasValue {
			offers[i].Checksum = state.TensorAt(e.Value).Checksum(host)
			overlaps.Add(e.Value.Extent(i))
		}
	}
	sharing := mem.Sharing{}
	overlaps.Each(func(first, second int) {
		x, y := edits[first], edits[second]
		if x.Value.Key() == y.Value.Key() && slices.Equal(x.Weight.Shape, y.Weight.Shape) {
			offers[second].Tie = min(offers[second].Tie, first)
		} else if sharing.Share(x.Value, y.Value) {
			err = fmt.Errorf("the weights %s and %s are different views of the same elements, which shards cannot keep as one; "+
				"use one node, and transpose or slice it in the graph", x.Weight.Name, y.Weight.Name)
		}
	})
	return offers, err
}

// AgreeToLoad returns an error on all ranks if any has one.
func AgreeToLoad(g *cluster.Group, own error) error {
	if _, err := g.Meet(cluster.Edit); err != nil {
		return errors.Join(own, err)
	}
	return g.Check(own)
}

// CheckLoaded follows the loading of some sharded weights. It takes any error of this rank's.
func CheckLoaded(g *cluster.Group, weights []*state.Tensor, own error) error {
	if err := g.Check(own); err != nil {
		return err
	}
	var lines []string
	for _, w := range weights {
		lines = append(lines, fmt.Sprintf("%s with the checksum %08x", describe(w), w.FilledFrom()))
	}
	if err := g.Same(lines); err != nil {
		return fmt.Errorf("the ranks have loaded different weights, and now hold a mixture: %w", err)
	}
	return nil
}
