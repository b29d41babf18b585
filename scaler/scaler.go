// Package scaler chooses the loss scale.
//
// Small gradients vanish in fp16, so the backward pass starts from the scale instead of from 1, and
// its results are divided by the scale again. A dynamic scaler looks for the largest scale that
// works: it shrinks the scale when a gradient overflows, and grows it after a run of clean steps.
package scaler

import (
	"errors"
	"fmt"
	"math"
)

// Scaler holds a loss scale. It serves one goroutine at a time. Its zero value is not usable.
type Scaler struct {
	state           State
	growth, backoff float64
	interval        int
	hysteresis      int
	lowest, highest float64
}

// State is all that changes in a Scaler. It can be stored with any encoder.
type State struct {
	Scale float64
	// CleanSteps counts the steps since the last overflow or growth.
	CleanSteps int
	// Overflows counts the overflows since the scale last changed.
	Overflows int
}

// Option sets a constant of a dynamic scaler.
type Option func(*Scaler)

// WithInitialScale sets the first scale. The default is 65536, or the bound nearest to it.
func WithInitialScale(scale float64) Option { return func(s *Scaler) { s.state.Scale = scale } }

// WithGrowthFactor sets what the scale is multiplied by after a run of clean steps. The default is 2.
func WithGrowthFactor(factor float64) Option { return func(s *Scaler) { s.growth = factor } }

// WithGrowthInterval sets the length of that run. The default is 2000.
func WithGrowthInterval(steps int) Option { return func(s *Scaler) { s.interval = steps } }

// WithBackoffFactor sets what the scale is multiplied by after an overflow. The default is 0.5.
func WithBackoffFactor(factor float64) Option { return func(s *Scaler) { s.backoff = factor } }

// WithHysteresis sets how many overflows it takes to shrink the scale. The default is 1.
func WithHysteresis(overflows int) Option { return func(s *Scaler) { s.hysteresis = overflows } }

// WithBounds sets the range of the scale. The default is from 1 to the largest finite float32.
func WithBounds(lowest, highest float64) Option {
	return func(s *Scaler) { s.lowest, s.highest = lowest, highest }
}

// Dynamic returns a scaler that adapts its scale.
func Dynamic(opts ...Option) (*Scaler, error) {
	const unset = -math.MaxFloat64
	s := &Scaler{state: State{Scale: unset}, growth: 2, backoff: 0.5, interval: 2000, hysteresis: 1, lowest: 1, highest: math.MaxFloat32}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("scaler: an option is nil")
		}
		opt(s)
	}
	if s.state.Scale == unset {
		s.state.Scale = s.bounded(65536)
	}
	switch {
	case !usable(s.lowest) || !usable(s.highest) || s.lowest > s.highest:
		return nil, fmt.Errorf("scaler: the bounds %v and %v are not a range of positive float32 numbers", s.lowest, s.highest)
	case s.state.Scale != s.bounded(s.state.Scale):
		return nil, fmt.Errorf("scaler: the initial scale %v is not between %v and %v", s.state.Scale, s.lowest, s.highest)
	case !(s.growth > 1) || !usable(s.growth):
		return nil, fmt.Errorf("scaler: the growth factor %v is not a finite number above 1", s.growth)
	case !(0 < s.backoff && s.backoff < 1):
		return nil, fmt.Errorf("scaler: the backoff factor %v is not between 0 and 1", s.backoff)
	case s.interval < 1:
		return nil, fmt.Errorf("scaler: the growth interval %d is less than 1", s.interval)
	case s.hysteresis < 1:
		return nil, fmt.Errorf("scaler: the hysteresis %d is less than 1", s.hysteresis)
	}
	return s, nil
}

// Fixed returns a scaler whose scale never changes.
func Fixed(scale float64) (*Scaler, error) {
	if !usable(scale) {
		return nil, fmt.Errorf("scaler: the scale %v is not a positive float32 number", scale)
	}
	return Dynamic(WithBounds(scale, scale))
}

// None returns a scaler whose scale is always 1.
func None() *Scaler {
	s, _ := Fixed(1)
	return s
}

func usable(scale float64) bool { return 0x1p-126 <= scale && scale <= math.MaxFloat32 }

func (s *Scaler) bounded(scale float64) float64 { return min(max(scale, s.lowest), s.highest) }

// Scale returns the scale for the next backward pass.
func (s *Scaler) Scale() float64 { return s.state.Scale }

// Update records a step, and whether all its gradients were finite.
func (s *Scaler) Update(finite bool) {
	if !finite {
		s.state.CleanSteps = 0
		if s.state.Overflows++; s.state.Overflows >= s.hysteresis {
			s.rescale(s.backoff)
		}
	} else if s.state.CleanSteps++; s.state.CleanSteps >= s.interval {
		s.rescale(s.growth)
	}
}

// rescale keeps the scale a float32 number, since that is what the backward pass starts from.
func (s *Scaler) rescale(factor float64) {
	scale := float64(float32(s.state.Scale * factor))
	if math.IsInf(scale, 0) {
		scale = s.state.Scale
	}
	s.state = State{Scale: s.bounded(scale)}
}

// State returns what Restore needs to carry on from here.
func (s *Scaler) State() State { return s.state }

// Restore carries on from a saved state. It moves a scale that is out of bounds to the nearest one.
func (s *Scaler) Restore(state State) error {
	if !usable(state.Scale) || state.CleanSteps < 0 || state.Overflows < 0 {
		return fmt.Errorf("scaler: %+v is not the state of a scaler", state)
	}
	state.Scale = s.bounded(state.Scale)
	s.state = state
	return nil
}
