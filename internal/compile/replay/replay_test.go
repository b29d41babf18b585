package replay

import (
	"fmt"
	"hash/fnv"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/ampgorgonia/amp/internal/seeded"
)

// randomProgram has buffers with several writers, and steps with several results.
func randomProgram(t *rapid.T) Program {
	steps := rapid.IntRange(1, 60).Draw(t, "steps")
	p := Program{Forward: rapid.IntRange(0, steps).Draw(t, "forward")}
	var read []bool
	for range steps {
		step := Step{Once: rapid.IntRange(0, 9).Draw(t, "once") == 9}
		for range min(len(read), rapid.IntRange(0, 4).Draw(t, "operands")) {
			buffer := len(read) - 1 - rapid.IntRange(0, len(read)-1).Draw(t, "age")
			switch {
			case slices.Contains(step.Reads, buffer) || slices.Contains(step.Writes, buffer):
			case !read[buffer] && rapid.Bool().Draw(t, "adds"):
				step.Writes = append(step.Writes, buffer)
			default:
				step.Reads, read[buffer] = append(step.Reads, buffer), true
			}
		}
		for range rapid.IntRange(1, 2).Draw(t, "results") {
			step.Writes, read = append(step.Writes, len(read)), append(read, false)
			p.Sizes = append(p.Sizes, 64*rapid.IntRange(1, 8).Draw(t, "size"))
		}
		p.Steps = append(p.Steps, step)
	}
	return p
}

// execute returns a hash of what each step has read from the arena. The first writer of a buffer
// replaces what is there, and the others add to it.
func execute(t require.TestingT, p Program, plan *Plan) []uint64 {
	arena, seen, begun := make([]uint64, plan.Size/64), []uint64{}, map[int]int{}
	for _, run := range plan.Runs {
		memory := func(buffer int) []uint64 { return arena[plan.Offsets[run.Copy[buffer]]/64:][:p.Sizes[buffer]/64] }
		sum := fnv.New64()
		_, _ = fmt.Fprint(sum, run.Step)
		for _, buffer := range p.Steps[run.Step].Reads {
			_, _ = fmt.Fprint(sum, memory(buffer))
		}
		for _, buffer := range p.Steps[run.Step].Writes {
			if first, found := begun[buffer]; !found || first == run.Step {
				begun[buffer] = run.Step
				clear(memory(buffer))
			}
			for i := range memory(buffer) {
				memory(buffer)[i] = 3*memory(buffer)[i] + sum.Sum64() + uint64(buffer)
			}
		}
		if run.Repeated {
			require.False(t, p.Steps[run.Step].Once)
			require.Equal(t, seen[run.Step], sum.Sum64())
		} else {
			seen = append(seen, sum.Sum64())
		}
	}
	return seen
}

func TestEveryStepReadsWhatItWouldHave(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := randomProgram(t)
		plain, least := Fit(p, 1<<30), Fit(p, 0)
		require.Len(t, plain.Runs, len(p.Steps))
		require.LessOrEqual(t, len(least.Runs), len(p.Steps)+p.Forward)
		budget := rapid.IntRange(least.Size, plain.Size).Draw(t, "budget")
		for _, plan := range []*Plan{least, Fit(p, budget)} {
			require.LessOrEqual(t, plan.Size, budget)
			require.Equal(t, execute(t, p, plain), execute(t, p, plan))
		}
		require.Equal(t, least.Size, Fit(p, least.Size).Size)
		require.Equal(t, least.Size, Fit(p, least.Size-1).Size)
	})
}

func TestAChainNeedsTheRootOfItsLength(t *testing.T) {
	const layers = 400
	p := Program{Forward: layers, Sizes: slices.Repeat([]int{64}, 2*layers), Steps: []Step{{Writes: []int{0}}}}
	for i := 1; i < 2*layers; i++ {
		step := Step{Reads: []int{i - 1}, Writes: []int{i}}
		if i > layers {
			step.Reads = append(step.Reads, 2*layers-1-i)
		}
		p.Steps = append(p.Steps, step)
	}
	require.LessOrEqual(t, Fit(p, 0).Size/64, 33) // √(2·400), and the backward pass's own
	require.Less(t, len(Fit(p, 64*layers*3/4).Runs), 2*layers+layers*3/10)
}
