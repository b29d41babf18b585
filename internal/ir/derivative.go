package ir

import "slices"

// Derivative is the gradient of a Foreign value, as a graph of its own.
type Derivative struct {
	// Body's parameters are the value's arguments, the value itself, and its gradient. The Port of
	// each output is the number of the argument whose gradient it is. The others' are zero.
	Body *Graph
	// Problems says for each argument why its gradient could not be built, or is empty.
	Problems []string
}

// foreignGradient copies the body of v's derivative into b.
func foreignGradient(b *Builder, v, grad *Value) []*Value {
	body, origin := v.Derivative.Body, b.Origin
	parameters := append(slices.Clone(v.Args), v, grad)
	copies := make([]*Value, len(body.Values))
	for _, inner := range body.Values {
		if inner.Op == Parameter {
			copies[inner.ID] = parameters[inner.Port]
			continue
		}
		b.Origin = inner.Origin
		copies[inner.ID] = b.Like(inner, argsIn(copies, inner)...)
	}
	b.Origin = origin
	grads := make([]*Value, len(v.Args))
	for _, out := range body.Outputs {
		grads[out.Port] = copies[out.Value.ID]
	}
	return grads
}

// BackwardPasses returns, by ID, how many backward passes may be nested in each value: 0 if none
// comes by, and 2 if its gradient is differentiated in turn.
func (g *Graph) BackwardPasses() []int {
	passes, moves := make([]int, len(g.Values)), make([]bool, len(g.Values))
	for _, v := range slices.Backward(g.Values) {
		for _, arg := range v.Args {
			passes[arg.ID] = max(passes[arg.ID], passes[v.ID])
		}
		if v.Op == Gradient {
			cost, target := v.Args[0], v.Args[1]
			passes[cost.ID] = max(passes[cost.ID], passes[v.ID]+1)
			moves[target.ID] = true
		}
	}
	// No pass enters a value that follows from no target.
	for _, v := range g.Values {
		if slices.ContainsFunc(v.Args, func(arg *Value) bool { return moves[arg.ID] }) {
			moves[v.ID] = true
		} else {
			passes[v.ID] = 0
		}
	}
	return passes
}
