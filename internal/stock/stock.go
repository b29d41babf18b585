// Package stock describes gorgonia's private structures in terms that hold for all its releases.
// Package compat fills the descriptions in.
package stock

import (
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/update"
)

// Access reads and writes what gorgonia keeps private.
type Access interface {
	// Children returns the arguments of n, in order.
	Children(n *G.Node) G.Nodes
	// IsNamed reports whether n was given a name. Name makes one up for any other.
	IsNamed(n *G.Node) bool
	// MadeByGrad reports whether G.Grad made n as some node's share of a gradient.
	MadeByGrad(n *G.Node) bool
	// NamedRoots returns the roots from which a subgraph was cut.
	NamedRoots(g *G.ExprGraph) G.Nodes
	// Bind sets the value of n, which may be nil, and drops a gradient that is bound beside it.
	Bind(n *G.Node, value G.Value)
	// Unbind takes the value off n, with any gradient beside it. Bind puts back both, if it is given the result.
	Unbind(n *G.Node) G.Value
	// BoundGrad returns the gradient that is bound beside the value of n, or nil.
	BoundGrad(n *G.Node) G.Value
	// BindGrad binds a gradient beside the value of n.
	BindGrad(n *G.Node, grad G.Value)
	// KeepWith makes a value live for as long as g does, and changes nothing that g shows. Unlike an entry
	// in a table, it is then freed by the same collection as g, so that dropped graphs do not pile up.
	KeepWith(g *G.ExprGraph, value any)
	// MendAllocator joins the free blocks of a CUDA engine, in place of the engine's own code. That leaves
	// stale links, and then crashes, or hands out memory that is in use.
	MendAllocator(engine any) error

	// Describe says what an op computes.
	Describe(op G.Op) (Op, error)
	// Solver reads the settings of one of gorgonia's solvers. Any other has the rule Foreign.
	Solver(solver G.Solver) (update.Settings, error)
	// Past reads what such a solver has gathered in steps of its own.
	Past(solver G.Solver) (Past, error)
	// SetPast gives it other moments, and another count.
	SetPast(solver G.Solver, past Past) error
	// Options says what options for a tape machine ask for.
	Options(opts []G.VMOpt) (Options, error)
}

// Kind is a sort of op.
type Kind uint8

// The kinds, with the fields of Op that each uses.
const (
	Foreign  Kind = iota
	Stateful      // a backward op that reads what its forward op left behind
	Input
	Constant
	Uniform  // Numbers: low and high
	Gaussian // Numbers: mean and deviation
	Binomial // Numbers: trials and probability
	Read     // Into
	Set
	Derivative // of the first argument's sum, with respect to the second

	Pointwise // Fn
	MatMul    // TransA, TransB; also batched
	MatVec    // TransA
	Dot
	Outer
	Tensordot // Axes, OtherAxes
	Reduce    // Fn, Axes
	Softmax   // Axes[0], Log
	Size      // Axes[0]
	Repeat    // Axes[0]
	Reshape   // Writable
	Transpose // Axes
	Slice     // Axes[0], Slice
	Concat    // Axes[0]
	ByIndices // Axes[0]
	At        // Axes: the coordinates
	Convert

	Im2Col      // Sliding
	MaxPool     // Sliding
	AveragePool // Sliding
	GlobalAveragePool
	Upsample  // Axes[0]: the factor
	Dropout   // Numbers[0]: probability; Training
	BatchNorm // Numbers: epsilon and momentum; Training, Running
	GroupNorm // Numbers[0]: epsilon; Axes[0]: the number of groups
)

// Op is what a node computes. The pointers lead into the op itself.
type Op struct {
	Kind                Kind
	Fn                  pointwise.Fn
	Axes, OtherAxes     []int
	TransA, TransB, Log bool
	// Writable says that a backward op may write a gradient into the node.
	Writable bool
	Numbers  [2]float64
	Sliding  ir.Sliding
	// Uneven says that the two ends of an axis have different padding.
	Uneven   bool
	Slice    *tensor.Slice
	Into     *G.Value
	Training *bool
	// Running is the mean and the variance.
	Running [2]**tensor.Dense
	// Weight, unless nil, is one number by which Running must be divided.
	Weight **tensor.Dense
}

// Past is the number of a solver's steps, if it counts them, and its moments for each position in the model.
type Past struct {
	// Kept is false for a solver that keeps no moments that we can use.
	Kept    bool
	Count   int
	Moments [][2]G.Value
}

// Options is what a list of options for a tape machine asks for.
type Options struct {
	Eval, Trace, WatchNaN, WatchInf, BindsDuals bool
	// Duals is the nodes that were named to G.BindDualValues.
	Duals G.Nodes
	// Graph is that of a precompiled program, or nil.
	Graph *G.ExprGraph
	// Logging names an option that logs or watches the tape, or is empty.
	Logging string
	// Probes holds, for each option, a stock machine to which it was applied.
	Probes []G.VM
}
