package casting

import (
	"errors"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// fp8Tolerance lets through the few digits that were asked for, and no output that has lost its meaning.
const fp8Tolerance = 0.5

// judge compares models with what the declared dtypes give on some batches.
type judge struct {
	batches [][]G.Value
	// want holds each output for each batch.
	want  [][]G.Value
	kinds []check.Kind
	// byMagnitude is the tolerance of WithSamples, or NaN. byVariation asks for the check of a machine.
	byMagnitude float64
	byVariation bool
	limits      check.Tolerance
}

// score is how one model does.
type score struct {
	passes, hasRoom bool
	// size is the error that has decided, and reported that of a Report.
	size, reported float64
}

// newJudge returns nil if there is nothing to compare, or nothing to compare on.
func (s *search) newJudge(narrowed check.Narrowed) (*judge, error) {
	j := &judge{batches: s.samples, byMagnitude: s.tolerance, byVariation: true, limits: check.Default}
	j.limits.Values = max(j.limits.Values, s.tolerance)
	if s.samples == nil {
		var held []G.Value
		for _, n := range s.inputs[:len(s.inputs)-len(s.sizes.States)] {
			held = append(held, n.Value())
		}
		if narrowed.IsEmpty() || slices.ContainsFunc(held, func(v G.Value) bool { return tensors.IsNil(v) }) {
			return nil, nil
		}
		j.batches, j.byMagnitude = [][]G.Value{held}, math.NaN()
		if s.weights.IsFP8() {
			j.limits.Values = fp8Tolerance
		}
	}
	declared, err := s.draft(choice{format: mem.F32, narrowing: autocast.Nowhere})
	if err != nil {
		return nil, err
	}
	declared.borrows = true
	if err := declared.finish(); err != nil {
		return nil, err
	}
	kinds := check.Kinds(declared.module.Graph)
	for _, out := range declared.module.Graph.Outputs {
		j.kinds = append(j.kinds, kinds[out.Value.ID])
	}
	if j.want, err = j.outputsOf(declared.Model); s.samples == nil && err != nil {
		return nil, nil //nolint:nilerr // the inputs hold leftovers, on which the graph does not run either
	}
	if err == nil && s.samples != nil && math.IsInf(j.distance(declared.Model, j.want), 0) {
		return nil, errors.New("the samples give NaN in the declared dtype")
	}
	return j, err
}

func (j *judge) outputsOf(m *Model) ([][]G.Value, error) {
	m.Seed(0) // so that all draw the same
	return m.trial(j.batches)
}

func (j *judge) compare(m *Model) (score, error) {
	got, err := j.outputsOf(m)
	if err != nil {
		return score{}, err
	}
	s := score{passes: true, hasRoom: true, reported: math.NaN()}
	hasSamples := !math.IsNaN(j.byMagnitude)
	if hasSamples {
		s.reported = j.distance(m, got)
		s.size, s.passes = s.reported, s.reported <= j.byMagnitude
	}
	judgeTogether := func(first, end int) {
		if s.passes && j.byVariation {
			verdict := check.Compare(m.host, j.results(m, got[first:end]), j.results(m, j.want[first:end]), j.limits, 0)
			s.size, s.passes, s.hasRoom = verdict.Worst.Size, verdict.Passes(), verdict.HasRoom()
		}
	}
	for i := range got {
		judgeTogether(i, i+1)
	}
	if len(got) > 1 { // samples of few rows show only together how an output varies
		judgeTogether(0, len(got))
	}
	s.hasRoom = s.passes && (s.hasRoom || hasSamples)
	return s, nil
}

// results stacks each output of some samples, or joins its rows if their numbers differ.
func (j *judge) results(m *Model, samples [][]G.Value) (all []check.Result) {
	for i, first := range samples[0] {
		var joined []byte
		var view mem.View
		for _, outputs := range samples {
			view, _ = tensors.View(outputs[i]) // which the model has made
			joined = append(joined, mem.As[byte](view.Buffer)...)
		}
		elements := mem.Alloc(view.Type, len(joined)/view.Type.Size())
		copy(mem.As[byte](elements), joined)
		row := []int(first.Shape())
		differs := func(outputs []G.Value) bool { return !slices.Equal(outputs[i].Shape(), first.Shape()) }
		if len(row) > 1 && (len(samples) == 1 || slices.ContainsFunc(samples, differs)) {
			row = row[1:]
		}
		// Where a length varies, a row is the axes after it.
		for slices.ContainsFunc(samples, func(outputs []G.Value) bool { return !endsWith(outputs[i].Shape(), row) }) {
			row = row[1:]
		}
		shape := append([]int{elements.Len / mem.Count(row)}, row...)
		all = append(all, check.NewResult(m.host, &check.Output{Value: &ir.Value{Shape: shape}, Kind: j.kinds[i]}, elements))
	}
	return all
}

func endsWith(shape, end []int) bool {
	return len(end) <= len(shape) && slices.Equal(shape[len(shape)-len(end):], end)
}

// distance is the largest error, as a share of its output's largest magnitude.
func (j *judge) distance(m *Model, got [][]G.Value) (worst float64) {
	numbers := func(value G.Value) []float64 {
		view, _ := tensors.View(value)
		if view.Type == mem.Bytes {
			return nil
		}
		all := make([]float64, view.Len)
		m.host.Copy(mem.Of(mem.F64, all).Whole(), view)
		return all
	}
	all := slices.Concat(got...)
	for i, want := range slices.Concat(j.want...) {
		have, off, scale := numbers(all[i]), 0.0, math.SmallestNonzeroFloat64
		for at, x := range numbers(want) {
			if have[at] != x {
				off = max(off, math.Abs(have[at]-x))
			}
			if math.Abs(x) <= math.MaxFloat64 {
				scale = max(scale, math.Abs(x))
			}
		}
		if worst = max(worst, off/scale); math.IsNaN(worst) {
			return math.Inf(1)
		}
	}
	return worst
}
