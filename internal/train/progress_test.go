package train

import (
	"math"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/kernels/cpu"
	"github.com/ampgorgonia/amp/scaler"
)

func statisticsOf(mean, variance float64) Statistics {
	return Statistics{mem.Of(mem.F64, []float64{mean}), mem.Of(mem.F64, []float64{variance})}
}

func (s Statistics) numbers() [2]float64 { return [2]float64{at(s[Mean], 0), at(s[Variance], 0)} }

func (p *Progress) runAndStep(window Window) {
	p.CountRun()
	p.Overflow, p.TooLarge, p.Cured = window.Overflow, window.TooLarge, window.Cured
	p.EndStep(0)
}

func TestTheStreakCountsSkipsThatNothingCured(t *testing.T) {
	p := NewProgress(new(Course), nil, 0)
	var streaks []int
	for _, window := range []Window{{Overflow: true}, {Overflow: true}, {Overflow: true, Cured: true}, {Overflow: true}, {}} {
		p.runAndStep(window)
		streaks = append(streaks, p.Streak)
	}
	require.Equal(t, []int{1, 2, 0, 1, 0}, streaks)
	require.Equal(t, []int{5, 4}, []int{p.Steps, p.Skipped})
}

func TestTwoSolversCountAsOneStep(t *testing.T) {
	for name, overflows := range map[string][2]bool{"both skip": {true, true}, "only the second skips": {false, true}} {
		p := NewProgress(new(Course), nil, 0)
		p.runAndStep(Window{Overflow: overflows[0]})
		p.Overflow = overflows[1]
		p.EndStep(0)
		require.Equal(t, []any{1, 1, true}, []any{p.Steps, p.Skipped, p.LastSkipped}, name)
	}
}

func TestOnlyFiniteStatisticsAreBlended(t *testing.T) {
	p, running := NewProgress(new(Course), nil, 0), statisticsOf(2, 4)
	p.Blend(running, statisticsOf(math.NaN(), 1), 0.5)
	p.Blend(running, statisticsOf(1, math.Inf(1)), 0.5)
	p.Blend(running, statisticsOf(4, 8), 0.25)
	require.Equal(t, [2]float64{2.5, 5}, running.numbers())
}

// Each field gets a value that is not zero, so that one which the table lacks is noticed.
func TestACheckpointHoldsAllProgress(t *testing.T) {
	newProgress := func() *Progress {
		s, err := scaler.Dynamic()
		require.NoError(t, err)
		p := NewProgress(new(Course), s, 0)
		p.Shard.Others = 1
		return p
	}
	saved, loaded, path := newProgress(), newProgress(), filepath.Join(t.TempDir(), "file")
	saved.Scaling.Update(false)
	saved.Healed, saved.Widened, saved.Metadata = []string{"node"}, []string{"other"}, map[string]string{"epoch": "3"}
	for _, part := range []any{saved, saved.Course, &saved.Window} {
		for _, field := range reflect.ValueOf(part).Elem().Fields() {
			switch {
			case field.Kind() == reflect.Bool:
				field.SetBool(true)
			case field.CanInt():
				field.SetInt(7)
			case field.CanUint():
				field.SetUint(9)
			}
		}
	}
	host, err := cpu.Backend()
	require.NoError(t, err)
	require.NoError(t, Table{Fields: saved.Fields()}.SaveCheckpoint(host, path))
	stored, err := store.Load(path)
	require.NoError(t, err)
	file, err := NewCheckpoint(stored)
	require.NoError(t, err)
	set, err := file.Match(host, Table{Fields: loaded.Fields()})
	require.NoError(t, err)
	require.NoError(t, set())
	require.Equal(t, saved, loaded)
}
