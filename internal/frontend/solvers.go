package frontend

import (
	"errors"
	"fmt"
	"math"
	"unsafe"
	"weak"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/compat"
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/train"
)

// SolverSettings is what a solver asks of a step.
type SolverSettings struct {
	train.Settings
	// MaxNorm limits the joint norm of the gradients, unless it is +Inf.
	MaxNorm float64
	// For, unless nil, returns the settings of a parameter that may have its own.
	For func(n *G.Node) train.Settings
}

// OwnSolver reads the settings of package optim's solver, which sets it when the program starts.
var OwnSolver = func(G.Solver) (SolverSettings, bool) { return SolverSettings{}, false }

// ReadSolver returns a solver's settings as they are now. The rule is Foreign if we do not know it.
func ReadSolver(solver G.Solver) (SolverSettings, error) {
	if settings, ok := OwnSolver(solver); ok {
		return settings, nil
	}
	access, err := compat.Open()
	if err != nil {
		return SolverSettings{}, err
	}
	settings, err := access.Solver(solver)
	return SolverSettings{Settings: settings, MaxNorm: math.Inf(1)}, err
}

// MemoryOf returns what we remember for a solver.
func MemoryOf(solver G.Solver) *train.Solver { return Attached[train.Solver](solver) }

// Unadopted returns the moments that a stock solver has gathered on its own, if we have none for it yet.
func Unadopted(solver G.Solver) (stock.Past, error) {
	access, err := compat.Open()
	if err != nil || !MemoryOf(solver).IsNew() {
		return stock.Past{}, err
	}
	return access.Past(solver)
}

// Step is an update, with the user's object for each of its parameters.
type Step struct {
	train.Update
	Sources []G.ValueGrad
}

// NewStep checks the parameters that a solver is to update, and finds their memory. One that is
// listed twice counts once. original gives the node by which the solver knows a parameter.
func NewStep(solver G.Solver, model []G.ValueGrad, original func(*G.Node) *G.Node) (Step, error) {
	step, positions, err := newStep(model, original)
	if err != nil {
		return step, err
	}
	settings, err := ReadSolver(solver)
	if err != nil || settings.Rule == train.Foreign {
		return step, err
	}
	past, err := Unadopted(solver)
	if err != nil {
		return step, err
	}
	step.Solver, step.MaxNorm = MemoryOf(solver), settings.MaxNorm
	for i, source := range step.Sources {
		p := &step.Params[i]
		p.Settings = settings.Settings
		if n, ok := source.(*G.Node); ok && settings.For != nil {
			p.Settings = settings.For(n)
		}
		if err := p.Validate(); err != nil {
			return step, fmt.Errorf("the solver: %w", err)
		}
		_, p.Scalar = source.Value().(G.Scalar)
		if len(past.Moments) == len(model) {
			p.Past = pastOf(*p, past.Count, past.Moments[positions[i]])
		}
	}
	return step, nil
}

// ParamsOf is like NewStep, without a solver.
func ParamsOf(model []G.ValueGrad) (Step, error) {
	step, _, err := newStep(model, nil)
	return step, err
}

func newStep(model []G.ValueGrad, original func(*G.Node) *G.Node) (step Step, positions []int, err error) {
	step.Params = make([]train.Param, 0, len(model))
	listed := make(map[[2]unsafe.Pointer]bool, len(model))
	for position, source := range model {
		p, err := newParam(source)
		if err != nil {
			return step, nil, fmt.Errorf("parameter %s: %w", ParamName(source, position), err)
		}
		memory := [2]unsafe.Pointer{p.Value.Data, p.Gradient.Data}
		if listed[memory] {
			continue
		}
		listed[memory] = true
		if n, ok := source.(*G.Node); ok {
			if original != nil {
				n = original(n)
			}
			identify(&p, n)
		}
		step.Params, step.Sources = append(step.Params, p), append(step.Sources, source)
		positions = append(positions, position)
	}
	return step, positions, nil
}

func identify(p *train.Param, n *G.Node) {
	p.Name, p.Node, p.Graph = n.Name(), weak.Make(n), weak.Make(n.Graph())
}

// ParamName returns the name of a parameter, for messages.
func ParamName(p G.ValueGrad, position int) string {
	if n, ok := p.(*G.Node); ok && n != nil {
		return Name{n}.String()
	}
	return fmt.Sprintf("at position %d", position)
}

func newParam(source G.ValueGrad) (p train.Param, err error) {
	if tensors.IsNil(source) {
		return p, errors.New("it is nil")
	}
	if p.Value, err = tensors.View(source.Value()); err != nil {
		return p, err
	}
	grad, err := source.Grad()
	if err != nil || tensors.IsNil(grad) {
		return p, errors.New("it has no gradient; pass it to G.Grad before the machine is made")
	}
	switch p.Gradient, err = tensors.View(grad); {
	case err != nil:
		return p, fmt.Errorf("its gradient: %w", err)
	case !p.Value.Type.IsFloat() || !p.Gradient.Type.IsFloat():
		return p, fmt.Errorf("its dtype is %v and its gradient's %v; both must be floating-point", source.Value().Dtype(), grad.Dtype())
	case !mem.SameShape(p.Value.Layout.Shape, p.Gradient.Layout.Shape) || p.Value.Layout.Count() == 0:
		return p, fmt.Errorf("its shape is %v, but its gradient's is %v; they must be equal, and not empty", source.Value().Shape(), grad.Shape())
	}
	return p, nil
}

// pastOf returns nil if the moments do not fit p.
func pastOf(p train.Param, count int, moments [2]G.Value) *train.Past {
	past := &train.Past{Count: count}
	for _, moment := range moments[:p.Rule.Moments()] {
		view, err := tensors.View(moment)
		if err != nil || !view.Type.IsFloat() || view.Layout.Count() != p.Value.Layout.Count() {
			return nil
		}
		past.Moments = append(past.Moments, view)
	}
	return past
}

// param describes parameter i to a solver's memory. It may have no value yet.
func (m *Model) param(i int) (p train.Param) {
	n := m.Params[i]
	identify(&p, m.Original(n))
	var bound bool
	if p.Value, bound = viewFor(n, n.Value()); !bound {
		p.Value = mem.View{Layout: mem.Dense(n.Shape()...)}
	}
	return p
}

func (m *Model) params() []train.Param {
	params := make([]train.Param, len(m.Params))
	for i := range params {
		params[i] = m.param(i)
	}
	return params
}

// MomentRows returns what a solver remembers of m's parameters, as the machine's solver of that number.
func (m *Model) MomentRows(number int, solver G.Solver, shard cluster.Shard) []train.Row {
	settings, err := ReadSolver(solver)
	if err != nil || settings.Rule == train.Foreign {
		return nil
	}
	return MemoryOf(solver).Rows(m.host, number, settings.Settings, shard, m.params(), m.param)
}

// Orphan tells a solver that m's machine is closed.
func (m *Model) Orphan(solver G.Solver) { MemoryOf(solver).Orphan(m.params()) }
