package ampgorgonia

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/adam"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/scaler"
)

// ErrIncomplete is what SaveCheckpoint returns, wrapped, after it has written a checkpoint that
// lacks some state, such as that of a solver other than Adam, AdamW and plain SGD. Training can
// resume from it, but not to the same bits.
var ErrIncomplete = errors.New("the checkpoint was written, but is incomplete")

const checkpointKind = "checkpoint"

// progress is the part of a checkpoint that is not tensors. Files hold these names.
type progress struct {
	Steps   int     `json:"steps"`
	Skipped int     `json:"skipped"`
	Streak  int     `json:"streak"`
	Seed    uint64  `json:"seed"`
	Draws   uint64  `json:"draws"`
	Scale   float64 `json:"scale,omitempty"`
	Clean   int     `json:"clean_steps"`
	Faults  int     `json:"overflows"`
	// Updates holds Adam's step counts, under the names of the means.
	Updates map[string]int `json:"updates"`
	// Healed holds the names of the nodes that were moved to fp32.
	Healed []string `json:"healed"`
	// Open, Overflow and TooLarge describe the runs since the last step.
	Open     bool `json:"open"`
	Overflow bool `json:"overflow"`
	TooLarge bool `json:"too_large"`
}

func momentName(solver int, part string, n *G.Node) string {
	return fmt.Sprintf("%sadam/%d/%s/%s", store.StatePrefix, solver, part, n.Name())
}

func gradientName(n *G.Node) string { return store.StatePrefix + "gradient/" + n.Name() }

var momentParts = [...]string{"mean", "square", "master"}

func (m *Machine) solvers() []G.Solver { return append([]G.Solver{m.solver}, m.others...) }

// eachNorm visits the running statistics of the batch norms, whatever their mode.
func (m *Machine) eachNorm(visit func(name string, running mem.View)) {
	count := 0
	for _, n := range m.nodes {
		if op := m.reader.Op(n); op.Kind == stock.BatchNorm {
			for i, running := range op.Running {
				view, _ := tensors.View(*running) // the import has checked it
				visit(fmt.Sprintf("%sbatchnorm/%d/%s", store.StatePrefix, count, []string{"mean", "variance"}[i]), view)
			}
			count++
		}
	}
}

// SaveCheckpoint writes all that training needs to go on to the same bits: the parameters, Adam's
// moments and step counts, the scaler, the random state and the batch norms' statistics. It also
// saves any other inputs that are named, such as a recurrent state. The file is safetensors, and
// the write is atomic. The solver's settings and the position in the data are the program's to keep.
func (m *Machine) SaveCheckpoint(path string, others ...*G.Node) (err error) {
	defer named(&err)
	if err := m.checkNodes(others...); err != nil {
		return err
	}
	file, err := weightFile(m.backend, m.withParams(others), func(t mem.Type) mem.Type { return t })
	if err != nil {
		return err
	}
	p := progress{
		Steps: m.stats.Steps, Skipped: m.stats.Skipped, Streak: m.lasting.streak, Seed: m.seed, Draws: m.lasting.draws,
		Updates: map[string]int{}, Open: m.window.open, Overflow: m.window.overflow, TooLarge: m.window.tooLarge,
	}
	if m.scaler != nil {
		state := m.scaler.State()
		p.Scale, p.Clean, p.Faults = state.Scale, state.CleanSteps, state.Overflows
	}
	for _, n := range m.healed {
		p.Healed = append(p.Healed, n.Name())
	}
	m.eachNorm(func(name string, running mem.View) {
		file.Add(m.backend, name, running.Layout.Shape, running, running.Type)
	})
	for _, n := range m.params {
		if grad, err := tensors.View(m.reader.BoundGrad(n)); err == nil && m.backend.SumSquares(adam.Dense(m.backend, grad)) != 0 {
			file.Add(m.backend, gradientName(n), n.Shape(), grad, grad.Type)
		}
	}
	for i, solver := range m.solvers() {
		for j, param := range adam.Of(solver).Find(m.paramWeights()) {
			if param == nil {
				continue
			}
			n := m.params[j]
			p.Updates[momentName(i, "mean", n)] = param.Count
			for k, values := range [...][]float32{param.Mean, param.Square, param.Master} {
				if values != nil {
					file.Add(m.backend, momentName(i, momentParts[k], n), n.Shape(), mem.Of(mem.F32, values).Whole(), mem.F32)
				}
			}
		}
	}
	if err := file.Seal(checkpointKind, p); err != nil {
		return err
	}
	if err := file.Save(path); err != nil {
		return err
	}
	return m.unsaved()
}

func (m *Machine) withParams(others G.Nodes) G.Nodes {
	return append(slices.Clone(m.params), slices.DeleteFunc(slices.Clone(others), m.params.Contains)...)
}

// paramWeights returns the parameters as Adam identifies them.
func (m *Machine) paramWeights() []adam.Weight {
	weights := make([]adam.Weight, len(m.params))
	for i, n := range m.params {
		view, _ := viewOf(n)
		weights[i] = adam.Weight{Source: n, Value: view}
	}
	return weights
}

// unsaved returns ErrIncomplete if there is state that a checkpoint cannot hold.
func (m *Machine) unsaved() error {
	for _, solver := range m.solvers() {
		if _, plain := solver.(*G.VanillaSolver); solver != nil && !plain && !m.hasMoments(solver) {
			return fmt.Errorf("%w: the state of the solver %T is its own, and will start afresh", ErrIncomplete, solver)
		}
	}
	for _, n := range m.nodes {
		if _, ok := n.Op().(*G.BatchNormOp); ok && m.reader.Op(n).Kind != stock.BatchNorm {
			return fmt.Errorf("%w: BatchNorm's statistics can be saved only with gorgonia v0.9.18", ErrIncomplete)
		}
	}
	return nil
}

// LoadCheckpoint carries on from a checkpoint, in this machine's precision. others must name the
// inputs that SaveCheckpoint was given, and further solvers must have gone through Solver in the
// same order. On an error it changes nothing.
func (m *Machine) LoadCheckpoint(path string, others ...*G.Node) (err error) {
	defer named(&err)
	if err := m.checkNodes(others...); err != nil {
		return err
	}
	weights := m.withParams(others)
	wanted, err := wantWeights(weights)
	if err != nil {
		return err
	}
	file, err := store.Load(path)
	if err != nil {
		return err
	}
	var p progress
	if err := file.Unseal(checkpointKind, &p); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	taken, err := file.Take(m.backend, append(wanted, m.wantState(p)...), "")
	if err == nil && m.scaler != nil && p.Scale != 0 {
		err = m.scaler.Restore(scaler.State{Scale: p.Scale, CleanSteps: p.Clean, Overflows: p.Faults})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := putWeights(m.backend, weights, taken); err != nil {
		return err
	}
	m.dropMoments()
	m.restore(p, taken)
	return m.upload()
}

func (m *Machine) wantState(p progress) (wanted []store.Want) {
	m.eachNorm(func(name string, running mem.View) {
		wanted = append(wanted, store.Want{Name: name, Shape: running.Layout.Shape, Type: running.Type})
	})
	for _, n := range m.params {
		wanted = append(wanted, store.Want{Name: gradientName(n), Shape: n.Shape(), Type: tensors.TypeOf(n.Dtype()), Optional: true})
		for i := range m.solvers() {
			if _, ok := p.Updates[momentName(i, "mean", n)]; ok {
				for _, part := range momentParts {
					wanted = append(wanted, store.Want{Name: momentName(i, part, n), Shape: n.Shape(), Optional: part == "master"})
				}
			}
		}
	}
	return wanted
}

func (m *Machine) restore(p progress, taken map[string]mem.Buffer) {
	m.eachNorm(func(name string, running mem.View) { m.backend.Copy(running, taken[name].Whole()) })
	m.bindGradients(m.compiled)
	m.clearGradients()
	for _, n := range m.params {
		if saved, ok := taken[gradientName(n)]; ok {
			grad, _ := tensors.View(m.reader.BoundGrad(n))
			m.backend.Copy(grad, saved.Whole())
		}
	}
	for i, solver := range m.solvers() {
		if !m.hasMoments(solver) {
			continue
		}
		for j, param := range adam.Of(solver).Match(m.paramWeights()) {
			saved := func(part string) []float32 { return mem.As[float32](taken[momentName(i, part, m.params[j])]) }
			clear(param.Mean[copy(param.Mean, saved("mean")):])
			clear(param.Square[copy(param.Square, saved("square")):])
			param.Count, param.Master = p.Updates[momentName(i, "mean", m.params[j])], saved("master")
		}
	}
	for _, n := range m.nodes {
		if len(p.Healed) > 0 && m.format == mem.F16 && slices.Contains(p.Healed, n.Name()) && !m.healed.Contains(n) {
			m.moveToFP32(n)
		}
	}
	m.stats = Stats{Steps: p.Steps, Skipped: p.Skipped, LastSkipped: p.Streak > 0}
	m.seed, m.lasting.streak, m.lasting.draws, m.history = p.Seed, p.Streak, p.Draws, history{}
	m.window.open = false
	m.beginRun()
	m.window.open, m.window.overflow, m.window.tooLarge = p.Open, p.Overflow, p.TooLarge
	m.done, m.ran = false, p.Open
	m.compiled.Thaw()
}
