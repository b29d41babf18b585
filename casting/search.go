package casting

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// maxTrials bounds the search on the values that the inputs hold. With samples it goes on to the end.
const maxTrials = 32

// search compares a model with its declared dtypes, and widens the nodes at fault. It then
// keeps out of FP8 the weights that need that.
type search struct {
	signature
	config
	*judge
	chosen choice
	report Report
	// errorWith holds the error of the latest failed trial that had a node in its narrower type.
	errorWith map[*G.Node]float64
	// firstError is that with all of them so.
	firstError float64
}

// choice is all that a conversion decides.
type choice struct {
	format    mem.Type
	narrowing autocast.Narrowing
	policy    Policy
	float64   G.Nodes
	// weights is FP8, or else no weight is. Those of notFP8 are not either.
	weights mem.Type
	notFP8  G.Nodes
	// marksReshapes is for checkReshapes alone.
	marksReshapes bool
}

// run returns the model that it has chosen.
func (s *search) run() (*draft, error) {
	s.chosen = choice{format: s.format, narrowing: autocast.AtProducts, policy: s.policy}
	s.errorWith = map[*G.Node]float64{}
	d, err := s.draft(s.chosen)
	if err != nil {
		return nil, err
	}
	narrowed := d.narrowedNodes()
	if s.judge, err = s.newJudge(narrowed); err != nil {
		return nil, err
	}
	if s.judge != nil && s.samples == nil && s.weights.IsFP8() {
		// This comes first, since a scale gives FP8 a range that fp16 lacks.
		if all, err := s.allInFP8(); all != nil || err != nil {
			return all, err
		}
	}
	if s.judge != nil {
		score, err := s.score(d)
		if err != nil {
			return nil, err
		}
		if s.report.Error = score.reported; score.passes && !s.weights.IsFP8() {
			return d, nil
		}
		if !score.passes {
			if err := s.widen(d, narrowed); err != nil {
				return nil, err
			}
		}
	}
	if s.chosen.weights = s.weights; s.judge != nil && s.weights.IsFP8() {
		if err := s.keepOutOfFP8(); err != nil {
			return nil, err
		}
	}
	if d, err = s.draft(s.chosen); err != nil {
		return nil, err
	}
	return d, d.finish()
}

// allInFP8 returns nil unless the model passes so.
func (s *search) allInFP8() (*draft, error) {
	c := s.chosen
	c.weights = s.weights
	d, err := s.draft(c)
	if err != nil {
		return nil, err
	}
	if score, err := s.score(d); err != nil || !score.passes {
		return nil, err
	}
	return d, nil
}

// narrowedNodes counts a lookup among those that round, since its table is stored in half precision.
func (d *draft) narrowedNodes() check.Narrowed {
	narrowed := check.FindNarrowed(d.module.Graph, d.format)
	if d.format.IsHalf() {
		narrowed.Half = append(narrowed.Half, d.lookups...)
		slices.SortFunc(narrowed.Half, func(x, y *ir.Value) int { return x.ID - y.ID })
	}
	return narrowed
}

func (s *search) widen(d *draft, narrowed check.Narrowed) error {
	trials := maxTrials
	if s.samples != nil {
		trials = math.MaxInt
		narrowed.Half = slices.DeleteFunc(narrowed.Half, func(v *ir.Value) bool {
			_, isSet := s.policy.Nodes[d.module.NodeOf(v)]
			return isSet
		})
	}
	half, plain := d.nodesOf(narrowed.Half), s.chosen
	with := func(moves check.Moves) choice {
		c := plain
		c.float64, c.policy.Nodes = d.nodesOf(moves.Float64), map[*G.Node]Class{}
		maps.Copy(c.policy.Nodes, s.policy.Nodes)
		for _, n := range d.nodesOf(moves.FP32) {
			c.policy.Nodes[n] = FP32
		}
		return c
	}
	moves, err := narrowed.Search(trials, func(moves check.Moves) (bool, error) {
		return s.try(with(moves), slices.DeleteFunc(slices.Clone(half), d.nodesOf(moves.FP32).Contains))
	})
	if err != nil {
		return err
	}
	s.chosen = with(moves)
	s.report.Kept, s.report.Float64 = s.kept(d.nodesOf(moves.FP32)), s.chosen.float64
	score, err := s.trial(s.chosen)
	if s.report.Error = score.reported; err == nil && !score.passes && s.samples != nil {
		return fmt.Errorf("what the policy itself puts in half precision gives an error of %.3g, past the tolerance", score.size)
	}
	return err
}

func (s *search) keepOutOfFP8() error {
	d, err := s.draft(s.chosen)
	if err != nil {
		return err
	}
	trials := math.MaxInt
	if s.byVariation = s.samples == nil; s.byVariation { // or else the samples' own tolerance says what FP8 may cost
		trials = maxTrials
	}
	// With no node widened, allInFP8 has already tried this choice.
	if isWidened := len(s.report.Kept)+len(s.report.Float64) > 0; s.byVariation && isWidened {
		if score, err := s.score(d); err != nil || score.passes {
			return err
		}
	}
	c := s.chosen
	s.chosen.notFP8, err = check.Needed(d.scalable, trials, func(kept []*G.Node) (bool, error) {
		c.notFP8 = kept
		return s.try(c, slices.DeleteFunc(slices.Clone(d.scalable), c.notFP8.Contains))
	})
	s.report.KeptWeights = s.kept(s.chosen.notFP8)
	return err
}

// try takes the nodes that are narrow in this trial.
func (s *search) try(c choice, narrow G.Nodes) (passes bool, err error) {
	score, err := s.trial(c)
	if score.hasRoom {
		s.report.Error = score.reported
		return true, err
	}
	for _, n := range narrow {
		s.errorWith[n] = score.size
	}
	return false, err
}

func (s *search) kept(nodes G.Nodes) (all []Kept) {
	for _, n := range nodes {
		all = append(all, Kept{n, cmp.Or(s.errorWith[n], s.firstError)})
	}
	return all
}

func (s *search) trial(c choice) (score, error) {
	d, err := s.draft(c)
	if err != nil {
		return score{}, err
	}
	return s.score(d)
}

// score finishes the draft.
func (s *search) score(d *draft) (result score, err error) {
	if err = d.finish(); errors.Is(err, store.ErrOverflow) {
		result, err = score{size: math.Inf(1), reported: math.Inf(1)}, nil
	} else if err == nil {
		result, err = s.compare(d.Model)
	}
	s.firstError = cmp.Or(s.firstError, result.size)
	return result, err
}
