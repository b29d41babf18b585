package casting

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// search starts with every choice in fp32. It moves groups of them to half precision, and cuts a
// group in two when that costs too much. So it takes a few trials for each node that it keeps. Then
// it moves the weights to FP8 in the same way.
type search struct {
	signature
	config
	want   [][]float32
	report Report
	notFP8 G.Nodes
}

// choice is what a search varies.
type choice struct {
	policy Policy
	notFP8 G.Nodes
}

// draftOf also returns the weights that could be FP8.
func (s *search) draftOf(c choice) (*draft, G.Nodes, error) {
	d, err := s.draft(s.format, c.policy)
	if err != nil || !s.weights.IsFP8() {
		return d, nil, err
	}
	return d, d.quantise(func(n *G.Node) mem.Type {
		if c.notFP8.Contains(n) {
			return s.format
		}
		return s.weights
	}), nil
}

func (s *search) run() error {
	reference, err := s.draft(mem.F32, s.policy)
	if err == nil {
		s.want, err = s.results(reference)
	}
	if err != nil {
		return err
	}
	if math.IsInf(s.distance(s.want), 0) {
		return errors.New("the samples give NaN in fp32")
	}
	s.report.Policy, s.notFP8 = Policy{Ops: s.policy.Ops, Nodes: map[*G.Node]Class{}}, reference.narrowed
	maps.Copy(s.report.Policy.Nodes, s.policy.Nodes)
	choices := slices.DeleteFunc(reference.choices, func(n *G.Node) bool { _, set := s.policy.Nodes[n]; return set })
	for _, n := range choices {
		s.report.Policy.Nodes[n] = FP32
	}
	if s.report.Error, err = s.trial(choice{s.report.Policy, s.notFP8}); err != nil {
		return err
	} else if s.report.Error > s.tolerance {
		return fmt.Errorf("what the policy itself puts in half precision gives an error of %.3g, past the tolerance", s.report.Error)
	}
	if s.report.Kept, err = s.narrow(choices); err != nil {
		return err
	}
	_, weights, err := s.draftOf(choice{s.report.Policy, s.notFP8})
	if err == nil {
		s.report.KeptWeights, err = s.narrow(weights)
	}
	return err
}

// narrow takes products and lookups, or weights. It returns those that stay as they are.
func (s *search) narrow(group G.Nodes) ([]Kept, error) {
	if len(group) == 0 {
		return nil, nil
	}
	c := choice{Policy{s.report.Policy.Ops, maps.Clone(s.report.Policy.Nodes)}, slices.DeleteFunc(slices.Clone(s.notFP8), group.Contains)}
	for _, n := range group {
		if n.Op() != nil {
			delete(c.policy.Nodes, n)
		}
	}
	switch distance, err := s.trial(c); {
	case err != nil:
		return nil, err
	case distance <= s.tolerance:
		s.report.Policy, s.notFP8, s.report.Error = c.policy, c.notFP8, distance
		return nil, nil
	case len(group) == 1:
		return []Kept{{group[0], distance}}, nil
	}
	first, err := s.narrow(group[:len(group)/2])
	if err != nil {
		return nil, err
	}
	second, err := s.narrow(group[len(group)/2:])
	return append(first, second...), err
}

func (s *search) trial(c choice) (float64, error) {
	d, _, err := s.draftOf(c)
	if err != nil {
		return 0, err
	}
	got, err := s.results(d)
	if errors.Is(err, store.ErrOverflow) {
		return math.Inf(1), nil
	} else if err != nil {
		return 0, err
	}
	return s.distance(got), nil
}

// results returns each output for each sample.
func (s *search) results(d *draft) (all [][]float32, err error) {
	m, err := d.finish()
	if err != nil {
		return nil, err
	}
	for i, sample := range s.samples {
		outputs, err := m.run(sample)
		if err != nil {
			return nil, fmt.Errorf("sample %d: %w", i, err)
		}
		for _, value := range outputs {
			if view, _ := tensors.View(value); view.Type != mem.Bytes {
				all = append(all, make([]float32, view.Len))
				m.host.Copy(mem.Of(mem.F32, all[len(all)-1]).Whole(), view)
			}
		}
	}
	return all, nil
}

func (s *search) distance(got [][]float32) (worst float64) {
	for i, want := range s.want {
		off, scale := 0.0, math.SmallestNonzeroFloat32
		for j, x := range want {
			if got[i][j] != x {
				off = max(off, math.Abs(float64(got[i][j])-float64(x)))
			}
			if magnitude := math.Abs(float64(x)); magnitude <= math.MaxFloat32 {
				scale = max(scale, magnitude)
			}
		}
		if worst = max(worst, off/scale); math.IsNaN(worst) {
			return math.Inf(1)
		}
	}
	return worst
}
