//go:build !oldgorgonia

package differential

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/seeded"
)

// How much of a program is changed.
const (
	oneLine  = "one line"
	twoLines = "two lines"
	// bothSteps steps each solver now by its own Step, now by ours.
	bothSteps = "both steps"
)

type variant struct {
	lines string
	ranks int
	// sharding is ZeRO's stage.
	sharding int
}

// script is a random program, which stock gorgonia and we can both play.
type script struct {
	variant
	dtype                   tensor.Dtype
	stages                  []stage
	sliced, dataHasGradient bool
	// options is that of every machine, unless they are mixed. Then some stay stock's, too.
	options     optionSet
	mixed       bool
	solverKinds []solverKind
	moves       []move
}

// move is an action, which is passed over unless the program is ready for it.
type move struct {
	action
	seed uint64
}

func (s *script) tolerance() float64 {
	switch {
	case s.dtype == tensor.Float32:
		return 2e-4
	case s.lines != oneLine: // the fused update has fp32 moments
		return 2e-6
	}
	return 1e-9
}

func (s *script) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%v, stages %v, sliced %v, gradient of the data %v\n", s.dtype, s.stages, s.sliced, s.dataHasGradient)
	fmt.Fprintf(&text, "options %q, mixed %v, solvers %v\n", s.options, s.mixed, s.solverKinds)
	for i, m := range s.moves {
		fmt.Fprintf(&text, "%d: %s\n", i, m.name)
	}
	return text.String()
}

func drawOne[T any](r *rand.Rand, all []T) T { return all[r.IntN(len(all))] }

func (v variant) actions() []action {
	return slices.DeleteFunc(slices.Clone(actions), func(a action) bool { return a.fits != nil && !a.fits(v) })
}

func (v variant) draw(r *rand.Rand, dtype tensor.Dtype) *script {
	s := &script{variant: v, dtype: dtype, stages: []stage{stages[0]}, options: drawOne(r, optionSets)}
	if v.ranks > 1 && v.lines != twoLines && s.options.name == someDuals {
		s.options = optionSets[0] // ranks refuse that only in the run after the solver's own Step
	}
	if v.sharding > 1 {
		s.options = optionSets[2]
	}
	s.sliced = r.IntN(2) == 0
	s.dataHasGradient = r.IntN(2) == 0
	s.mixed = r.IntN(3) == 0 && v.ranks == 1 // stock machines know no ranks
	for range r.IntN(5) {
		s.stages = append(s.stages, drawOne(r, stages))
	}
	if r.IntN(2) == 0 {
		s.stages = slices.Insert(s.stages, 1+r.IntN(len(s.stages)), normStage)
	}
	s.stages = append(s.stages, drawOne(r, heads))
	for range 1 + r.IntN(2) {
		s.solverKinds = append(s.solverKinds, drawOne(r, solverKinds))
	}
	for range 16 {
		s.moves = append(s.moves, move{drawOne(r, v.actions()), r.Uint64()})
		if r.IntN(3) == 0 {
			s.moves = append(s.moves, move{train, r.Uint64()})
		}
	}
	// These show what the moves before them have done to the solvers.
	s.moves = append(s.moves, move{train, r.Uint64()})
	return s
}

// compare returns the actions that were done, and the first difference from stock.
func (s *script) compare(t *testing.T, folder string) ([]string, error) {
	want := s.play(false, folder)
	for _, r := range want {
		require.NoError(t, r.failure, "stock fails on\n%v", s)
	}
	got := s.play(true, folder)
	if s.isRightlyRefused(got[0].failure) {
		for rank := range want {
			want[rank].readings = want[rank].readings[:len(got[0].readings)]
			got[rank].failure = nil
		}
	}
	return got[0].done, firstDifference(want, got, s.tolerance())
}

// isRightlyRefused reports whether the error is that for a step of a weight which G.BindDualValues has
// left out. Ranks take that for data. Or else it is for data under a moving slice, which is just like a table until it has varied.
func (s *script) isRightlyRefused(err error) bool {
	says := func(text string) bool { return err != nil && strings.Contains(err.Error(), text) }
	return s.ranks > 1 && s.options.name == someDuals && says("name them all with G.BindDualValues") || s.sliced && says(`lacks the untrained weight "data"`)
}

// reduced leaves out the moves and the stages without which s differs from stock too.
func (s *script) reduced(t *testing.T, folder string) *script {
	try := func(shorter script) {
		if _, err := shorter.compare(t, folder); err != nil {
			s = &shorter
		}
	}
	for range 2 {
		for i := len(s.moves) - 1; i >= 0; i-- {
			shorter := *s
			shorter.moves = slices.Delete(slices.Clone(s.moves), i, i+1)
			try(shorter)
		}
		for i := len(s.stages) - 2; i > 0; i-- {
			shorter := *s
			shorter.stages = slices.Delete(slices.Clone(s.stages), i, i+1)
			try(shorter)
		}
	}
	return s
}

// mostFailures keeps a failing run short, since reducing a program takes seconds.
const mostFailures = 3

func (v variant) check(t *testing.T, r *rand.Rand) {
	folder := t.TempDir()
	compared := map[string]int{}
	isMissing := func(a action) bool { return compared[a.name] == 0 }
	least := seeded.Size(8, 200)
	programs, failures := 0, 0
	// A small sample may lack an action, so it grows until it has all.
	for programs < least || programs < 10*least && slices.ContainsFunc(v.actions(), isMissing) {
		s := v.draw(r, []tensor.Dtype{tensor.Float64, tensor.Float32}[programs%2])
		done, err := s.compare(t, folder)
		if err != nil {
			s = s.reduced(t, folder)
			_, reducedErr := s.compare(t, folder)
			t.Errorf("program %d: %v\n\nreduced:\n%v%v", programs, err, s, reducedErr)
			failures++
		}
		if failures == mostFailures {
			return
		}
		for _, name := range done {
			compared[name]++
		}
		programs++
	}
	t.Logf("%d programs: %v", programs, compared)
	for _, a := range v.actions() {
		assert.Positive(t, compared[a.name], "no program has done %q", a.name)
	}
}

// Each script is played twice: as it is, and with our lines. We follow v0.9.18: v0.9.16 overwrites the
// results that a program has kept.
func TestRandomProgramsDoWhatStockDoes(t *testing.T) {
	var stream uint64
	for _, lines := range []string{oneLine, twoLines, bothSteps} {
		for _, ranks := range []int{1, 2} {
			stream++
			t.Run(fmt.Sprintf("%s/%d ranks", lines, ranks), func(t *testing.T) {
				variant{lines, ranks, 1}.check(t, seeded.Rand(stream))
			})
		}
	}
	for _, sharding := range []int{2, 3} {
		stream++
		t.Run(fmt.Sprint("stage ", sharding), func(t *testing.T) { variant{twoLines, 2, sharding}.check(t, seeded.Rand(stream)) })
	}
}
