// Package optim has Adam and AdamW, as gorgonia solvers that update in one pass over memory.
//
// Moments are fp32. For a parameter of a half dtype the solver keeps an fp32 master copy, so that
// updates too small for the half format still add up.
package optim

import (
	"errors"
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"

	_ "github.com/ampgorgonia/amp/dtypes" // registers the half dtypes
	"github.com/ampgorgonia/amp/internal/adam"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// ErrNonFinite is what Step returns, wrapped, when it skips a step.
var ErrNonFinite = errors.New("a gradient is not finite")

// Adam is a G.Solver. It serves one goroutine at a time.
//
// Each gradient is clipped by the global norm, gets the L1 and L2 terms, is divided by the batch
// size and is clipped by value, in that order, before it enters the moments.
type Adam struct{ settings adam.Settings }

// Option changes a setting.
type Option func(*Adam)

// WithLearnRate sets the learning rate. The default is 0.001.
func WithLearnRate(rate float64) Option { return func(a *Adam) { a.settings.LearnRate = rate } }

// WithBetas sets how slowly the two moments decay. The defaults are 0.9 and 0.999.
func WithBetas(beta1, beta2 float64) Option {
	return func(a *Adam) { a.settings.Beta1, a.settings.Beta2 = beta1, beta2 }
}

// WithEpsilon sets what is added to the denominator. The default is 1e-8.
func WithEpsilon(epsilon float64) Option { return func(a *Adam) { a.settings.Epsilon = epsilon } }

// WithWeightDecay shrinks each weight by decay times the learning rate in every step.
func WithWeightDecay(decay float64) Option { return func(a *Adam) { a.settings.WeightDecay = decay } }

// WithL1Reg adds factor times the sign of each weight to its gradient.
func WithL1Reg(factor float64) Option { return func(a *Adam) { a.settings.L1 = factor } }

// WithL2Reg adds factor times each weight to its gradient.
func WithL2Reg(factor float64) Option { return func(a *Adam) { a.settings.L2 = factor } }

// WithBatchSize divides the gradients by size.
func WithBatchSize(size float64) Option { return func(a *Adam) { a.settings.Batch = size } }

// WithClip keeps each element of a gradient between -limit and limit.
func WithClip(limit float64) Option { return func(a *Adam) { a.settings.Clip = limit } }

// WithClipNorm scales the gradients down so that their joint Euclidean norm is at most limit.
func WithClipNorm(limit float64) Option { return func(a *Adam) { a.settings.MaxNorm = limit } }

// NewAdam returns a solver with no weight decay.
func NewAdam(opts ...Option) (*Adam, error) {
	a := &Adam{adam.Settings{
		AdamStep: kernel.AdamStep{LearnRate: 1e-3, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, Batch: 1, Clip: math.Inf(1)},
		MaxNorm:  math.Inf(1),
	}}
	if err := a.Set(opts...); err != nil {
		return nil, err
	}
	return a, nil
}

// NewAdamW returns a solver whose weight decay is 0.01 by default.
func NewAdamW(opts ...Option) (*Adam, error) {
	return NewAdam(append([]Option{WithWeightDecay(0.01)}, opts...)...)
}

// Set changes settings between steps, as a schedule does. On an error it changes none.
func (a *Adam) Set(opts ...Option) error {
	changed := *a
	for _, opt := range opts {
		if opt == nil {
			return errors.New("optim: an option is nil")
		}
		opt(&changed)
	}
	if err := changed.settings.Validate(); err != nil {
		return fmt.Errorf("optim: %w", err)
	}
	adam.Of(a).Settings = changed.settings // for the wrapper, which may take the step on a device
	*a = changed
	return nil
}

// Step updates the parameters and clears their gradients. If a gradient holds Inf or NaN, it only
// clears them, and returns ErrNonFinite.
func (a *Adam) Step(model []G.ValueGrad) error {
	backend, backendErr := cpu.Backend()
	weights, err := adam.Weights(model)
	if err := errors.Join(backendErr, err, a.settings.Validate()); err != nil {
		return fmt.Errorf("optim: %w", err)
	}
	if i := adam.FirstNonFinite(backend, weights); i >= 0 {
		adam.ClearGradients(backend, weights)
		return fmt.Errorf("optim: parameter %s: %w", adam.Name(model[i], i), ErrNonFinite)
	}
	adam.Of(a).Step(backend, weights, a.settings)
	return nil
}
