package binding

import (
	"reflect"
	"slices"
	"sync/atomic"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/compat"
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// graphState is what hangs on a graph. Its maps are by node ID. It points to other graphs only weakly.
type graphState struct {
	owner *state.Owner
	shelf *state.Shelf

	weights   map[int64]*weight
	gradients map[int64]*gradient
	norms     map[int64]*norm
	modes     map[int64]*mode
	// borrowed holds the nodes that show an evaluation machine's gradient.
	borrowed map[int64]*loan
	// moving holds the slices that the program has moved.
	moving map[int64]bool
	// fed is what runs have seen of the inputs without a gradient.
	fed map[int64]*feed

	// trainings is those of the graph's machines, with the one that ran last at the end.
	trainings []ref[training]
	// kept is those that a later machine or step may want.
	kept []*training
	// anonymous holds the state of the solvers that are no pointers, by their type.
	anonymous map[reflect.Type]*solverState
	// evaluation is the progress of the machines that have their own gradients and no solver.
	evaluation *state.Progress
	// trained says that a machine of ours has trained on the graph. Before that, a gradient that is bound to
	// a node is the user's or a stock machine's.
	trained bool
	// joined says that the graph has joined another's training.
	joined bool
	// shares says that it has had weights in common with another graph.
	shares bool
	// left is nil unless it has stepped out.
	left *departure
}

// graphEntry leads from a graph to its state, which the graph itself keeps alive.
type graphEntry struct {
	state ref[graphState]
	owner *state.Owner
}

func (e *graphEntry) drop() { e.owner.Drop() }

// knownState returns nil for a graph that has none.
func knownState(g *G.ExprGraph) *graphState {
	if e := lookUp[graphEntry](g); e != nil {
		return e.state.get()
	}
	return nil
}

func stateOf(g *G.ExprGraph) *graphState {
	s := knownState(g)
	if s == nil {
		shelf := new(state.Shelf)
		s = &graphState{
			owner: state.NewOwner(shelf), shelf: shelf, weights: map[int64]*weight{}, gradients: map[int64]*gradient{}, norms: map[int64]*norm{},
			modes: map[int64]*mode{}, borrowed: map[int64]*loan{}, moving: map[int64]bool{}, fed: map[int64]*feed{},
			anonymous: map[reflect.Type]*solverState{},
		}
		access().KeepWith(g, s)
		*Attached[graphEntry](g) = graphEntry{refTo(s), s.owner}
	}
	return s
}

func (s *graphState) keyOf(n *G.Node) state.Key { return state.Key{Owner: s.owner, ID: n.ID()} }

// access is only for code that a Reader has come before, so that it cannot fail.
func access() stock.Access {
	a, _ := compat.Open()
	return a
}

// hostDevice is only for code that a machine has come before, so that it cannot fail.
func hostDevice() kernel.Backend {
	host, _ := cpu.Backend()
	return host
}

// rebind gives a node another value, and leaves its gradient.
func rebind(n *G.Node, value G.Value) {
	a := access()
	grad := a.BoundGrad(n)
	a.Bind(n, value)
	if grad != nil {
		a.BindGrad(n, grad)
	}
}

// loads counts the files that were loaded into weights. Any graph may hold the same memory.
var loads atomic.Uint64

// weight is an input that holds state: a parameter, a frozen input, or one that graphs share.
type weight struct {
	*state.Tensor
	link *link
	// key is that of the node that had it first.
	key state.Key
	// loads is that count when the tensor was last read.
	loads uint64
	// stage is ZeRO's, or 0, and group is where. shards is nil until the weight has gone into those.
	stage  int
	group  *cluster.Group
	shards *shards
}

func newTensor(n *G.Node) *state.Tensor {
	return &state.Tensor{Name: n.Name(), Kind: state.Weight, Shape: slices.Clone(n.Shape()), Type: importer.TypeOf(n)}
}

func (s *graphState) weightOf(n *G.Node) *weight {
	w := s.weights[n.ID()]
	if w == nil {
		w = &weight{Tensor: newTensor(n), key: s.keyOf(n), link: newLink(place{owner: s.owner, node: refTo(n)})}
		s.weights[n.ID()] = w
	}
	return w
}

// read binds the tensor to what the weight's nodes hold now.
func (w *weight) read(r *state.Residence) error {
	if count := loads.Load(); count != w.loads {
		w.loads = count
		w.Touch()
	}
	if anySharded.Load() {
		w.findShards()
	}
	if w.shards != nil {
		return nil
	}
	return bind(r, w.Tensor, w.link.sync())
}

// bind gives a tensor the memory of a value, if that fits. A device gives up its copy of the old memory.
func bind(r *state.Residence, t *state.Tensor, value G.Value) (err error) {
	if shows(value, t) {
		return nil
	}
	home := homeOf(value, t.Shape)
	if r.Holds(t) && !t.IsAt(&home) {
		err = r.Release(t.Home())
	}
	t.Bind(home)
	return err
}

// shows is a quick look at whether a value has the memory of a tensor. It may miss that it has.
func shows(value G.Value, t *state.Tensor) bool { return tensors.HasView(value, t.HomeView()) }

// norm is a batch norm, whose statistics live in its op.
type norm struct {
	*state.Norm
	links [2]*link
}

func (s *graphState) normOf(r *importer.Reader, described *importer.Norm) *norm {
	n := s.norms[described.Node.ID()]
	if n == nil {
		n = &norm{Norm: state.NewNorm(described.Name, described.Running())}
		for part, field := range r.Op(described.Node).Running {
			n.links[part] = newLink(place{owner: s.owner, field: refTo(field)})
		}
		s.norms[described.Node.ID()] = n
	}
	return n
}

func (n *norm) read() {
	var running state.Statistics
	for part, l := range n.links {
		running[part] = homeOf(l.sync(), n.Running[part].Shape).Buffer
	}
	n.Bind(running)
}
