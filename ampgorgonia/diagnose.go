package ampgorgonia

import (
	"fmt"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/adam"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/runner"
)

// Phase is where a number first stopped being finite.
type Phase string

// The phases.
const (
	InInput    Phase = "an input"
	InForward  Phase = "the forward pass"
	InBackward Phase = "the backward pass"
	// InProgram is a gradient that the program itself changed, between the run and the step.
	InProgram Phase = "the program's own change to a gradient"
)

// NonFiniteError says where Inf or NaN came from. Step returns it when skips persist, and RunAll
// under G.WithNaNWatch or G.WithInfWatch.
type NonFiniteError struct {
	// Node is the first node on the way to the gradients that was not finite. In the backward pass,
	// it is the node that was being differentiated.
	Node  *G.Node
	Phase Phase
	// NaN is false if the node held only Inf.
	NaN bool
	// Skips is the number of steps in a row that were skipped.
	Skips int

	cure string
	// narrow says that half precision had a part in it.
	narrow bool
}

func (e *NonFiniteError) Error() string {
	what, where, skips := "Inf", "a parameter that is no node", ""
	if e.NaN {
		what = "NaN"
	}
	if e.Node != nil {
		where = fmt.Sprint("node ", frontend.Name{Node: e.Node})
	}
	if e.Skips > 0 {
		skips = fmt.Sprintf("%d steps in a row were skipped because a gradient was not finite: ", e.Skips)
	}
	return fmt.Sprintf("%s%s first appeared at %s, in %s; %s", skips, what, where, e.Phase, e.cure)
}

// investigate learns what it must about a run whose gradients were not finite.
func (m *Machine) investigate() error {
	c, w := m.compiled, &m.window
	scale, tooLarge := c.scale, false
	defer func() { c.scale = scale }()
	if m.scaler != nil {
		// A backward pass that starts from 0 cannot overflow. What is still not finite, no scale cures.
		m.clearGradients()
		c.scale[0] = 0
		if err := c.Run(); err != nil {
			return err
		}
		tooLarge = !slices.ContainsFunc(c.Faults(), isGradient)
		w.tooLarge = w.tooLarge || tooLarge
	}
	heal := m.healing != nil && (!tooLarge || !m.scaleCanFall())
	if !heal && m.lasting.streak+1 < m.maxSkips && (m.scaler == nil || !m.showsGradients()) {
		return nil
	}
	probe, err := m.probe(scale)
	if err != nil {
		return err
	}
	w.cause = m.explainFault(probe, probe.Source(isGradient), tooLarge)
	if heal && w.cause != nil && w.cause.narrow && m.settings.Policy.Nodes[w.cause.Node] != ir.Full {
		m.heal(w.cause)
	}
	return nil
}

// showsGradients reports whether running again from another seed changes published values.
func (m *Machine) showsGradients() bool {
	return slices.ContainsFunc(m.shown, m.reader.IsBackward)
}

func (m *Machine) scaleCanFall() bool {
	trial := *m.scaler
	for range m.maxSkips {
		trial.Update(false)
	}
	return trial.Scale() < m.scaler.Scale()
}

// probe repeats the run, with a check on every value.
func (m *Machine) probe(scale [2]float32) (*compiled, error) {
	v := m.ownVariant()
	v.probe = true
	probe, err := m.compileVariant(v)
	if err != nil {
		return nil, err
	}
	defer probe.Close()
	if err := m.bind(probe); err != nil {
		return nil, err
	}
	for i, r := range m.results {
		probe.Bind(probe.shownPorts[i], r.buffer)
	}
	m.clearGradients()
	m.bindGradients(probe)
	probe.scale, probe.key = scale, m.compiled.key
	return probe, probe.Run()
}

const otherFormat = "WithHealing, WithPolicy with the node in class casting.FP32, or WithPrecision(dtypes.BFloat16) would cure it"

func (m *Machine) explainFault(c *compiled, f *runner.Fault, tooLarge bool) *NonFiniteError {
	if f == nil {
		return nil
	}
	v := f.Value
	e := &NonFiniteError{Node: c.module.NodeOf(v), Phase: InForward, NaN: f.NaN, narrow: m.format == mem.F16 && f.Narrow}
	if v.Backward {
		e.Phase = InBackward
	}
	switch {
	case v.Op == ir.Input:
		e.Phase, e.cure = InInput, "no option can cure that: mend the value that is bound to it"
	case v.Op == ir.Foreign && !tooLarge:
		e.cure = "its own op returned that from finite arguments, which no option can cure"
	case tooLarge && m.scaleCanFall():
		e.cure = fmt.Sprintf("the loss scale of %g is still too large: give WithScaler a lower initial scale, or raise WithMaxSkips", m.scale())
	case e.narrow && v.Backward:
		e.cure = fmt.Sprintf("its gradient passes fp16's 65504 at a loss scale of %g: WithScaler with a lower scale or bound, %s", m.scale(), otherFormat)
	case e.narrow:
		e.cure = "it passes fp16's 65504: " + otherFormat
	case v.Op == ir.Map && !v.Backward:
		e.cure = fmt.Sprintf("%s gave that in fp32, which no precision can cure: keep its argument in range, with a small constant or a clamp", v.Name())
	default:
		e.cure = "fp32 gives that too, so no precision can cure it: look for a function without a slope there, or lower the learning rate or the initial weights"
	}
	return e
}

func (m *Machine) heal(cause *NonFiniteError) {
	m.moveToFP32(cause.Node)
	m.lasting.streak, m.window.tooLarge = -1, false
	m.healing.Warn("moved a node to fp32", "node", cause.Node.Name(), "phase", string(cause.Phase), "nan", cause.NaN, "step", m.stats.Steps+1)
}

func (m *Machine) moveToFP32(n *G.Node) {
	m.settings.Policy.Nodes[n], m.healed, m.outdated = ir.Full, append(m.healed, n), true
}

func (m *Machine) changedGradient(w adam.Weight) *NonFiniteError {
	values := make([]float32, w.Grad.Layout.Count())
	m.backend.Copy(mem.Of(mem.F32, values).Whole(), w.Grad)
	n, _ := w.Source.(*G.Node)
	return &NonFiniteError{
		Node: n, Phase: InProgram, NaN: slices.ContainsFunc(values, func(x float32) bool { return math.IsNaN(float64(x)) }),
		cure: "the gradient was finite when the run ended",
	}
}

// checkWatches serves G.WithNaNWatch and G.WithInfWatch. A scaled backward pass is not watched,
// since it overflows by design.
func (m *Machine) checkWatches() error {
	if !m.vm.WatchNaN && !m.vm.WatchInf {
		return nil
	}
	source := m.compiled.Source(func(f runner.Fault) bool {
		return (f.NaN && m.vm.WatchNaN || f.Inf && m.vm.WatchInf) && (!f.Value.Backward || m.scaler == nil) && f.Value.Origin.Kind != "maxpool"
	})
	if source == nil {
		return nil
	}
	return m.explainFault(m.compiled, source, false)
}
