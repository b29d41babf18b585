package state

import (
	"encoding/json"
	"slices"
)

// Table lists all the state of training, for saving it. The host's memory must be up to date. earlier holds
// solvers that have stepped the same tensors in other graphs. They count for parameters that no other solver has.
func (t *Training) Table(r *Residence, earlier ...*Optimizer) (Table, error) {
	params := t.Params()
	table := Table{Fields: t.fields()}
	for _, p := range params {
		table.Tensors = append(table.Tensors, p.Weight)
	}
	for _, p := range params {
		if p.Sum.IsBound() {
			if err := p.Widen(r); err != nil {
				return table, err
			}
		}
		if p.showsAll(r.host) {
			table.Tensors = append(table.Tensors, p.Gradient)
		} else {
			table.Tensors = append(table.Tensors, p.Sum)
		}
	}
	for _, n := range t.Norms() {
		table.Tensors = append(table.Tensors, n.Running[:]...)
		for _, statistic := range n.Running {
			if c := t.undo.current(statistic); c != nil && (t.Open || t.mayReopen()) {
				table.Tensors = append(table.Tensors, c.before)
			}
		}
	}
	taken := map[*Param]bool{}
	number := 0
	for _, o := range slices.Concat(t.Optimizers, earlier) {
		isOwn := number < len(t.Optimizers)
		if !isOwn && t.restored != nil && !o.restored[t.restored.number] {
			continue // what it has is from before the load
		}
		matches, err := o.match(r.host, params)
		if err != nil && isOwn {
			return table, err
		}
		before := len(table.Tensors)
		for i, m := range matches {
			if p := params[i]; m.slot != nil && (isOwn || !taken[p] && !m.copied) {
				table.Tensors = append(table.Tensors, m.slot.tensors(o.Settings.Rule, number, p.Weight)...)
				taken[p] = taken[p] || m.slot.Count() > 0
			}
		}
		if isOwn || len(table.Tensors) > before {
			number++
		}
	}
	for i, s := range t.unclaimed() {
		table.Tensors = append(table.Tensors, s.tensors(number+i, params)...)
	}
	return table, nil
}

func (t *Training) fields() []Field {
	fields := append(t.Progress.fields(),
		NewField("ran", &t.Ran), NewField("open", &t.Open), NewField("too_large", &t.TooLarge), NewField("cured", &t.Cured), NewField("narrowed", &t.Narrowed),
		NewField("scale_updated", &t.ScaleUpdated), NewField("earlier_streak", &t.earlierStreak),
		NewField("retired", &t.retired), t.overflowField(), t.faultyField(), t.tentativeField())
	if !t.Shard.IsWhole() {
		fields = append(fields, NewField("window_runs", &t.WindowRuns), NewField("usual_runs", &t.UsualRuns), NewField("unaveraged", &t.Unaveraged))
	}
	if s := t.Scaler(); s != nil {
		fields = append(fields, scalerField(s))
	}
	return fields
}

// tentativeField must be set after the weights.
func (t *Training) tentativeField() Field {
	type saved struct {
		Counts Counts `json:"counts"`
		Runs   int    `json:"runs"`
	}
	get := func() any {
		if !t.mayReopen() {
			return nil
		}
		return saved{t.tentative.counts, t.tentative.runs}
	}
	return Field{"tentative", get, func(text json.RawMessage) (func(), error) {
		var s *saved
		parsed, err := NewField("", &s).Parse(text)
		return func() {
			parsed()
			t.tentative = nil
			if s != nil {
				t.tentative = &tentative{s.Counts, s.Runs, t.sampleWeights()}
			}
		}, err
	}}
}

// HasFaults reports whether any gradient has held Inf or NaN in this window.
func (t *Training) HasFaults() bool {
	return slices.ContainsFunc(t.Params(), func(p *Param) bool { return p.Faulty })
}

// overflowField marks all gradients. The next field, where a file has it, then says which.
func (t *Training) overflowField() Field {
	return Field{"overflow", func() any { return t.HasFaults() }, func(text json.RawMessage) (func(), error) {
		var overflow bool
		parsed, err := NewField("", &overflow).Parse(text)
		return func() {
			parsed()
			for _, p := range t.Params() {
				p.Faulty = overflow
			}
		}, err
	}}
}

func (t *Training) faultyField() Field {
	get := func() any {
		names := []string{}
		for _, p := range t.Params() {
			if p.Faulty {
				names = append(names, p.Weight.Name)
			}
		}
		return names
	}
	return Field{"faulty", get, func(text json.RawMessage) (func(), error) {
		var names []string
		parsed, err := NewField("", &names).Parse(text)
		return func() {
			parsed()
			isListed := func(p *Param) bool { return slices.Contains(names, p.Weight.Name) }
			if !slices.ContainsFunc(t.Params(), isListed) {
				return
			}
			for _, p := range t.Params() {
				p.Faulty = isListed(p)
			}
		}, err
	}}
}
