package parallel

import (
	"fmt"
	"io"
	"slices"

	"github.com/ampgorgonia/amp/internal/checkpoint"
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// Save is checkpoint.Save for all ranks. Rank 0 writes the file, and asks for the shards of one tensor
// at a time, so that no rank ever holds all the state.
func (t *Team) Save(table state.Table, path string) error {
	if err := t.dropZeros(&table); err != nil {
		return err
	}
	sharded, err := table.Distinct()
	if err := t.Check(err); err != nil {
		return err
	}
	sharded = slices.DeleteFunc(sharded, func(tensor *state.Tensor) bool { return tensor.Shard.IsWhole() || !tensor.IsBound() })
	var lines []string
	for _, tensor := range sharded {
		lines = append(lines, "the state "+describe(tensor))
	}
	if err := t.Same(lines); err != nil {
		return err
	}

	const done = -1
	// serve returns all the elements of the tensor that rank 0 asks for, or false if that is done.
	serve := func(index int) (mem.Buffer, bool) {
		request := []int{index}
		t.Spread([]mem.Buffer{mem.Of(mem.Int, request)})
		if request[0] == done {
			return mem.Buffer{}, false
		}
		return t.joinShards(sharded[request[0]]), true
	}
	if t.Rank() > 0 {
		for more := true; more; {
			_, more = serve(done)
		}
		return t.Check(nil)
	}
	err = checkpoint.Save(t.Residence.Host(), table, path, func(tensor *state.Tensor, w io.Writer) error {
		whole, _ := serve(slices.Index(sharded, tensor))
		return store.Bytes(mem.As[byte](whole))(w)
	})
	serve(done)
	return t.Check(err)
}

// dropZeros takes out the sharded gradients that are zero on all ranks.
func (t *Team) dropZeros(table *state.Table) error {
	var zeros []string
	for _, tensor := range table.Tensors {
		isGradient := tensor.Kind == state.Gradient || tensor.Kind == state.Sum
		if isGradient && !tensor.Shard.IsWhole() && state.IsZero(t.Residence.Host(), tensor.Home()) {
			zeros = append(zeros, tensor.Name)
		}
	}
	all, err := cluster.Gather(t.Group, zeros)
	for _, theirs := range all {
		zeros = slices.DeleteFunc(zeros, func(name string) bool { return !slices.Contains(theirs, name) })
	}
	table.Remove(zeros)
	return err
}

func (t *Team) joinShards(tensor *state.Tensor) mem.Buffer {
	own := tensor.Home()
	whole := mem.Alloc(own.Type, mem.Count(tensor.Shape))
	if first, count := t.Shard().Span(whole.Len); count > 0 {
		copy(mem.As[byte](whole.Slice(first, count)), mem.As[byte](own.Buffer))
	}
	t.Group.Complete([]mem.Buffer{whole})
	return whole
}

// SameTensors returns an error unless the tensors have the same elements on all ranks.
func (t *Team) SameTensors(tensors []*state.Tensor) error {
	var lines []string
	for _, tensor := range tensors {
		if tensor.Shard.IsWhole() {
			lines = append(lines, fmt.Sprintf("%q with the checksum %08x", tensor.Name, tensor.Checksum(t.Residence.Host())))
		}
	}
	return t.Same(lines)
}
