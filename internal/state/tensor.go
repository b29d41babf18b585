// Package state holds all that training changes: named tensors, and small fields. It knows no gorgonia.
//
// Each piece has one owner, and is listed in a Table. Saving and loading walk that table, so a new
// piece needs only a new row there.
package state

import (
	"hash/crc32"
	"slices"
	"sync/atomic"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Kind says what a tensor is for.
type Kind uint8

// The kinds. The memory of the first three is the user's, and that of the others is ours.
const (
	Weight    Kind = iota // a parameter, or another input that holds state
	Statistic             // a batch norm's running mean or variance
	Gradient              // the sum over the runs since the last step
	Sum                   // that sum in fp32, for a half parameter
	Moment                // what a solver remembers of a parameter
	Undo                  // a statistic as it was before those runs
)

// IsUsers reports whether programs can hold the memory of such a tensor, so that it is written in place.
func (k Kind) IsUsers() bool { return k <= Gradient }

// Tensor is a named piece of state. Its elements have their home in the host's memory. A Residence
// may hold a newer copy on a device.
type Tensor struct {
	Name  string
	Kind  Kind
	Shape []int
	Type  mem.Type
	// Shard is the elements that this rank has.
	Shard cluster.Shard
	// Sharded is nil unless other ranks may gather those of a weight, or add to those of a gradient.
	Sharded *cluster.Sharded
	// Lent, unless nil, returns all of a sharded weight if the program has that, and may have changed it.
	Lent func() mem.View

	home   mem.View
	key    mem.ViewKey
	extent mem.Extent
	// resident is the copy that a device last had of the home. It only spares a search.
	resident *resident
	version  uint64
	checks   int64
	// filled is the checksum of the whole from which Fill has last taken a shard.
	filled uint32
}

// Home returns the tensor's memory. It has no Data while the tensor is unbound.
func (t *Tensor) Home() mem.View { return t.home }

// HomeView is Home without a copy, for reading alone.
func (t *Tensor) HomeView() *mem.View { return &t.home }

// IsBound reports whether the tensor has memory.
func (t *Tensor) IsBound() bool { return t.home.Data != nil }

// Bind gives the tensor memory, or none for the zero view.
func (t *Tensor) Bind(home mem.View) {
	if t.IsAt(&home) {
		return
	}
	// Package tensor reuses the memory of its shapes.
	home.Layout.Shape, home.Layout.Strides = slices.Clone(home.Layout.Shape), slices.Clone(home.Layout.Strides)
	t.home, t.key, t.extent, t.resident = home, home.Key(), home.Extent(0), nil
	t.Touch()
}

// IsAt reports whether a view picks the elements of the tensor's home, in their order.
func (t *Tensor) IsAt(view *mem.View) bool {
	return view.Is(&t.home) || view.Data == t.home.Data && (view.Data == nil || view.Key() == t.key)
}

// Extent returns that of the home, under a number of the caller's.
func (t *Tensor) Extent(number int) mem.Extent {
	return mem.Extent{Start: t.extent.Start, End: t.extent.End, Number: number}
}

// TensorAt returns one that only stands for a view, and must not outlast it.
func TensorAt(home mem.View) *Tensor {
	return &Tensor{home: home, key: home.Key(), extent: home.Extent(0)}
}

// Version changes whenever the tensor is bound anew or touched.
func (t *Tensor) Version() uint64 { return t.version }

// Touch records that the elements were overwritten.
func (t *Tensor) Touch() { t.version = versions.Add(1) }

// Checks counts those that a weight has had in training, so that the graphs that only read it can follow.
func (t *Tensor) Checks() int64 { return atomic.LoadInt64(&t.checks) }

// CountCheck adds one.
func (t *Tensor) CountCheck() { atomic.AddInt64(&t.checks, 1) }

// versions counts for all tensors, so that no two ever have the same.
var versions atomic.Uint64

// Checksum tells the tensor's elements from others.
func (t *Tensor) Checksum(host kernel.Backend) uint32 {
	if !t.IsBound() {
		return 0
	}
	return crc32.ChecksumIEEE(mem.As[byte](Dense(host, t.home)))
}

// Sample is a checksum of a few elements, which is cheap enough for every run.
func (t *Tensor) Sample() uint32 { return SampleOf(t.home) }

// SampleOf is Sample for any view.
func SampleOf(v mem.View) uint32 { return crc32.ChecksumIEEE(sampledBytes(v)) }

func sampledBytes(v mem.View) []byte {
	const samples = 16
	if v.Data == nil {
		return nil
	}
	var places [samples]int
	size, taken, isDense := v.Type.Size(), 0, v.Layout.IsDense()
	for i, count := 0, v.Layout.Count(); i < count; i += 1 + count/samples {
		if places[taken] = v.Layout.Offset + i; !isDense {
			places[taken] = v.Layout.At(i)
		}
		taken++
	}
	// The loads miss the cache, and overlap only in a tight loop.
	all, picked := mem.As[byte](v.Buffer), make([]byte, taken*size)
	for offset := range size {
		for i, place := range places[:taken] {
			picked[i*size+offset] = all[place*size+offset]
		}
	}
	return picked
}

// SampledNumbers returns the elements that SampleOf looks at.
func SampledNumbers(host kernel.Backend, v mem.View) []float64 {
	picked := sampledBytes(v)
	if len(picked) == 0 {
		return nil
	}
	elements := mem.Alloc(v.Type, len(picked)/v.Type.Size())
	copy(mem.As[byte](elements), picked)
	numbers := make([]float64, elements.Len)
	host.Copy(mem.Of(mem.F64, numbers).Whole(), elements.Whole())
	return numbers
}
