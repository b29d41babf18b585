package casting

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Report is what a conversion found. Unlike a Model, it holds on to the graph.
type Report struct {
	// Policy is the policy that was given, with the kept nodes added.
	Policy Policy
	// Kept is the products and lookups that stay in fp32 for the samples' sake.
	Kept []Kept
	// Error is the largest error on the samples, as WithSamples measures it, or NaN without any.
	Error float64
}

// Kept is a node that stays in fp32.
type Kept struct {
	Node *G.Node
	// Error is what the samples' error became with the node in half precision. It is +Inf if a
	// number overflowed.
	Error float64
}

// String lists the kept nodes, with the reasons.
func (r *Report) String() string {
	if math.IsNaN(r.Error) {
		return "converted without samples\n"
	}
	text := fmt.Sprintf("largest error on the samples: %.3g; nodes kept in fp32: %d\n", r.Error, len(r.Kept))
	for _, kept := range r.Kept {
		why := fmt.Sprintf("the error would be %.3g", kept.Error)
		if math.IsInf(kept.Error, 0) {
			why = "a number would overflow"
		}
		text += fmt.Sprintf("  %s: %s\n", frontend.Name{Node: kept.Node}.Label(), why)
	}
	return text
}

// ConvertModel makes a half-precision model that computes the outputs from the inputs. Every other
// input node that the outputs need is a weight, and must have its value. Dropout and batch
// normalisation are in evaluation mode. The graph stays as it is, and can be dropped afterwards.
func ConvertModel(inputs, outputs G.Nodes, opts ...Option) (_ *Model, _ *Report, err error) {
	defer named(&err)
	c, err := newConfig(opts)
	s := search{signature: signature{inputs, outputs}, config: c}
	if err := errors.Join(err, s.check()); err != nil {
		return nil, nil, err
	}
	report := &Report{Policy: c.policy, Error: math.NaN()}
	if c.samples != nil {
		if report, err = s.run(); err != nil {
			return nil, nil, err
		}
	}
	m, _, err := s.build(c.format, report.Policy)
	if err == nil {
		err = m.fill(nil)
	}
	if err != nil {
		return nil, nil, err
	}
	m.untrained.Warn()
	return m, report, nil
}

// search starts with every choice in fp32. It moves groups of them to half precision, and cuts a
// group in two when that costs too much. So it takes a few trials for each node that it keeps.
type search struct {
	signature
	config
	want   [][]float32
	report Report
}

func (s *search) run() (*Report, error) {
	reference, choices, err := s.build(mem.F32, s.policy)
	if err == nil {
		s.want, err = s.results(reference)
	}
	if err != nil {
		return nil, err
	}
	if math.IsInf(s.distance(s.want), 0) {
		return nil, errors.New("the samples give NaN in fp32")
	}
	s.report.Policy = Policy{Ops: s.policy.Ops, Nodes: map[*G.Node]Class{}}
	maps.Copy(s.report.Policy.Nodes, s.policy.Nodes)
	choices = slices.DeleteFunc(choices, func(n *G.Node) bool { _, set := s.policy.Nodes[n]; return set })
	for _, n := range choices {
		s.report.Policy.Nodes[n] = FP32
	}
	if s.report.Error, err = s.trial(s.report.Policy); err != nil {
		return nil, err
	} else if s.report.Error > s.tolerance {
		return nil, fmt.Errorf("what the policy itself puts in half precision gives an error of %.3g, past the tolerance", s.report.Error)
	}
	return &s.report, s.narrow(choices)
}

func (s *search) narrow(group G.Nodes) error {
	if len(group) == 0 {
		return nil
	}
	policy := Policy{s.report.Policy.Ops, maps.Clone(s.report.Policy.Nodes)}
	for _, n := range group {
		delete(policy.Nodes, n)
	}
	switch distance, err := s.trial(policy); {
	case err != nil:
		return err
	case distance <= s.tolerance:
		s.report.Policy, s.report.Error = policy, distance
		return nil
	case len(group) == 1:
		s.report.Kept = append(s.report.Kept, Kept{group[0], distance})
		return nil
	}
	if err := s.narrow(group[:len(group)/2]); err != nil {
		return err
	}
	return s.narrow(group[len(group)/2:])
}

func (s *search) trial(policy Policy) (float64, error) {
	m, _, err := s.build(s.format, policy)
	if err != nil {
		return 0, err
	}
	got, err := s.results(m)
	if errors.Is(err, store.ErrOverflow) {
		return math.Inf(1), nil
	} else if err != nil {
		return 0, err
	}
	return s.distance(got), nil
}

// results returns each output for each sample.
func (s *search) results(m *Model) (all [][]float32, err error) {
	if err := m.fill(nil); err != nil {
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
