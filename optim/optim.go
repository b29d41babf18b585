// Package optim has Adam and AdamW, as gorgonia solvers that update in one pass over memory.
//
// By default moments are fp32, and a parameter of a half dtype has an fp32 master copy, so that
// updates too small for the half format still add up. [WithMoments] and [WithMasterCopies] save that memory.
package optim

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/update"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// ErrNonFinite is what Step returns, wrapped, when it skips a step.
var ErrNonFinite = errors.New("a gradient is not finite")

// Adam is a G.Solver. It serves one goroutine at a time.
//
// Each gradient is clipped by the global norm, gets the L1 and L2 terms, is divided by the batch
// size and is clipped by value, in that order, before it enters the moments.
type Adam struct {
	settings update.Settings
	maxNorm  float64
	// groups is the latest group, which leads to the earlier ones. No group ever changes, so a copy
	// of an Adam can share them.
	groups *group
	// common names the latest option that no group can have.
	common string
	// err is what an option has found wrong.
	err error
}

func init() {
	binding.OwnSolver = func(solver G.Solver) (binding.SolverSettings, bool) {
		a, ok := solver.(*Adam)
		if !ok {
			return binding.SolverSettings{}, false
		}
		return binding.SolverSettings{Settings: a.settings, MaxNorm: a.maxNorm, For: a.settingsFor}, true
	}
}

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
func WithClipNorm(limit float64) Option {
	return func(a *Adam) { a.maxNorm, a.common = limit, "WithClipNorm" }
}

// WithMoments sets the dtype of the moments: tensor.Float32, which is the default, or dtypes.BFloat16.
// bf16 moments get stochastic rounding, so that they are right on average. Its random numbers follow
// from the machine's seed and the count of steps.
func WithMoments(dt tensor.Dtype) Option {
	return func(a *Adam) {
		a.settings.MomentType, a.common = tensors.TypeOf(dt), "WithMoments"
		if dt != tensor.Float32 && a.settings.MomentType != mem.BF16 {
			a.err = fmt.Errorf("moments can be float32 or bf16, which has the range for a gradient's square, but not %v", dt.Type)
		}
	}
}

// WithMasterCopies says whether bf16 parameters have fp32 master copies, as they do by default. Without
// them, the parameters get stochastic rounding, like bf16 moments. An fp16 parameter always has one.
func WithMasterCopies(keep bool) Option {
	return func(a *Adam) { a.settings.NoMaster, a.common = !keep, "WithMasterCopies" }
}

// NewAdam returns a solver with no weight decay.
func NewAdam(opts ...Option) (*Adam, error) {
	a := &Adam{
		settings: update.Settings{Rule: update.Adam, LearnRate: 1e-3, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, Batch: 1, Clip: math.Inf(1)},
		maxNorm:  math.Inf(1),
	}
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
	changed.apply(opts)
	if err := changed.validate(); err != nil {
		return fmt.Errorf("optim: %w", err)
	}
	*a = changed
	return nil
}

func (a *Adam) apply(opts []Option) {
	for _, opt := range opts {
		if opt == nil {
			a.err = errors.New("an option is nil")
			return
		}
		opt(a)
	}
}

func (a *Adam) validate() error {
	if !(a.maxNorm > 0) {
		return fmt.Errorf("the limit of the norm is %v, but must be above 0", a.maxNorm)
	}
	err := cmp.Or(a.err, a.settings.Validate())
	for g := a.groups; g != nil && err == nil; g = g.earlier {
		err = overlay(a.settings, g.settings).Validate()
	}
	return err
}

// GradientNorm is the joint Euclidean norm of the gradients in the latest step, before any
// clipping. It is Inf or NaN after a step that was skipped.
func (a *Adam) GradientNorm() float64 { return binding.GradientNorm(a) }

// Step updates the parameters and clears their gradients. If a gradient holds Inf or NaN, it only
// clears them, and returns ErrNonFinite.
func (a *Adam) Step(model []G.ValueGrad) error {
	if err := a.step(model); err != nil {
		return fmt.Errorf("optim: %w", err)
	}
	return nil
}

func (a *Adam) step(model []G.ValueGrad) error {
	host, err := cpu.Backend()
	if err := cmp.Or(err, a.validate()); err != nil {
		return err
	}
	faulty, err := binding.StepAlone(host, a, model)
	if err != nil || faulty < 0 {
		return err
	}
	return fmt.Errorf("parameter %s: %w", binding.ParamName(model[faulty], faulty), ErrNonFinite)
}
