package ampgorgonia

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/scaler"
)

// Option configures a Machine.
type Option func(*config) error

type config struct {
	format mem.Type
	// fixed says that the format was asked for. tolerance is nil unless it was.
	fixed     bool
	tolerance *check.Tolerance
	vmOptions []G.VMOpt
	policy    casting.Policy
	scaler    *scaler.Scaler
	maxSkips  int
	habits    binding.Habits
	// seed is nil for the default.
	seed *uint64
	// published is nil for the default set.
	published G.Nodes
	healing   *slog.Logger
	profile   bool
	// accelerator is nil for the CPU.
	accelerator Device
	resident    bool
	// threads is 0 for no limit.
	threads   int
	budget    int
	hasBudget bool
	// group is nil unless there are other ranks.
	group *cluster.Group
	stage int

	// vm is what vmOptions ask for.
	vm stock.Options
}

func defaults(habits binding.Habits) config {
	return config{habits: habits, format: mem.BF16, maxSkips: 32}
}

func (c *config) apply(opts []Option) error {
	for _, opt := range opts {
		if opt == nil {
			return errors.New("an option is nil")
		}
		if err := opt(c); err != nil {
			return err
		}
	}
	return nil
}

// WithPrecision asks for the fixed policy: every product, however small, rounds to dtypes.BFloat16 or
// dtypes.Float16, all else is in fp32, and nothing is compared with the declared dtype unless [WithTolerance] asks.
// With tensor.Float32 or tensor.Float64 the whole graph runs in that. dtypes.Float8E4M3 is bf16, but large products
// read scaled 8-bit copies: E4M3 of activations and weights, and E5M2 of gradients.
func WithPrecision(dt tensor.Dtype) Option {
	return func(c *config) error {
		c.format, c.fixed = tensors.TypeOf(dt), true
		if !c.format.IsFloat() && c.format != mem.E4M3 {
			return fmt.Errorf("the precision %v is not dtypes.BFloat16, dtypes.Float16, dtypes.Float8E4M3, tensor.Float32 or tensor.Float64", dt.Type)
		}
		return nil
	}
}

// WithTolerance sets how far the published values, the cost and the gradients may be from those of the
// declared dtype, before nodes are moved to a wider type. A value is judged by how it varies, and a gradient by
// its norm. The default is 0.1 for values and 0.5 for gradients. It turns the check on under [WithPrecision] too.
func WithTolerance(share float64) Option {
	return func(c *config) error {
		if !(share >= 0 && share <= math.MaxFloat32) {
			return fmt.Errorf("the tolerance is %v, but must be finite and at least 0; WithPrecision alone turns the check off", share)
		}
		tolerance := check.Of(share)
		c.tolerance = &tolerance
		return nil
	}
}

// WithVMOptions takes the options that G.NewTapeMachine was given. Wrap refuses those that need a
// tape (G.WithLogger, G.WithWatchlist, G.WithPointerWatch), another engine or a lisp machine.
func WithVMOptions(opts ...G.VMOpt) Option {
	return func(c *config) error {
		c.vmOptions = append(c.vmOptions, opts...)
		return nil
	}
}

// WithPolicy overrides the precision of kinds of op, or of single nodes.
func WithPolicy(policy casting.Policy) Option {
	return func(c *config) error {
		c.policy = policy
		return nil
	}
}

// WithScaler sets the loss scaler, in any precision. By default fp16 has a dynamic one, which stays
// with the model from one machine to the next, and the others have none. A machine in evaluation
// mode that has no solver takes a copy, so that it leaves the scale of those that train.
func WithScaler(s *scaler.Scaler) Option {
	return func(c *config) error {
		if s == nil || s.Scale() == 0 {
			return errors.New("the scaler is nil or was not made by package scaler; scaler.None() turns scaling off")
		}
		c.scaler = s
		return nil
	}
}

// WithMaxSkips sets how many skipped steps in a row are an error. The default is 32.
func WithMaxSkips(n int) Option {
	return func(c *config) error {
		if n < 1 {
			return fmt.Errorf("the limit of skipped steps is %d, but must be at least 1", n)
		}
		c.maxSkips = n
		return nil
	}
}

// WithSeed seeds dropout and the random nodes. The default is 0 under Wrap, and a new seed
// for each model under NewTapeMachine.
func WithSeed(seed uint64) Option {
	return func(c *config) error {
		c.seed = &seed
		return nil
	}
}

// WithPublished names the nodes whose Value is set after a run, in place of the default: the
// graph's roots, the nodes from the last matrix product or convolution onward, and what [NewTapeMachine]
// adds. The targets of G.Read are always published.
func WithPublished(nodes ...*G.Node) Option {
	return func(c *config) error {
		c.published = append(append(G.Nodes{}, c.published...), nodes...)
		return nil
	}
}

// WithHealing makes the fixed policy move nodes to fp32 when half precision makes a result non-finite and no
// loss scale can help. That run is repeated, or its step skipped, and training goes on. Under any policy, moves are
// logged as warnings to logger, or to slog.Default() if that is nil.
func WithHealing(logger *slog.Logger) Option {
	return func(c *config) error {
		c.healing = cmp.Or(logger, slog.Default())
		return nil
	}
}

// WithProfile times each kernel, for Machine.Profile.
func WithProfile() Option {
	return func(c *config) error {
		c.profile = true
		return nil
	}
}

// WithThreads limits the threads on which the machine computes, the caller's included. The default
// is GOMAXPROCS, or the number of cores if that is less. Results have the same bits for any number.
func WithThreads(n int) Option {
	return func(c *config) error {
		if n < 1 {
			return fmt.Errorf("the limit of threads is %d, but must be at least 1", n)
		}
		c.threads = n
		return nil
	}
}

// WithMemoryBudget bounds the Activations of [Memory]. To meet it, the backward pass computes parts
// of the forward pass again, each at most once. All results keep their bits. A budget that cannot be
// met is an error that gives the least one that can.
func WithMemoryBudget(bytes int) Option {
	return func(c *config) error {
		c.budget, c.hasBudget = bytes, true
		return nil
	}
}
