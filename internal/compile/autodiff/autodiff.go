// Package autodiff derives gradients from the forward values of a graph.
package autodiff

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Scaling names the ports of two fp32 scalars. Each backward pass starts from Seed, and its results
// are divided by Divisor.
type Scaling struct{ Seed, Divisor int }

// Differentiate replaces each Gradient with values that compute it. scaling may be nil.
func Differentiate(g *ir.Graph, scaling *Scaling) (*ir.Graph, error) {
	targets := map[*ir.Value][]*ir.Value{}
	for _, v := range g.Values {
		if v.Op == ir.Gradient {
			targets[v.Args[0]] = append(targets[v.Args[0]], v.Args[1])
		}
	}
	if len(targets) == 0 {
		return g, nil
	}
	inner := innerCosts(g)
	var err error
	replaced := make([]*ir.Value, len(g.Values))
	sweeps := map[*ir.Value]*sweep{}
	g = ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		if v.Op != ir.Gradient {
			replaced[v.ID] = b.Like(v, args...)
			return replaced[v.ID]
		}
		b.Backward = true
		cost := v.Args[0]
		if sweeps[cost] == nil && err == nil {
			s := &sweep{b: b, scaling: scaling, results: map[*ir.Value]*ir.Value{}}
			if inner[cost] {
				s.scaling = nil
			}
			for _, target := range targets[cost] {
				// A target that comes after the cost has no bearing on it.
				if x := replaced[target.ID]; x != nil {
					s.results[x] = nil
				}
			}
			sweeps[cost], err = s, s.run(args[0])
		}

		if s := sweeps[cost]; s != nil && s.results[args[1]] != nil {
			return s.results[args[1]]
		}
		return b.Constant(0, v.Shape...)
	})
	return g, err
}

// innerCosts returns those whose gradients are a part of another cost. These are numbers of the
// model's own, like any forward value, so the loss scale is not for them.
func innerCosts(g *ir.Graph) map[*ir.Value]bool {
	inner, inCost := map[*ir.Value]bool{}, make([]bool, len(g.Values))
	for _, v := range slices.Backward(g.Values) {
		for _, arg := range v.Args {
			inCost[arg.ID] = inCost[arg.ID] || inCost[v.ID] || v.Op == ir.Gradient
		}
		if v.Op == ir.Gradient && inCost[v.ID] {
			inner[v.Args[0]] = true
		}
	}
	return inner
}

// sweep is one backward pass.
type sweep struct {
	b       *ir.Builder
	scaling *Scaling
	results map[*ir.Value]*ir.Value // by target

	active  []bool        // depends on a target
	waiting []int         // readers that have not sent their share yet
	shares  [][]*ir.Value // of the gradient
}

func (s *sweep) run(cost *ir.Value) error {
	values := s.b.Values()[:cost.ID+1]
	s.active, s.waiting, s.shares = make([]bool, len(values)), make([]int, len(values)), make([][]*ir.Value, len(values))
	for _, v := range values {
		_, target := s.results[v]
		s.active[v.ID] = target || v.Type.IsFloat() && slices.Contains(s.wanted(v), true)
	}
	s.waiting[cost.ID] = 1
	var order []*ir.Value
	for _, v := range slices.Backward(values) {
		if s.active[v.ID] && s.waiting[v.ID] > 0 {
			order = append(order, v)
			for i, wanted := range s.wanted(v) {
				if wanted {
					s.waiting[v.Args[i].ID]++
				}
			}
		}
	}
	seed := s.b.Constant(1, cost.Shape...)
	if s.scaling != nil {
		seed = s.b.Broadcast(s.b.Input(s.scaling.Seed, mem.F32), cost.Shape...)
	}
	s.shares[cost.ID] = []*ir.Value{seed}
	for _, v := range order {
		if err := s.visit(v); err != nil {
			return err
		}
	}
	return nil
}

// wanted says which arguments of v need a gradient.
func (s *sweep) wanted(v *ir.Value) []bool {
	wanted := make([]bool, len(v.Args))
	for i, arg := range v.Args {
		wanted[i] = s.active[arg.ID] && v.PassesGradient(i)
	}
	return wanted
}

// visit sums the gradient of v and sends it on, unless that is done.
func (s *sweep) visit(v *ir.Value) error {
	if s.waiting[v.ID] < 0 {
		return nil
	}
	s.waiting[v.ID] = -1
	s.b.Origin = v.Origin
	wanted, grads := s.wanted(v), make([]*ir.Value, len(v.Args))
	if len(s.shares[v.ID]) > 0 {
		grad := s.sum(v)
		if _, target := s.results[v]; target {
			s.results[v] = s.unscale(grad)
		}
		if slices.Contains(wanted, true) {
			var err error
			if grads, err = s.b.Gradients(v, grad, wanted); err != nil {
				return fmt.Errorf("differentiating node %s: %w", v.Origin.Name, err)
			}
		}
	}
	for i, arg := range v.Args {
		if !wanted[i] {
			continue
		}
		if grads[i] != nil {
			s.shares[arg.ID] = append(s.shares[arg.ID], grads[i])
		}
		// Finishing a weight's gradient at once frees the activations that it is made of.
		if s.waiting[arg.ID]--; s.waiting[arg.ID] == 0 && arg.Base().Op == ir.Input {
			if err := s.visit(arg); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sweep) unscale(grad *ir.Value) *ir.Value {
	if s.scaling == nil {
		return grad
	}
	return s.b.Onto(pointwise.Div, grad, s.b.Input(s.scaling.Divisor, mem.F32))
}

// sum adds up the shares of v's gradient. It is stored in half precision where v is.
func (s *sweep) sum(v *ir.Value) *ir.Value {
	var terms, parts []*ir.Value
	var boxes []ir.Box
	for _, share := range s.withScattersJoined(s.shares[v.ID]) {
		if share.Op == ir.Place && share.Type == mem.F32 {
			parts, boxes = append(parts, share.Args...), append(boxes, share.Boxes()...)
		} else {
			terms = append(terms, share)
		}
	}
	if parts != nil {
		terms = append(terms, s.b.Place(parts, boxes, v.Shape...))
	}
	// Products come first, so that they can be summed in one accumulator.
	slices.SortStableFunc(terms, func(x, y *ir.Value) int { return rank(x) - rank(y) })
	sum := terms[0]
	for _, term := range terms[1:] {
		sum = s.b.Map(pointwise.Add, sum, term)
	}
	if sum.Op == ir.Transpose && v.Op == ir.Map {
		// The gradient takes the order in which the forward values lie, since it will meet them all.
		sum = s.b.Copy(sum, mem.F32)
	}
	if v.Type.IsHalf() && v == v.Base() && v.Op != ir.Input && !v.IsCast() && sum.Base().Count() == v.Count() {
		return s.b.Cast(sum, v.Type)
	}
	return sum
}

// withScattersJoined makes one of the gradients of all lookups in a table, each of which is as large as that.
func (s *sweep) withScattersJoined(shares []*ir.Value) (joined []*ir.Value) {
	var first *ir.Value
	var args []*ir.Value
	for _, share := range shares {
		x := share
		if x.Op == ir.Reshape {
			x = x.Args[0]
		}
		if x.Op != ir.Scatter || first != nil && !slices.Equal(x.Shape, first.Shape) {
			joined = append(joined, share)
			continue
		}
		first, args = cmp.Or(first, x), append(args, x.Args...)
	}
	if first == nil || len(args) == len(first.Args) {
		return shares
	}
	return append(joined, s.b.Reshape(s.b.Like(first, args...), shares[0].Shape...))
}

func rank(term *ir.Value) int {
	if term.Op == ir.MatMul {
		return 0
	}
	return 1
}
