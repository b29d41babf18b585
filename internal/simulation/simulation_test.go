package simulation

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/ampgorgonia/amp/internal/seeded"
)

const ms = time.Millisecond

func step(tasks int, then ...int32) Step {
	return Step{Jobs: [][]time.Duration{slices.Repeat([]time.Duration{ms}, tasks)}, Then: then}
}

func TestTimesThatCanBeWorkedOutByHand(t *testing.T) {
	loading := step(4)
	loading.Bytes = 5e6
	for name, c := range map[string]struct {
		steps     []Step
		bandwidth float64
		want      time.Duration
	}{
		"one task":              {[]Step{step(1)}, 0, ms},
		"a barrier":             {[]Step{step(4)}, 0, ms + 2*Signal},
		"a task too many":       {[]Step{step(5)}, 0, 2 * ms},
		"a chain":               {[]Step{step(1, 1), step(1, 2), step(1)}, 0, 3 * ms},
		"side by side":          {[]Step{step(1), step(1), step(1)}, 0, ms + Signal},
		"a fork and a join":     {[]Step{step(1, 1, 2), step(1, 3), step(1, 3), step(1)}, 0, 3*ms + Signal},
		"a serial part":         {[]Step{{Serial: ms, Jobs: step(1).Jobs}}, 0, 2 * ms},
		"a slow memory":         {[]Step{loading}, 1e9, 5 * ms},
		"one memory for both":   {[]Step{loading, loading}, 1e9, 10 * ms},
		"a memory that is fast": {[]Step{loading}, 1e12, ms + 2*Signal},
	} {
		require.Equal(t, c.want+ms, Trace{Threads: 4, Runs: [][]Step{c.steps}, Serial: ms}.Time(c.bandwidth), name)
	}
}

func TestNoTraceBeatsItsWorkOrItsLongestChain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		steps, threads := make([]Step, rapid.IntRange(1, 20).Draw(t, "steps")), rapid.IntRange(1, 9).Draw(t, "threads")
		var work time.Duration
		ends := make([]time.Duration, len(steps))
		for i := range steps {
			for _, tasks := range rapid.SliceOfN(rapid.SliceOfN(rapid.Int64Range(1, 1e6), 1, 12), 0, 3).Draw(t, "jobs") {
				var job []time.Duration
				for _, task := range tasks {
					job, work = append(job, time.Duration(task)), work+time.Duration(task)
				}
				steps[i].Jobs, ends[i] = append(steps[i].Jobs, job), ends[i]+slices.Max(job)
			}
			for later := i + 1; later < len(steps); later++ {
				if rapid.IntRange(0, 4).Draw(t, "waits") == 0 {
					steps[i].Then, ends[later] = append(steps[i].Then, int32(later)), max(ends[later], ends[i])
				}
			}
		}
		got := Trace{Threads: threads, Runs: [][]Step{steps}}.Time(0)
		require.GreaterOrEqual(t, got, max(work/time.Duration(threads), slices.Max(ends)))
		require.LessOrEqual(t, got, work+time.Duration(8*len(steps))*Signal)
	})
}

func TestTheMedianLeavesOutHiccupsAndOtherWork(t *testing.T) {
	of := func(tasks ...time.Duration) Trace {
		return Trace{Threads: 1, Runs: [][]Step{{{Jobs: [][]time.Duration{tasks}}}}}
	}
	require.Equal(t, of(2, 5), Median([]Trace{of(1, 90), of(7), of(2, 4), of(80, 5)}))
}
