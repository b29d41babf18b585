package binding

import (
	"slices"
	"sync/atomic"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/state"
)

// A tape machine learns its solver only in the first step. Until then, a new graph has only its tensors by
// which to find what earlier graphs of its model have left.

// tensorState is what hangs on the tensor of a parameter, or on the shards that stand for it.
type tensorState struct {
	latest   atomic.Pointer[heritage]
	restored atomic.Pointer[state.Restored]
}

// heritage is what an earlier graph has left.
type heritage struct {
	progress *state.Progress
	solvers  []ref[solverState]
	// ofRuns says that no step of ours has come. Such a graph may go on beside the next, so they need different seeds.
	ofRuns bool
	// number is higher in a later one.
	number uint64
}

var heritages atomic.Uint64

// bequeath leaves the training's progress and solvers to later graphs that have the given tensor.
func (t *training) bequeath(tensor any) {
	if t.eval {
		return
	}
	h := &heritage{progress: t.Progress, number: heritages.Add(1)}
	for _, o := range slices.Concat(t.Optimizers, t.earlierOptimizers()) {
		h.solvers = append(h.solvers, refTo(stateOfOptimizer(o)))
	}
	Attached[tensorState](tensor).latest.Store(h)
}

// bequeathRuns serves a program that steps its solver itself.
func (t *training) bequeathRuns() {
	if t.eval || len(t.earlier) > 0 || t.Restored() != nil {
		return
	}
	h := &heritage{progress: t.Progress, ofRuns: true, number: heritages.Add(1)}
	t.eachTensor(func(v any) { Attached[tensorState](v).latest.Store(h) })
}

// heritage returns the latest that any of the training's tensors has, or nil.
func (t *training) heritage() (latest *heritage) {
	t.eachState(func(s *tensorState) {
		if h := s.latest.Load(); h != nil && (latest == nil || h.number > latest.number) {
			latest = h
		}
	})
	return latest
}

func (t *training) inherit() {
	if h := t.heritage(); h != nil {
		t.Inherit(h.progress, !h.ofRuns)
		t.earlier = h.solvers
	}
}

// recallSolvers finds those that have stepped the tensors in another graph since this one began.
func (t *training) recallSolvers() {
	if h := t.heritage(); h != nil && !h.ofRuns {
		t.earlier = h.solvers
	}
}

// earlierOptimizers leaves out those that are the training's own by now, and those that are gone.
func (t *training) earlierOptimizers() (all []*state.Optimizer) {
	for _, r := range t.earlier {
		if s := r.get(); s != nil && !s.dropped.Load() && !slices.Contains(t.Optimizers, &s.Optimizer) {
			all = append(all, &s.Optimizer)
		}
	}
	return all
}

// bequeathCheckpoint lets a solver get its moments in a step of any graph of the same tensors.
func (t *training) bequeathCheckpoint() {
	t.earlier = nil
	if t.eval {
		return
	}
	t.eachTensor(func(v any) {
		t.bequeath(v)
		Attached[tensorState](v).restored.Store(t.Restored())
	})
}

func (t *training) recallCheckpoint() {
	count := loads.Load()
	if count == t.loads {
		return
	}
	t.loads = count
	t.eachState(func(s *tensorState) { t.Adopt(s.restored.Load()) })
}

func (t *training) eachState(do func(*tensorState)) {
	t.eachTensor(func(v any) {
		if s := lookUp[tensorState](v); s != nil {
			do(s)
		}
	})
}

func (t *training) eachTensor(do func(any)) {
	for _, g := range t.gradients {
		g.eachNode(func(n *G.Node) { do(tensorOf(n, g)) })
	}
}

// tensorOf takes a gradient that may be nil.
func tensorOf(p G.ValueGrad, g *gradient) any {
	if g != nil && g.weight.shards != nil {
		return g.weight.shards
	}
	return p.Value()
}
