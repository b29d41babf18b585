package casting

import (
	"errors"
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
)

// Report is what a conversion found. Unlike a Model, it holds on to the graph.
type Report struct {
	// Policy is the policy that was given, with the kept nodes added.
	Policy Policy
	// Kept is the products and lookups that stay in fp32, since half precision changed the outputs.
	Kept []Kept
	// Float64 is the nodes between products that stay in float64, since fp32 changed them.
	Float64 G.Nodes
	// KeptWeights is the weights that stay in half precision, since FP8 changed the outputs.
	KeptWeights []Kept
	// Error is the largest error on the samples, as WithSamples measures it, or NaN without any.
	Error float64
}

// Kept is a node that stays in a wider format.
type Kept struct {
	Node *G.Node
	// Error is what the error became with the node in the narrower one. It is +Inf if a
	// number overflowed.
	Error float64
}

// String lists the kept nodes, with the reasons.
func (r *Report) String() string {
	text := fmt.Sprintf("largest error on the samples: %.3g", r.Error)
	if math.IsNaN(r.Error) {
		text = "converted without samples"
	}
	if !math.IsNaN(r.Error) || len(r.Kept) > 0 {
		text += fmt.Sprintf("; nodes kept in fp32: %d", len(r.Kept))
	}
	text += "\n" + listKept(r.Kept)
	if len(r.Float64) > 0 {
		text += fmt.Sprintf("nodes kept in float64: %d\n", len(r.Float64))
	}
	for _, n := range r.Float64 {
		text += fmt.Sprintf("  %s\n", importer.Name{Node: n}.Label())
	}
	if len(r.KeptWeights) > 0 {
		text += fmt.Sprintf("weights kept out of FP8: %d\n", len(r.KeptWeights)) + listKept(r.KeptWeights)
	}
	return text
}

func listKept(all []Kept) (text string) {
	for _, kept := range all {
		why := fmt.Sprintf("the error would be %.3g", kept.Error)
		if math.IsInf(kept.Error, 0) {
			why = "a number would overflow"
		}
		text += fmt.Sprintf("  %s: %s\n", importer.Name{Node: kept.Node}.Label(), why)
	}
	return text
}

// ConvertModel makes a half-precision model that computes the outputs from the inputs. Every other
// input node that the outputs need is a weight, and must have its value. Dropout and batch
// normalisation are in evaluation mode. The graph stays as it is, and can be dropped afterwards.
//
// The model is compared with the declared dtypes, on the samples or else on the values that the inputs hold,
// and the nodes that would change its outputs stay in a wider type. In a float64 graph, so does the work before the
// first product and after the last.
func ConvertModel(inputs, outputs G.Nodes, opts ...Option) (_ *Model, _ *Report, err error) {
	defer named(&err)
	c, err := newConfig(opts)
	s := search{signature: signature{inputs: inputs, outputs: outputs}, config: c}
	if err := errors.Join(err, s.check()); err != nil {
		return nil, nil, err
	}
	if err := s.addSizes(c); err != nil {
		return nil, nil, err
	}
	s.report.Error = math.NaN()
	d, err := s.run()
	if err != nil {
		return nil, nil, err
	}
	if err := s.checkReshapes(); err != nil {
		return nil, nil, err
	}
	if s.report.Policy = s.chosen.policy; c.samples == nil {
		s.report.Error = math.NaN()
	}
	if err := d.module.CheckStatistics(); err != nil {
		return nil, nil, err
	}
	d.module.Untrained().Warn()
	if err := d.settle(); err != nil {
		return nil, nil, err
	}
	report := s.report // a pointer into s would keep the samples alive
	return d.Model, &report, nil
}
