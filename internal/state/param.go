package state

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Role says whether the ranks of a cluster have an input in common.
type Role uint8

// The roles, in the order in which one rank's overrides another's.
const (
	Common   Role = iota // a weight
	Unsure               // a weight, if it is equal on all ranks or a step names it
	Received             // a weight of which this rank had no value
	Omitted              // data by the program's word, though the graph uses it as a weight
	Local                // data
)

// IsData reports whether no step can make it a weight.
func (r Role) IsData() bool { return r >= Omitted }

// Param is an input that has a gradient.
type Param struct {
	// Key is what solvers know it by.
	Key              Key
	Weight, Gradient *Tensor
	// Sum is bound while the gradient of a half parameter needs more digits, or more range, than it has.
	// Gradient then shows it rounded.
	Sum *Tensor

	// Faulty says that the gradient has held Inf or NaN in this window, and was set to zero for that.
	Faulty bool
	// Cleared says that the gradient was zero when it was last in our hands.
	Cleared bool
	// Replaced says that each run replaces the gradient, and does not add to it.
	Replaced bool
	// Stepped says that a step has been given it.
	Stepped bool
	Role    Role
	// Stage is ZeRO's, or 0. From 2 on the gradient is sharded, and at 3 the weight is too.
	Stage int

	// faultyInEval says that only a run in evaluation mode has set Faulty.
	faultyInEval bool
}

// NewParam returns the parameter of a weight, with no gradient yet.
func NewParam(key Key, weight *Tensor) *Param {
	name := gradientPrefix + weight.Name
	return &Param{
		Key: key, Weight: weight,
		Gradient: &Tensor{Name: name, Kind: Gradient, Shape: weight.Shape, Type: weight.Type},
		Sum:      &Tensor{Name: name, Kind: Sum, Shape: weight.Shape, Type: mem.F32},
	}
}

// Exact returns the tensor that has all the digits of the gradient.
func (p *Param) Exact() *Tensor {
	if p.Sum.IsBound() {
		return p.Sum
	}
	return p.Gradient
}

// Clear sets the gradient to zero.
func (p *Param) Clear(r *Residence) error {
	if p.Gradient.IsBound() {
		r.Clear(p.Gradient.home)
	}
	p.Cleared = true
	return p.DropSum(r)
}

// DropSum leaves the gradient as it is shown.
func (p *Param) DropSum(r *Residence) error {
	if !p.Sum.IsBound() {
		return nil
	}
	err := r.Release(p.Sum.home)
	p.Sum.Bind(mem.View{})
	return err
}

// editSum calls change with the sum, and the gradient as it is shown.
func (p *Param) editSum(r *Residence, change func(sum []float32, shown mem.Buffer)) error {
	return r.Edit([]mem.View{p.Sum.home, p.Gradient.home}, func(buffers []mem.Buffer) {
		change(mem.As[float32](buffers[0]), buffers[1])
	})
}

// Widen binds Sum, or brings it up to date. Where the program has changed the gradient that is shown,
// as by clipping it, that counts.
func (p *Param) Widen(r *Residence) error {
	if !p.Sum.IsBound() {
		_, count := p.Sum.Shard.Span(mem.Count(p.Sum.Shape))
		sum, err := r.host.Alloc(mem.F32, count)
		if err != nil {
			return err
		}
		p.Sum.Bind(sum.Whole())
	}
	return p.editSum(r, func(sum []float32, shown mem.Buffer) {
		expected := mem.Alloc(shown.Type, shown.Len)
		r.host.Copy(expected.Whole(), mem.Of(mem.F32, sum).Whole())
		if slices.Equal(mem.As[uint16](shown), mem.As[uint16](expected)) {
			return
		}
		if IsZero(r.host, shown.Whole()) {
			clear(sum) // also what was too small to show
			return
		}
		edited, expectedBits := widened(r.host, shown), mem.As[uint16](expected)
		for i, bits := range mem.As[uint16](shown) {
			if bits != expectedBits[i] {
				sum[i] = edited[i]
			}
		}
	})
}

// AddShare adds what a run has written to Gradient, which was zero, to Sum, and shows that.
func (p *Param) AddShare(r *Residence) error {
	return p.editSum(r, func(sum []float32, shown mem.Buffer) {
		for i, x := range widened(r.host, shown) {
			sum[i] += x
		}
		r.host.Copy(shown.Whole(), mem.Of(mem.F32, sum).Whole())
	})
}

// ShowSum rounds Sum to Gradient.
func (p *Param) ShowSum(r *Residence) error {
	return p.editSum(r, func(sum []float32, shown mem.Buffer) {
		r.host.Copy(shown.Whole(), mem.Of(mem.F32, sum).Whole())
	})
}

// showsAll reports whether Gradient has all the digits of Sum, on all ranks. The host's memory must be up to date.
func (p *Param) showsAll(host kernel.Backend) bool {
	if !p.Sum.IsBound() || p.IsSharded() {
		return !p.Sum.IsBound()
	}
	sameBits := func(x, y float32) bool { return math.Float32bits(x) == math.Float32bits(y) }
	return slices.EqualFunc(mem.As[float32](p.Sum.home.Buffer), widened(host, Dense(host, p.Gradient.home)), sameBits)
}

func widened(host kernel.Backend, half mem.Buffer) []float32 {
	wide := make([]float32, half.Len)
	host.Copy(mem.Of(mem.F32, wide).Whole(), half.Whole())
	return wide
}
