package ampgorgonia

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/adam"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/runner"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// window is the runs from one step to the next.
type window struct {
	// open says that there has been a run since the last step.
	open bool
	// overflow says that a gradient was not finite, and tooLarge that the scale was the cause.
	overflow, tooLarge bool
	cause              *NonFiniteError
	// statistics is the bytes of the batch norms' running statistics, as the first run found them.
	statistics []byte
}

func (m *Machine) eachStatistic(f func(running []byte)) {
	for _, norm := range m.compiled.module.Trained {
		for _, running := range norm.Running() {
			f(mem.As[byte](running))
		}
	}
}

func (m *Machine) beginRun() {
	if !m.window.open {
		m.window = window{open: true, statistics: m.window.statistics[:0]}
		m.eachStatistic(func(running []byte) { m.window.statistics = append(m.window.statistics, running...) })
	}
}

func (m *Machine) endRun() error {
	c := m.compiled
	if !slices.ContainsFunc(c.Faults(), isGradient) {
		for i, norm := range c.module.Trained {
			if c.batches[i].Finite() {
				norm.Running().Blend(c.batches[i], norm.Momentum())
			}
		}
		return nil
	}
	defer m.clearGradients()
	m.window.overflow = true
	return m.investigate()
}

func isGradient(f runner.Fault) bool { return f.Value.Checked }

func (m *Machine) clearGradients() {
	for _, n := range m.params {
		if view, err := tensors.View(m.reader.BoundGrad(n)); err == nil {
			adam.Clear(m.backend, view)
		}
	}
	for _, r := range m.residents {
		m.device.Clear(r.grad)
	}
}

// endStep counts a step. The first one after a run also moves the scale.
func (m *Machine) endStep() error {
	w := &m.window
	m.stats.Steps++
	if m.stats.LastSkipped = w.overflow; w.overflow {
		m.stats.Skipped++
		saved := w.statistics
		m.eachStatistic(func(running []byte) { saved = saved[copy(running, saved):] })
	}
	if !w.open {
		return nil
	}
	w.open = false
	m.history.add(m.stats.Steps, m.scale(), m.compiled.costs, w.overflow)
	if m.scaler != nil && (!w.overflow || w.tooLarge) {
		m.scaler.Update(!w.overflow)
	}
	if m.lasting.streak++; !w.overflow {
		m.lasting.streak = 0
	}
	if m.lasting.streak < m.maxSkips || w.cause == nil {
		return nil
	}
	w.cause.Skips = m.lasting.streak
	return w.cause
}
