package binding

import (
	"slices"
	"unsafe"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/stock"
)

// Each machine has its own mode, but a dropout or a batch norm has one flag, which SetTraining writes. A machine
// follows the calls that come after it was made.

// marked is a true flag that we have seen. SetTraining(true) writes 1 over it, which is how a call shows
// that changes nothing. Gorgonia only ever branches on the flag.
const marked = 3

// mode is what has been seen of an op's flag.
type mode struct {
	flag ref[bool]
	seen byte
	// clock counts what has happened to the flag. called, changed and reset are when the program last wrote
	// it, when it last changed it, and when a new machine last set it.
	clock, called, changed, reset int
	// parent, unless nil, is the batch norm with which this one shares its statistics.
	parent *mode
}

func (m *mode) byte() *byte { return (*byte)(unsafe.Pointer(m.flag.get())) }

func (m *mode) observe() {
	flag := m.byte()
	if flag == nil || *flag == m.seen {
		return
	}
	m.clock++
	m.called = m.clock
	if (*flag != 0) != (m.seen != 0) {
		m.changed = m.clock
	}
	if *flag != 0 {
		*flag = marked
	}
	m.seen = *flag
}

// setTraining is SetTraining(true), but keeps a batch norm's statistics.
func (m *mode) setTraining() {
	m.clock++
	m.reset = m.clock
	*m.byte(), m.seen = marked, marked
}

// isFrozen reports whether the program has put the op, or one that it shares with, in evaluation mode.
func (m *mode) isFrozen() bool {
	m.observe()
	return m.seen == 0 || m.parent != nil && m.parent.isFrozen()
}

// modes is a machine's view of the flags.
type modes struct {
	watched []watchedMode
	// current holds each node's mode: true for training.
	current map[*G.Node]bool
}

type watchedMode struct {
	*mode
	node *G.Node
	// since is the clock after which the machine follows the program.
	since int
}

func (s *graphState) modeOf(n *G.Node, op *stock.Op) *mode {
	if s.modes[n.ID()] == nil {
		s.modes[n.ID()] = &mode{flag: refTo(op.Training), seen: marked}
	}
	return s.modes[n.ID()]
}

// watchModes does to the flags what making a machine does.
func (m *Machine) watchModes() {
	m.modes = modes{current: map[*G.Node]bool{}}
	for _, n := range m.Nodes {
		op := m.Op(n)
		if op.Kind == stock.Foreign && m.Config.SetsModes {
			// A run reports any failure.
			_ = importer.Guarded(func() error { return setForeignMode(n.Op(), !m.Config.VM.Eval, true) })
		}
		if op.Training == nil {
			continue
		}
		w := watchedMode{mode: m.state.modeOf(n, op), node: n}
		w.observe()
		// Before v0.9.18 a new stock machine leaves a batch norm's mode alone.
		isOldNorm := op.Weight != nil
		switch {
		case w.seen != 0 || m.Config.VM.Eval:
			w.since = w.clock
		case !isOldNorm && (m.Config.SetsModes || m.mayHaveStockMachine()):
			w.setTraining()
			w.since = w.clock
		}
		m.modes.watched = append(m.modes.watched, w)
	}
	m.readModes()
}

// mayHaveStockMachine reports whether a flag may be one that G.EvalMode has set for another machine. A
// stock machine gives its engine to the graph's tensors.
func (m *Machine) mayHaveStockMachine() bool {
	return slices.ContainsFunc(m.inputs, func(n *G.Node) bool {
		t, isTensor := n.Value().(tensor.Tensor)
		if !isTensor {
			return false
		}
		_, isStocks := t.Engine().(G.StandardEngine)
		return isStocks
	})
}

// readModes reports whether any has changed.
func (m *Machine) readModes() (changed bool) {
	for _, w := range m.modes.watched {
		training := m.modeOf(w)
		before, known := m.modes.current[w.node]
		changed = changed || known && before != training
		m.modes.current[w.node] = training
	}
	return changed
}

func (m *Machine) modeOf(w watchedMode) bool {
	w.observe()
	latest := w.changed
	if m.Config.SetsModes || !m.Config.VM.Eval {
		latest = w.called
	}
	if latest > max(w.since, w.reset) {
		return w.seen != 0
	}
	return !m.Config.VM.Eval && (w.parent == nil || !w.parent.isFrozen())
}

// foreignMode is the mode that we have last given a custom op.
type foreignMode struct{ set, training bool }

// setForeignMode calls the op's SetTraining if it has one: always, or else if we have last set the other mode.
func setForeignMode(op G.Op, training, always bool) error {
	setter, ok := op.(interface{ SetTraining(bool) error })
	if !ok {
		return nil
	}
	last, wanted := Attached[foreignMode](op), foreignMode{true, training}
	if !always && *last == wanted {
		return nil
	}
	err := setter.SetTraining(training)
	if err == nil {
		*last = wanted
	}
	return err
}
