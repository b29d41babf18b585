package casting

import (
	"errors"
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Option configures a rewrite or a conversion.
type Option func(*config) error

type config struct {
	format mem.Type
	// weights is FP8, or else the weights of products are in format.
	weights mem.Type
	policy  Policy
	// samples, unless nil, must come out within tolerance.
	samples   [][]G.Value
	tolerance float64
	varying   []inputAxis
	maxLength int
	states    []carried
}

func newConfig(opts []Option) (config, error) {
	c := config{format: mem.BF16, maxLength: defaultMaxLength}
	for _, opt := range opts {
		if opt == nil {
			return c, errors.New("an option is nil")
		}
		if err := opt(&c); err != nil {
			return c, err
		}
	}
	return c, nil
}

// WithPrecision sets the format of the half-precision values: dtypes.BFloat16, which is the
// default, dtypes.Float16, or tensor.Float32 for none.
func WithPrecision(dt tensor.Dtype) Option {
	return func(c *config) (err error) {
		c.format, err = tensors.Precision(dt)
		return err
	}
}

// WithWeights makes ConvertModel store the weights of products in dtypes.Float8E4M3 or
// dtypes.Float8E5M2, with an fp32 scale for each output channel. The products widen them, and compute
// in the model's precision as before.
func WithWeights(dt tensor.Dtype) Option {
	return func(c *config) error {
		if c.weights = tensors.TypeOf(dt); !c.weights.IsFP8() {
			return fmt.Errorf("WithWeights takes dtypes.Float8E4M3 or dtypes.Float8E5M2, not %v; WithPrecision sets any other", dt.Type)
		}
		return nil
	}
}

// WithPolicy overrides the precision of kinds of op, or of single nodes.
func WithPolicy(policy Policy) Option {
	return func(c *config) error {
		c.policy = policy
		return nil
	}
}

// WithSamples makes ConvertModel keep in fp32 the nodes that need it, and out of FP8 the weights that
// need that. Each sample has a value for each input. On every sample, each output must stay within
// tolerance of the declared dtype's, as a share of that output's largest magnitude.
func WithSamples(tolerance float64, samples ...[]G.Value) Option {
	return func(c *config) error {
		if c.samples, c.tolerance = samples, tolerance; len(samples) == 0 || !(tolerance >= 0) {
			return fmt.Errorf("WithSamples needs a sample and a tolerance of at least 0, but has %d and %v", len(samples), tolerance)
		}
		return nil
	}
}

// WithVarying lets an axis of an input have any length in the runs of a converted model, such as the tokens of a
// sequence or the height of an image. It must have at least 2 in the graph. ConvertModel follows it through
// every op, and returns an error that names a node which cannot vary.
func WithVarying(input *G.Node, axis int) Option {
	return func(c *config) error {
		if input == nil {
			return errors.New("WithVarying needs an input")
		}
		c.varying = append(c.varying, inputAxis{input, axis})
		return nil
	}
}

const defaultMaxLength = 1 << 16

// WithMaxLength sets the most positions that a varying axis or a cache may have. The default is 65,536.
// A table of positions in the graph may allow fewer.
func WithMaxLength(positions int) Option {
	return func(c *config) error {
		if c.maxLength = positions; positions < 2 || positions > math.MaxInt32 {
			return fmt.Errorf("WithMaxLength takes 2 to 2³¹-1 positions, not %d", positions)
		}
		return nil
	}
}

// WithState makes an input a part of a converted model's [State]: each run gives it the value that next had in the
// run before. If next is a Concat of the input and new positions, the state is a cache. That starts empty and grows in
// place. Any other starts as zeros. Do not list the input among the model's.
func WithState(input, next *G.Node) Option {
	return func(c *config) error {
		if input == nil || next == nil {
			return errors.New("WithState needs an input and its next value")
		}
		c.states = append(c.states, carried{input, next})
		return nil
	}
}

// named marks an error as this package's.
func named(err *error) {
	if *err != nil {
		*err = fmt.Errorf("casting: %w", *err)
	}
}
