package importer

import (
	"fmt"
	"log/slog"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Norm is a batch normalisation. Its running statistics live in its op.
type Norm struct {
	// Name is that of its scale, or else of its bias, since its node's own changes from graph to
	// graph. Norms that share a name get "#2", "#3" and so on, and those without one start at "#1".
	Name string

	Node *G.Node
	op   *stock.Op
	// Weights is its scale and its bias, as far as each comes from one input.
	Weights G.Nodes
}

// Momentum is the weight that one batch gets in the running statistics.
func (n *Norm) Momentum() float64 { return n.op.Numbers[1] }

// Running returns the memory of the statistics.
func (n *Norm) Running() (s state.Statistics) {
	for part, field := range n.op.Running {
		view, _ := tensors.View(*field) // see usable
		s[part] = view.Buffer
	}
	if n.op.Weight != nil {
		switch weight, _ := tensors.View(*n.op.Weight); weight.Type {
		case mem.F32:
			average(s, mem.As[float32](weight.Buffer))
		case mem.F64:
			average(s, mem.As[float64](weight.Buffer))
		}
	}
	return s
}

// average turns weighted sums into the same statistics with a weight of 1, which stock can carry on from.
func average[T float32 | float64](s state.Statistics, weight []T) {
	if weight[0] == 1 {
		return
	}
	for _, part := range s {
		for i, sums := 0, mem.As[T](part); i < len(sums) && weight[0] != 0; i++ {
			sums[i] /= weight[0]
		}
	}
	weight[0] = 1
}

func (n *Norm) usable() bool {
	mean := n.Running()[state.Mean]
	return mean.Len > 0 && (mean.Type == mem.F32 || mean.Type == mem.F64)
}

// ForEvaluation leaves the op as it is.
func (n *Norm) ForEvaluation() state.Statistics { return n.Running().ForEvaluation() }

// CheckStatistics returns an error if m evaluates a norm whose weights came without them.
func (m *Module) CheckStatistics() error {
	for _, in := range m.Inputs {
		if in.Norm != nil && in.Part == state.Mean && in.Norm.Running().AreMissing() {
			return fmt.Errorf("the batch norm %q cannot be evaluated, since its weights were loaded from a file without its statistics; load those, or run some batches in training mode", in.Norm.Name)
		}
	}
	return nil
}

// Untrained names batch norms whose statistics were never set.
type Untrained []string

// Untrained returns those that m evaluates.
func (m *Module) Untrained() (names Untrained) {
	for _, in := range m.Inputs {
		if in.Norm != nil && in.Part == state.Mean && in.Norm.Running().Untrained() {
			names = append(names, in.Norm.Name)
		}
	}
	return names
}

// Warn logs them, and reports whether there are any.
func (names Untrained) Warn() bool {
	if len(names) > 0 {
		slog.Warn("evaluating batch norms whose statistics were never set, with mean 0 and variance 1; train, load or share them first", "norms", []string(names))
	}
	return len(names) > 0
}

// Norms returns the batch norms of the whole graph whose statistics can be used, in its order.
func (r *Reader) Norms() []*Norm {
	return slices.DeleteFunc(slices.Clone(r.norms), func(n *Norm) bool { return !n.usable() })
}

// BelongsTo reports whether the norm goes with some weights. It does unless its scale and its bias
// are parameters that are not among them, as in the other half of a GAN.
func (n *Norm) BelongsTo(weights G.Nodes) bool {
	trained := slices.ContainsFunc(n.Weights, func(w *G.Node) bool { return w.Deriv() != nil })
	return !trained || slices.ContainsFunc(n.Weights, weights.Contains)
}

func (r *Reader) normOf(n *G.Node) *Norm {
	if i := slices.IndexFunc(r.norms, func(norm *Norm) bool { return norm.Node == n }); i >= 0 {
		return r.norms[i]
	}
	return &Norm{Name: n.Name(), Node: n, op: r.Op(n)} // in a scratch graph
}

func (r *Reader) findNorms() {
	var firstReaders map[*G.Node]*G.Node
	taken := map[string]int{}
	for _, n := range r.all {
		if r.Op(n).Kind != stock.BatchNorm {
			continue
		}
		if firstReaders == nil {
			firstReaders = r.firstReaders()
		}
		norm := &Norm{Node: n, op: r.Op(n), Weights: r.affineWeights(n, firstReaders)}
		if len(norm.Weights) > 0 {
			norm.Name = norm.Weights[0].Name()
		}
		taken[norm.Name]++
		if count := taken[norm.Name]; count > 1 || norm.Name == "" {
			norm.Name += fmt.Sprint("#", count)
		}
		r.norms = append(r.norms, norm)
	}
}

// Operands returns the children of n whose elements it reads.
func (r *Reader) Operands(n *G.Node) G.Nodes {
	switch r.Op(n).Kind {
	case stock.Size:
		return nil
	case stock.Repeat:
		return r.Children(n)[:1]
	}
	return r.Children(n)
}

func (r *Reader) firstReaders() map[*G.Node]*G.Node {
	first := map[*G.Node]*G.Node{}
	for _, n := range slices.Backward(r.all) {
		for _, operand := range r.Operands(n) {
			first[operand] = n
		}
	}
	return first
}

// affineWeights follows the product and the sum that G.BatchNorm puts after its op.
func (r *Reader) affineWeights(n *G.Node, firstReaders map[*G.Node]*G.Node) (weights G.Nodes) {
	for pairs := 0; pairs < 2 && firstReaders[n] != nil; n = firstReaders[n] {
		for _, other := range r.Operands(firstReaders[n]) {
			if other == n {
				continue
			}
			pairs++
			if input := r.SoleInput(other); input != nil {
				weights = append(weights, input)
			}
		}
	}
	return weights
}

// SoleInput returns the input from which n follows with the help of constants alone, or nil.
func (r *Reader) SoleInput(n *G.Node) *G.Node {
	for r.Op(n).Kind != stock.Input {
		operands := slices.DeleteFunc(slices.Clone(r.Operands(n)), func(x *G.Node) bool { return r.Op(x).Kind == stock.Constant })
		if len(operands) != 1 {
			return nil
		}
		n = operands[0]
	}
	return n
}
