// Package adam keeps the moments and master weights of an Adam solver, and applies its updates.
package adam

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Weight is a parameter as one step sees it.
type Weight struct {
	Source      G.ValueGrad
	Value, Grad mem.View
}

// Name returns the name of a parameter, for messages.
func Name(p G.ValueGrad, position int) string {
	if n, ok := p.(*G.Node); ok && n != nil {
		return fmt.Sprintf("%q", n.Name())
	}
	return fmt.Sprintf("at position %d", position)
}

// Weights checks the parameters of a model, and finds their memory.
func Weights(model []G.ValueGrad) ([]Weight, error) {
	weights := make([]Weight, len(model))
	for i, p := range model {
		var err error
		if weights[i], err = newWeight(p); err != nil {
			return nil, fmt.Errorf("parameter %s: %w", Name(p, i), err)
		}
	}
	return weights, nil
}

func newWeight(p G.ValueGrad) (w Weight, err error) {
	if tensors.IsNil(p) {
		return w, errors.New("it is nil")
	}
	w.Source = p
	if w.Value, err = tensors.View(p.Value()); err != nil {
		return w, err
	}
	grad, err := p.Grad()
	if err != nil || tensors.IsNil(grad) {
		return w, errors.New("it has no gradient; pass it to G.Grad before the machine is made")
	}
	switch w.Grad, err = tensors.View(grad); {
	case err != nil:
		return w, fmt.Errorf("its gradient: %w", err)
	case !w.Value.Type.IsFloat() || !w.Grad.Type.IsFloat():
		return w, fmt.Errorf("its dtype is %v and its gradient's %v; both must be floating-point", p.Value().Dtype(), grad.Dtype())
	case !mem.SameShape(w.Value.Layout.Shape, w.Grad.Layout.Shape):
		return w, fmt.Errorf("its shape is %v, but its gradient's is %v", p.Value().Shape(), grad.Shape())
	}
	return w, nil
}

// Dense returns the elements of a view: in place, or else in a copy.
func Dense(backend kernel.Backend, v mem.View) mem.Buffer {
	if v.Layout.IsDense() {
		return v.Slice(0, v.Layout.Count())
	}
	copied := mem.Alloc(v.Type, v.Layout.Count())
	backend.Copy(copied.Whole(), v)
	return copied
}

// Clear sets the elements of a view to zero.
func Clear(backend kernel.Backend, v mem.View) {
	if n := v.Layout.Count(); v.Layout.IsDense() {
		v.Slice(0, n).Clear()
	} else {
		backend.Copy(v, mem.Alloc(v.Type, n).Whole())
	}
}

// FirstNonFinite returns the position of the first gradient that holds Inf or NaN, or -1.
func FirstNonFinite(backend kernel.Backend, weights []Weight) int {
	for i, w := range weights {
		if !backend.Finite(Dense(backend, w.Grad)) {
			return i
		}
	}
	return -1
}

// ClearGradients sets the gradients to zero.
func ClearGradients(backend kernel.Backend, weights []Weight) {
	for _, w := range weights {
		Clear(backend, w.Grad)
	}
}

// Settings is what a solver asks of each step.
type Settings struct {
	kernel.AdamStep
	// MaxNorm limits the joint norm of the gradients, unless it is Inf.
	MaxNorm float64
}

// ForNorm returns the step for gradients that have the given norm.
func (s Settings) ForNorm(norm float64) kernel.AdamStep {
	s.GradScale = min(1, s.MaxNorm/norm)
	return s.AdamStep
}

// Validate returns an error unless the numbers make sense.
func (s Settings) Validate() error {
	for _, c := range []struct {
		name        string
		value, high float64
	}{
		{"learning rate", s.LearnRate, math.MaxFloat32}, {"epsilon", s.Epsilon, math.MaxFloat32},
		{"beta1", s.Beta1, 1}, {"beta2", s.Beta2, 1}, {"weight decay", s.WeightDecay, math.MaxFloat32},
		{"L1 factor", s.L1, math.MaxFloat32}, {"L2 factor", s.L2, math.MaxFloat32},
	} {
		if !(0 <= c.value && c.value < c.high) {
			return fmt.Errorf("the %s is %v, but must be at least 0 and below %.3g", c.name, c.value, c.high)
		}
	}
	if !(s.Clip > 0) || !(s.MaxNorm > 0) || !(s.Batch > 0) {
		return fmt.Errorf("the clip (%v), the limit of the norm (%v) and the batch size (%v) must be above 0", s.Clip, s.MaxNorm, s.Batch)
	}
	return nil
}

// Step updates the weights, and clears their gradients.
func (s *State) Step(backend kernel.Backend, weights []Weight, settings Settings) {
	squares := 0.0
	for i := 0; i < len(weights) && !math.IsInf(settings.MaxNorm, 1); i++ {
		squares += backend.SumSquares(Dense(backend, weights[i].Grad))
	}
	step := settings.ForNorm(math.Sqrt(squares))
	for i, p := range s.Match(weights) {
		w := weights[i]
		value, grad := Dense(backend, w.Value), Dense(backend, w.Grad)
		p.Count++
		step.Count = p.Count
		if value.Type.IsHalf() {
			master := p.syncMaster(backend, value)
			backend.Adam(master, grad, p.Mean, p.Square, step)
			backend.Copy(value.Whole(), master.Whole())
		} else {
			backend.Adam(value, grad, p.Mean, p.Square, step)
		}
		if !w.Value.Layout.IsDense() {
			backend.Copy(w.Value, value.Whole())
		}
		if !w.Grad.Layout.IsDense() {
			backend.Copy(w.Grad, grad.Whole())
		}
	}
}

// syncMaster returns the fp32 copy of half-typed weights, with any that the user has edited taken over.
func (p *Param) syncMaster(backend kernel.Backend, value mem.Buffer) mem.Buffer {
	if p.Master == nil {
		p.Master = make([]float32, value.Len)
	}
	master := mem.Of(mem.F32, p.Master)
	var rounded [2048]uint16
	for first := 0; first < value.Len; first += len(rounded) {
		n := min(len(rounded), value.Len-first)
		want, have := mem.Of(value.Type, rounded[:n]), value.Slice(first, n)
		backend.Copy(want.Whole(), master.Slice(first, n).Whole())
		if bytes.Equal(mem.As[byte](want), mem.As[byte](have)) {
			continue
		}
		var widened [len(rounded)]float32
		backend.Copy(mem.Of(mem.F32, widened[:n]).Whole(), have.Whole())
		for i, bits := range mem.As[uint16](have) {
			if bits != rounded[i] {
				p.Master[first+i] = widened[i]
			}
		}
	}
	return master
}
