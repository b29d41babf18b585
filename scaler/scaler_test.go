package scaler_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/scaler"
)

func dynamic(t require.TestingT, opts ...scaler.Option) *scaler.Scaler {
	s, err := scaler.Dynamic(opts...)
	require.NoError(t, err)
	return s
}

func TestFollowsPyTorch(t *testing.T) {
	data, err := os.ReadFile("testdata/gradscaler.json")
	require.NoError(t, err)
	type change struct {
		Step  int
		Scale float64
	}
	var recorded struct {
		Traces []struct {
			Initial, Growth, Backoff float64
			Interval                 int
			Finite                   string
			Changes                  []change
		}
	}
	require.NoError(t, json.Unmarshal(data, &recorded))
	require.Len(t, recorded.Traces, 4)
	for i, trace := range recorded.Traces {
		s := dynamic(t)
		if i > 0 { // the first trace has the defaults
			s = dynamic(t, scaler.WithInitialScale(trace.Initial), scaler.WithGrowthFactor(trace.Growth),
				scaler.WithBackoffFactor(trace.Backoff), scaler.WithGrowthInterval(trace.Interval))
		}
		var changes []change
		for step, finite := range trace.Finite {
			before := s.Scale()
			if s.Update(finite == '1'); s.Scale() != before {
				changes = append(changes, change{step, s.Scale()})
			}
		}
		require.NotEmpty(t, changes)
		require.Equal(t, trace.Changes, changes)
	}
}

func TestHysteresis(t *testing.T) {
	s := dynamic(t, scaler.WithInitialScale(8), scaler.WithHysteresis(2), scaler.WithGrowthInterval(2))
	var scales []float64
	for _, finite := range []bool{false, true, false, false, true, true, false, false} {
		s.Update(finite)
		scales = append(scales, s.Scale())
	}
	require.Equal(t, []float64{8, 8, 4, 4, 4, 8, 8, 4}, scales)
}

func TestAnOverflowEndsARunOfCleanSteps(t *testing.T) {
	s := dynamic(t, scaler.WithInitialScale(8), scaler.WithHysteresis(2), scaler.WithGrowthInterval(2))
	for _, finite := range []bool{true, false, true} {
		s.Update(finite)
	}
	require.Equal(t, scaler.State{Scale: 8, CleanSteps: 1, Overflows: 1}, s.State())
}

func TestStaysInBoundsAndResumes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		opts := []scaler.Option{
			scaler.WithBounds(1, 64), scaler.WithGrowthInterval(rapid.IntRange(1, 3).Draw(t, "interval")),
			scaler.WithHysteresis(rapid.IntRange(1, 3).Draw(t, "hysteresis")),
		}
		steady, resumed := dynamic(t, opts...), dynamic(t, opts...)
		fixed, err := scaler.Fixed(0.1)
		require.NoError(t, err)
		none := scaler.None()
		for _, finite := range rapid.SliceOf(rapid.Bool()).Draw(t, "steps") {
			state := resumed.State()
			resumed = dynamic(t, opts...)
			require.NoError(t, resumed.Restore(state))
			for _, s := range []*scaler.Scaler{steady, resumed, fixed, none} {
				s.Update(finite)
			}
			require.Equal(t, steady.State(), resumed.State())
			require.True(t, 1 <= steady.Scale() && steady.Scale() <= 64)
			require.Equal(t, [2]float64{0.1, 1}, [2]float64{fixed.Scale(), none.Scale()})
		}
	})
}

func TestSenselessSettings(t *testing.T) {
	for want, opt := range map[string]scaler.Option{
		"initial scale 0": scaler.WithInitialScale(0), "initial scale NaN": scaler.WithInitialScale(math.NaN()),
		"growth factor": scaler.WithGrowthFactor(1), "backoff factor": scaler.WithBackoffFactor(1), "nil": nil,
		"interval": scaler.WithGrowthInterval(0), "hysteresis": scaler.WithHysteresis(0), "bounds": scaler.WithBounds(4, 2),
	} {
		_, err := scaler.Dynamic(opt)
		require.ErrorContains(t, err, want)
	}
	_, err := scaler.Fixed(math.Inf(1))
	require.ErrorContains(t, err, "+Inf")
	require.ErrorContains(t, scaler.None().Restore(scaler.State{}), "not the state")
}

func ExampleDynamic() {
	s, _ := scaler.Dynamic(scaler.WithGrowthInterval(2))
	for _, finite := range []bool{false, true, true} {
		s.Update(finite)
		fmt.Println(s.Scale())
	}
	// Output:
	// 32768
	// 32768
	// 65536
}
