package parallel

import (
	"errors"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/update"
	"github.com/ampgorgonia/amp/kernels/cpu"
	"github.com/ampgorgonia/amp/scaler"
)

// rank is one rank's model. Its goroutine is not the test's, so it uses assert, and never require.
type rank struct {
	*Team
	*state.Training
	t      *testing.T
	member state.Member
	w, v   *state.Param
}

// onRanks gives each rank the weights w and v, of one element. It has yet to join.
func onRanks(t *testing.T, size int, body func(r *rank)) {
	host, err := cpu.Backend()
	require.NoError(t, err)
	clustertest.Run(size, func(link *clustertest.Rank) {
		r := &rank{Training: state.NewTraining(false, uint64(7+link.Rank())), t: t}
		r.Team = NewTeam(link.Group(), r.Training)
		r.Residence = state.NewResidence(host, host)
		r.Shard, r.Scaling.Default = link.Group().Shard(), true
		r.member.Owner = state.NewOwner(new(state.Shelf))
		r.Training.Join(&r.member)
		r.w, r.v = r.add("w", state.Common, mem.F32, r.pick(1, 2, 3)), r.add("v", state.Common, mem.F32, 5)
		body(r)
	})
}

// pick returns this rank's number.
func (r *rank) pick(numbers ...float32) float32 { return numbers[r.Rank()] }

func (r *rank) add(name string, role state.Role, t mem.Type, number float32) *state.Param {
	p := state.NewParam(state.Key{Owner: r.member.Owner, ID: int64(len(r.member.Params))}, &state.Tensor{Name: name, Shape: []int{1}, Type: t})
	p.Role = role
	p.Weight.Bind(mem.Alloc(t, 1).Whole())
	p.Gradient.Bind(mem.Alloc(t, 1).Whole())
	r.set(p.Weight, number)
	r.member.Params = append(r.member.Params, p)
	return p
}

func (r *rank) set(t *state.Tensor, number float32) {
	r.Residence.Host().Copy(t.Home(), mem.Of(mem.F32, []float32{number}).Whole())
}

func (r *rank) get(t *state.Tensor) float32 {
	number := make([]float32, 1)
	r.Residence.Host().Copy(mem.Of(mem.F32, number).Whole(), t.Home())
	return number[0]
}

func (r *rank) expect(want float32, t *state.Tensor) {
	r.t.Helper()
	assert.Equal(r.t, want, r.get(t), "%s on rank %d", t.Name, r.Rank())
}

func (r *rank) tryJoin() error {
	return r.Team.Join(Model{RoleOf: func(p *state.Param) state.Role { return p.Role }})
}

func (r *rank) join() { assert.NoError(r.t, r.tryJoin()) }

// run does what the engine does before an exchange. Every parameter gets the same gradient.
func (r *rank) run(gradient float32) {
	r.BeginRun(true)
	r.WindowRuns++
	r.Unaveraged = true
	for _, p := range r.Params() {
		if p.Replaced {
			r.set(p.Gradient, 0)
			p.Faulty = false
		}
		r.set(p.Gradient, r.get(p.Gradient)+gradient)
	}
	r.TooLarge = r.TooLarge && r.HasFaults()
	r.CountRun()
}

func (r *rank) fault(p *state.Param) { assert.NoError(r.t, r.MarkFaulty(r.Residence, p)) }

func (r *rank) exchange() { assert.NoError(r.t, r.NewExchange().AfterRun(nil)) }

func (r *rank) meetForStep(repeat func() error, params ...*state.Param) error {
	return r.MeetForStep(params, make([]update.Settings, len(params)), math.Inf(1), repeat)
}

func (r *rank) meet() { assert.NoError(r.t, r.meetForStep(nil, r.w, r.v)) }

func TestJoinSpreadsTheWeightsAndTheSeedOfRankZero(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		r.join()
		assert.True(t, r.HasJoined())
		r.expect(1, r.w.Weight)
		assert.EqualValues(t, 7, r.Progress.Seed)
	})
}

func TestJoinRefusesModelsThatDiffer(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.add([]string{"a", "b"}[r.Rank()], state.Common, mem.F32, 0)
		assert.ErrorContains(t, r.tryJoin(), "the ranks' models differ")
		assert.False(t, r.HasJoined())
		r.expect(r.pick(1, 2), r.w.Weight)
	})
}

func TestTheRanksTakeTheLowestScale(t *testing.T) {
	for lowest := range 3 {
		onRanks(t, 3, func(r *rank) {
			r.join()
			own := scaler.State{Scale: float64(r.pick(1024, 4096, 2048)), CleanSteps: 9}
			if r.Rank() == lowest {
				own = scaler.State{Scale: 8, CleanSteps: 2}
			}
			assert.NoError(t, r.Scaler().Restore(own))
			assert.NoError(t, r.Agree(nil))
			assert.Equal(t, scaler.State{Scale: 8, CleanSteps: 2}, r.Scaler().State())
		})
	}
}

func TestTheRanksTakeTheUnionOfFaultsAndMoves(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		sound := r.add("sound", state.Common, mem.F32, 0)
		r.join()
		r.run(r.pick(1, 2, 6))
		switch r.Rank() {
		case 0:
			r.Move(state.Moves{FP32: []string{"b"}})
		case 1:
			r.fault(r.w)
			r.TooLarge = true
			r.Move(state.Moves{FP32: []string{"a", "b"}})
		case 2:
			r.fault(r.v)
			r.Cured = true
			r.Latest.Cause = &state.Cause{Node: "log", Ref: r}
			r.Move(state.Moves{Float64: []string{"c"}})
		}
		r.exchange()
		assert.Equal(t, []bool{true, true, false}, []bool{r.w.Faulty, r.v.Faulty, sound.Faulty})
		r.expect(0, r.w.Gradient)
		r.expect(0, r.v.Gradient)
		r.expect(3, sound.Gradient)
		assert.Equal(t, state.Window{Ran: true, Open: true, TooLarge: true, Cured: true, WindowRuns: 1}, r.Window)
		assert.Equal(t, state.Moves{FP32: []string{"b", "a"}, Float64: []string{"c"}}, r.Moves())
		assert.Equal(t, state.Latest{Cause: &state.Cause{Node: "log"}, Culprit: 2}, r.Latest)
	})
}

func TestARankThatHasNotRunBringsNoFaultFromAnEarlierWindow(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.join()
		r.run(0)
		r.fault(r.w)
		r.TooLarge = true
		r.exchange()
		r.EndStep(true)
		if r.Rank() == 0 {
			r.run(4)
		}
		r.meet()
		r.expect(2, r.w.Gradient)
		assert.False(t, r.HasFaults())
		r.EndStep(false)
		assert.Equal(t, state.Counts{Steps: 2, Skipped: 1}, r.Counts())
		assert.Equal(t, scaler.State{Scale: 32768, CleanSteps: 1}, r.Scaler().State())
		assert.EqualValues(t, 2, r.Progress.Draws)
	})
}

func TestOneRanksErrorReachesAll(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.join()
		r.run(1)
		own := []error{nil, errors.New("bad luck")}[r.Rank()]
		assert.EqualError(t, r.NewExchange().AfterRun(own), []string{"on rank 1: bad luck", "bad luck"}[r.Rank()])
	})
}

func TestGradientsAfterOneRanksExtraRun(t *testing.T) {
	for extra := range 2 {
		onRanks(t, 2, func(r *rank) {
			r.v.Replaced = true
			r.join()
			r.run(r.pick(2, 4))
			r.exchange()
			if r.Rank() == extra {
				r.run(10)
				r.exchange()
			}
			r.meet()
			r.expect((2+4+10)/2, r.w.Gradient)
			r.expect([]float32{(10 + 4) / 2, (2 + 10) / 2}[extra], r.v.Gradient)
		})
	}
}

// rerunAfterOverflow lets rank 0 run again, after the given rank's replaced gradient has overflowed.
func (r *rank) rerunAfterOverflow(culprit int) {
	r.v.Replaced = true
	r.join()
	r.run(r.pick(2, 4))
	if r.Rank() == culprit {
		r.fault(r.v)
		r.TooLarge = true
	}
	r.exchange()
	if r.Rank() == 0 {
		r.run(10)
		r.exchange()
	}
	r.meet()
}

func TestAnExtraRunReplacesOnlyThatRanksFault(t *testing.T) {
	for culprit, want := range []float32{(10 + 4) / 2, 0} {
		onRanks(t, 2, func(r *rank) {
			r.rerunAfterOverflow(culprit)
			assert.Equal(t, culprit == 1, r.v.Faulty)
			r.expect(want, r.v.Gradient)
		})
	}
}

func TestAnOverflowThatWasReplacedLeavesTheScale(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.rerunAfterOverflow(0)
		r.EndStep(r.HasFaults())
		assert.Equal(t, 65536.0, r.Scale())
	})
}

func TestHalfGradientsAreAveragedInFP32IfAnyRankHasASum(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		half := r.add("half", state.Common, mem.BF16, 0)
		r.join()
		r.run(r.pick(256, 258))
		if r.Rank() == 1 {
			assert.NoError(t, half.Widen(r.Residence))
			r.set(half.Sum, 258.5)
		}
		r.exchange()
		r.expect(257.25, half.Exact())
		r.expect(258, half.Gradient)
	})
}

func TestAnExchangeDuringARunWaitsForEachGradient(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.join()
		r.run(0)
		order := []*state.Param{r.v, r.w}
		exchange := r.NewExchange()
		progress, finish := exchange.DuringRun(func(p *state.Param) int { return slices.Index(order, p) })
		for step, p := range order {
			r.set(p.Gradient, r.pick(2, 4)+float32(step))
			progress(step)
		}
		assert.NoError(t, finish())
		assert.NoError(t, exchange.Conclude(nil))
		r.expect(3, r.v.Gradient)
		r.expect(4, r.w.Gradient)
	})
}

func TestStatisticsAreAveragedAndCanBeTakenBack(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		norm := state.NewNorm("bn", state.Statistics{mem.Alloc(mem.F32, 1), mem.Alloc(mem.F32, 1)})
		mean := norm.Running[state.Mean]
		r.set(mean, r.pick(1, 100))
		r.member.Norms = []*state.Norm{norm}
		r.join()
		r.run(1)
		r.ChangeStatistics(norm, func() { r.set(mean, r.pick(2, 6)) })
		r.exchange()
		r.expect(4, mean)
		r.EndStep(true)
		r.expect(1, mean)
	})
}

func TestDataStaysEachRanksOwn(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		data, differing := r.add("data", state.Local, mem.F32, r.pick(1, 2)), r.add("differing", state.Unsure, mem.F32, r.pick(1, 2))
		equal := r.add("equal", state.Unsure, mem.F32, 1)
		dataOnOne := r.add("data on one", []state.Role{state.Unsure, state.Local}[r.Rank()], mem.F32, 1)
		r.join()
		r.run(r.pick(2, 4))
		r.exchange()
		r.expect(r.pick(1, 2), data.Weight)
		r.expect(r.pick(1, 2), differing.Weight)
		for _, p := range []*state.Param{data, differing, dataOnOne} {
			r.expect(r.pick(2, 4), p.Gradient)
		}
		r.expect(3, equal.Gradient)
		assert.ErrorContains(t, r.meetForStep(nil, data), `parameter "data" is not among the weights`)

		assert.NoError(t, r.CheckUndecided())
		r.set(differing.Gradient, 0) // as a solver of the program's would
		assert.ErrorContains(t, r.CheckUndecided(), `input "differing" was taken for each rank's own data`)
	})
}

func TestAStepMakesAWeightOfWhatWasTakenForData(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		p := r.add("p", state.Unsure, mem.F32, r.pick(1, 2))
		r.join()
		run := func() error {
			r.run(r.get(p.Weight) * r.pick(2, 4))
			return r.NewExchange().AfterRun(nil)
		}
		assert.NoError(t, run())
		assert.ErrorContains(t, r.meetForStep(nil, p), "was taken for data")
		assert.NoError(t, r.meetForStep(run, p))
		r.expect(1, p.Weight)
		r.expect(3, p.Gradient)
		r.expect(3, r.w.Gradient)
		assert.EqualValues(t, 1, r.Progress.Draws)
	})
}

func TestRanksThatHavePartedGetAnError(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.join()
		assert.ErrorContains(t, r.meetForStep(nil, r.Params()[r.Rank()]), "the ranks' steps differ")

		r.set(r.w.Weight, r.pick(8, 9))
		r.run(1)
		assert.ErrorContains(t, r.NewExchange().AfterRun(nil), "the ranks' weights differ")
		assert.ErrorContains(t, r.SameTensors([]*state.Tensor{r.w.Weight}), `"w"`)
	})
}

func TestCompleteFetchesTheOtherShards(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		numbers := make([]float32, 5)
		first, count := r.Shard.Span(5)
		copy(numbers[first:][:count], []float32{1, 2, 3, 4, 5}[first:])
		r.w.Weight.Bind(mem.Of(mem.F32, numbers).Whole())
		assert.NoError(t, r.Complete([]*state.Param{r.w}, nil))
		assert.Equal(t, []float32{1, 2, 3, 4, 5}, numbers)
	})
}

// With one element, two of the ranks have nothing.
func TestSaveJoinsTheShards(t *testing.T) {
	for _, numbers := range [][]float32{{1}, {1, 2, 3, 4, 5}} {
		dir := t.TempDir()
		onRanks(t, 3, func(r *rank) {
			moment := &state.Tensor{Name: "amp/moment", Kind: state.Moment, Shape: []int{len(numbers)}, Shard: r.Shard}
			moment.BindShard(mem.Of(mem.F32, numbers))
			table := state.Table{Tensors: []*state.Tensor{r.w.Weight, moment}}
			assert.NoError(t, r.MeetAveraged(cluster.Save))
			assert.Error(t, r.Save(table, filepath.Join(dir, "absent", "file")), "rank 0's failure reaches all")
			assert.NoError(t, r.Save(table, filepath.Join(dir, "file")))
		})
		file, err := store.Load(filepath.Join(dir, "file"))
		require.NoError(t, err)
		require.Equal(t, numbers, mem.As[float32](file.ByName()["amp/moment"].Held))
	}
}
