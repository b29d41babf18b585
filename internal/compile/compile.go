// Package compile turns a graph into an executable, by the passes in its subfolders.
package compile

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/compile/autodiff"
	"github.com/ampgorgonia/amp/internal/compile/fp8"
	"github.com/ampgorgonia/amp/internal/compile/fuse"
	"github.com/ampgorgonia/amp/internal/compile/lower"
	"github.com/ampgorgonia/amp/internal/compile/shard"
	"github.com/ampgorgonia/amp/internal/compile/tile"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Config is the choices of one compilation.
type Config struct {
	// Device is asked only what it can run, and how much memory that takes.
	Device kernel.Device
	// Format is the half-precision format, or E4M3, or else none is used.
	Format mem.Type
	// Scaling, unless nil, scales the backward pass.
	Scaling *autodiff.Scaling
	// Probe checks every value for Inf and NaN, not only the checked outputs.
	Probe bool
	Watch Watch
	// Budget, unless 0, is the size that the arena and the device's workspace should be within. The caller must check that it is.
	Budget  int
	Sharded shard.Ports
	// Verify checks the graph after each pass, the addresses in the end among it.
	Verify bool
}

type pass struct {
	name string
	// optional marks a pass that only saves time or memory.
	optional bool
	run      func(*ir.Graph, Config) (*ir.Graph, error)
}

func always(run func(*ir.Graph) *ir.Graph) func(*ir.Graph, Config) (*ir.Graph, error) {
	return func(g *ir.Graph, _ Config) (*ir.Graph, error) { return run(g), nil }
}

// These two fix what is computed, and in which types.
var (
	casting = pass{"autocast", false, func(g *ir.Graph, c Config) (*ir.Graph, error) { return autocast.Apply(g, c.Format.Half()), nil }}
	// After autocast, since a gradient takes the type of its value.
	differentiating = pass{"differentiate", false, func(g *ir.Graph, c Config) (*ir.Graph, error) { return autodiff.Differentiate(g, c.Scaling) }}
)

// settling is the passes whose result a converted model stores.
var settling = []pass{casting, differentiating}

// passes is all of them. The others choose how things are computed, but for the one that makes FP8.
var passes = []pass{
	casting,
	// Before differentiate, which would take these apart.
	{"find convolutions", true, always(lower.FindConvolutions)},
	differentiating,
	// Composites hide their insides from every later pass.
	{"unwrap", false, always(lower.Unwrap)},
	// This and the next come before sum products, so that each product has one term.
	{"narrow to fp8", false, narrowToFP8},
	{"tile", true, tileSoftmaxes},
	{"widen convolutions", true, always(lower.WidenConvolutions)},
	{"sum products", true, always(lower.SumProducts)},
	{"map tiny products", true, always(lower.MapTinyProducts)},
	{"sum shifts", true, always(lower.SumShifts)},
	{"merge places", true, always(lower.MergePlaces)},
	{"recompute", true, always(lower.Recompute)},
	{"split scatters", true, splitScatters},
	// After sum products, which cannot see through the reshapes that this adds.
	{"reshape", false, always(lower.Reshape)},
	// The last pass that may make views.
	{"address", false, func(g *ir.Graph, c Config) (*ir.Graph, error) { return lower.Address(g, c.Device), nil }},
	// Before products, which would pack each reader's view.
	{"share rounded inputs", true, shareRounded},
	// Needs the layouts.
	{"products", false, func(g *ir.Graph, c Config) (*ir.Graph, error) { return lower.Products(g, c.Device), nil }},
	// So late that no other pass has to know the types that it gives.
	{"widen", false, always(lower.Widen)},
	// Last, so that all others choose as they do for whole weights.
	{"shard", false, func(g *ir.Graph, c Config) (*ir.Graph, error) { return shard.Apply(g, c.Sharded), nil }},
}

func narrowToFP8(g *ir.Graph, c Config) (*ir.Graph, error) {
	if !c.Format.IsFP8() {
		return g, nil
	}
	return fp8.Apply(g), nil
}

func tileSoftmaxes(g *ir.Graph, c Config) (*ir.Graph, error) {
	if _, ok := c.Device.(kernel.Tiler); !ok || c.Probe { // a probe wants to see every value
		return g, nil
	}
	if debugging("tiles") {
		return tile.Apply(g, tile.HasRows), nil
	}
	return tile.Apply(g, tile.IsLarge), nil
}

func shareRounded(g *ir.Graph, c Config) (*ir.Graph, error) {
	if _, ok := c.Device.(kernel.Stager); !ok {
		return g, nil
	}
	return lower.ShareRounded(g), nil
}

func splitScatters(g *ir.Graph, c Config) (*ir.Graph, error) {
	if c.Probe { // which follows a faulty output back to its one source
		return g, nil
	}
	return lower.SplitScatters(g), nil
}

// debugging reports whether the environment variable AMP_DEBUG holds a word: "verify" checks the
// graph after each pass, "print" writes it to standard error, "nofusion" turns off fusion and
// the optional passes, and "tiles" tiles a softmax however small it is.
func debugging(word string) bool { return strings.Contains(os.Getenv("AMP_DEBUG"), word) }

func show(stage string, what fmt.Stringer) {
	if debugging("print") {
		fmt.Fprintf(os.Stderr, "== %s\n%v", stage, what)
	}
}

// Compile leaves g as it is.
func Compile(g *ir.Graph, c Config) (_ *Executable, err error) {
	defer bug.Recover(&err)
	if g, err = runPasses(g, c, passes); err != nil {
		return nil, err
	}
	executable := link(g, fuse.Plan(g, !debugging("nofusion")), c)
	show("fuse and plan", executable)
	return executable, nil
}

// Settle returns a graph in which every value has its type, and which has no backward pass of its own.
// It keeps its layers, can be listed, and is compiled without a format.
func Settle(g *ir.Graph, format mem.Type) (_ *ir.Graph, err error) {
	defer bug.Recover(&err)
	if g, err = runPasses(g, Config{Format: format}, settling); err != nil {
		return nil, err
	}
	return ir.Rewrite(g.Expanded((*ir.Value).IsLayer), func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		b.Backward = false
		return b.Like(v, args...)
	}), nil
}

// WeightOrders returns, by port, the order in which a device would read an input fastest, if that is
// not row-major. The graph must be settled.
func WeightOrders(g *ir.Graph, device kernel.Device) (_ map[int]mem.Order, err error) {
	defer bug.Recover(&err)
	addressed := slices.IndexFunc(passes, func(p pass) bool { return p.name == "address" })
	if g, err = runPasses(g, Config{Device: device}, passes[:addressed+1]); err != nil {
		return nil, err
	}
	return lower.WeightOrders(g, device), nil
}

func runPasses(g *ir.Graph, c Config, passes []pass) (_ *ir.Graph, err error) {
	show("source", g)
	// Shapes come from the user, so the first check always runs.
	if err := g.Verify(); err != nil {
		return nil, err
	}
	for _, p := range passes {
		if p.optional && debugging("nofusion") {
			continue
		}
		before := g
		if g, err = p.run(g, c); err != nil {
			return nil, err
		}
		show(p.name, g)
		if g != before && (c.Verify || debugging("verify")) {
			if err := g.Verify(); err != nil {
				return nil, fmt.Errorf("internal error after the pass %q: %w", p.name, err)
			}
		}
	}
	return g, nil
}
