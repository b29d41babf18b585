//go:build !oldgorgonia

package differential

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cuda"
	"github.com/ampgorgonia/amp/scaler"
)

// This test makes random calls on one or two machines, beside a plain model of what they should
// hold. The graph is a batch norm y of two channels, with the cost Σ x·y + Σ gain²/2.

const normEpsilon, normMomentum, growthInterval = 0.01, 0.25, 2

// state is all that a checkpoint holds. The parameters are the two gains, then the two shifts.
type state struct {
	weights, gradients, means, squares [4]float64
	updates                            int
	// running is the two means, then the two variances. before is those at the last step.
	running, before     [4]float64
	ran, open, overflow bool
	stats               ampgorgonia.Stats
	cleanSteps          int
	epoch               string
}

// normalise returns x with the given statistics of each channel.
func normalise(x []float64, statistics [4]float64) (unit []float64) {
	for i := range x {
		unit = append(unit, (x[i]-statistics[i%2])/math.Sqrt(statistics[2+i%2]+normEpsilon))
	}
	return unit
}

func (s *state) statistics() [4]float64 {
	if s.running == [4]float64{} {
		return [4]float64{0, 0, 1, 1}
	}
	return s.running
}

func (s *state) evaluate(x []float64) []float64 {
	y := normalise(x, s.statistics())
	for i := range y {
		y[i] = y[i]*s.weights[i%2] + s.weights[2+i%2]
	}
	return y
}

func (s *state) run(x []float64) {
	if !s.open {
		s.ran, s.open, s.overflow, s.before = true, true, false, s.running
	}
	if math.IsNaN(sum(x)) {
		s.overflow, s.gradients = true, [4]float64{}
		return
	}
	var batch [4]float64
	rows := float64(len(x) / 2)
	for i := range x {
		batch[i%2] += x[i] / rows
	}
	for i := range x {
		centred := x[i] - batch[i%2]
		batch[2+i%2] += centred * centred / rows
	}
	for i, unit := range normalise(x, batch) {
		s.gradients[i%2] += unit*x[i] + s.weights[i%2]/rows
		s.gradients[2+i%2] += x[i]
	}
	batch[2], batch[3] = batch[2]*rows/(rows-1), batch[3]*rows/(rows-1)
	for i, old := range s.statistics() {
		s.running[i] = normMomentum*batch[i] + (1-normMomentum)*old
	}
}

// rule is a solver, and the change that it makes to parameter i.
type rule struct {
	solver func() G.Solver
	change func(s *state, i int, g float64) float64
}

var rules = []rule{
	{func() G.Solver { return G.NewAdamSolver(G.WithLearnRate(0.1), G.WithEps(0.1)) }, func(s *state, i int, g float64) float64 {
		s.means[i], s.squares[i] = 0.9*s.means[i]+0.1*g, 0.999*s.squares[i]+0.001*g*g
		count := float64(s.updates)
		return -0.1 * s.means[i] / (1 - math.Pow(0.9, count)) / (math.Sqrt(s.squares[i]/(1-math.Pow(0.999, count))) + 0.1)
	}},
	{func() G.Solver { return G.NewMomentum(G.WithLearnRate(0.01)) }, func(s *state, i int, g float64) float64 {
		s.means[i] = 0.9*s.means[i] - 0.01*g
		return s.means[i]
	}},
	{func() G.Solver { return G.NewRMSPropSolver(G.WithLearnRate(0.05), G.WithRho(0.5), G.WithEps(0.1)) }, func(s *state, i int, g float64) float64 {
		s.squares[i] = 0.5*s.squares[i] + 0.5*g*g
		return -0.05 * g / math.Sqrt(s.squares[i]+0.1)
	}},
}

func (s *state) step(r rule) {
	if !s.overflow {
		s.updates++
		for i, g := range s.gradients {
			s.weights[i] += r.change(s, i, g)
		}
	}
	s.gradients = [4]float64{}
	if !s.open {
		return
	}
	s.open, s.stats.LastSkipped = false, s.overflow
	s.stats.Steps++
	if s.overflow { // which no scale cures, so the scaler stays as it is
		s.running = s.before
		s.stats.Skipped++
		return
	}
	s.cleanSteps++
	if s.cleanSteps == growthInterval {
		s.cleanSteps, s.stats.Scale = 0, 2*s.stats.Scale
	}
}

// normGraph is the graph at some batch size, and its machine.
type normGraph struct {
	x, y   *G.Node
	params G.Nodes
	op     *G.BatchNormOp
	vm     *ampgorgonia.Machine
}

func matrixOf(dt tensor.Dtype, numbers ...float64) *tensor.Dense {
	return must(dtypes.Convert(tensor.New(tensor.WithShape(len(numbers)/2, 2), tensor.WithBacking(slices.Clone(numbers))), dt))
}

func newNormGraph(dt tensor.Dtype, rows int, weights [4]float64) *normGraph {
	building.Lock()
	defer building.Unlock()
	g := G.NewGraph()
	n := &normGraph{x: G.NewMatrix(g, dt, G.WithShape(rows, 2), G.WithName("x"))}
	n.params = G.Nodes{G.NodeFromAny(g, matrixOf(dt, weights[:2]...), G.WithName("gain")), G.NodeFromAny(g, matrixOf(dt, weights[2:]...), G.WithName("shift"))}
	var err error
	n.y, _, _, n.op, err = G.BatchNorm(n.x, n.params[0], n.params[1], normMomentum, normEpsilon)
	n.y = must(n.y, err)
	must(G.Grad(must(G.Add(must(G.Sum(must(G.HadamardProd(n.x, n.y)))), must(G.Mean(must(G.Square(n.params[0])))))), n.params...))
	return n
}

// world is the machines, and the model of their state.
type world struct {
	test  *testing.T
	dtype tensor.Dtype
	rule  rule
	// trainers is the first graph, and perhaps one that trains with it. judge may be nil.
	trainers []*normGraph
	judge    *normGraph
	solver   G.Solver

	state
	checkpoint, weightsFile *state
	folder                  string
	// rank is nil unless there are others, which make the same calls.
	rank     *clustertest.Rank
	sharding int
}

func (w *world) wrap(n *normGraph) {
	opts := []ampgorgonia.Option{
		ampgorgonia.WithPrecision(dtypes.Float16), ampgorgonia.WithMaxSkips(1000),
		ampgorgonia.WithScaler(must(scaler.Dynamic(scaler.WithInitialScale(1), scaler.WithGrowthInterval(growthInterval)))),
	}
	if *withGPU {
		opts = append(opts, ampgorgonia.WithDevice(cuda.GPU(0)), ampgorgonia.WithResidentWeights())
	}
	if w.rank != nil {
		opts = append(opts, ampgorgonia.WithCluster(w.rank), ampgorgonia.WithSharding(w.sharding))
	}
	n.vm = must(ampgorgonia.Wrap(n.x.Graph(), w.solver, opts...))
	w.trainers = []*normGraph{n}
	w.stats.Scale, w.cleanSteps = 1, 0 // the scaler is a new one, and all else carries on
}

func (w *world) closeSecond(t *rapid.T) {
	if w.judge != nil {
		require.NoError(t, w.judge.vm.Close())
	}
	for _, n := range w.trainers[1:] {
		require.NoError(t, n.vm.Close())
		require.ErrorIs(t, n.vm.RunAll(), ampgorgonia.ErrClosed)
	}
	w.trainers, w.judge = w.trainers[:1], nil
}

func (w *world) openSecond(t *rapid.T) {
	w.closeSecond(t)
	first, other := w.trainers[0], newNormGraph(w.dtype, 3, [4]float64{9, 9, 9, 9})
	eval := ampgorgonia.WithVMOptions(G.EvalMode())
	switch rapid.SampledFrom([]string{"trains", "shares", "same graph", "same solver"}).Draw(t, "second") {
	case "trains":
		other.vm = must(first.vm.Share(other.x.Graph(), other.params))
		w.trainers = append(w.trainers, other)
		return
	case "shares":
		other.vm = must(first.vm.Share(other.x.Graph(), other.params, eval))
	case "same graph":
		*other = *first
		other.vm = must(ampgorgonia.Wrap(first.x.Graph(), nil, eval, ampgorgonia.WithMaxSkips(1000)))
	case "same solver":
		*other = *first
		other.vm = must(ampgorgonia.Wrap(first.x.Graph(), w.solver, eval))
	}
	w.judge = other
}

func (w *world) trainer(t *rapid.T) *normGraph {
	return w.trainers[rapid.IntRange(0, len(w.trainers)-1).Draw(t, "trainer")]
}

// quarters returns numbers that every dtype holds.
func quarters(t *rapid.T, n int) (numbers []float64) {
	for range n {
		numbers = append(numbers, float64(rapid.IntRange(-8, 8).Draw(t, "quarters"))/4)
	}
	return numbers
}

func (w *world) runOn(t *rapid.T, n *normGraph, bad bool) []float64 {
	x := quarters(t, n.x.Shape().TotalSize())
	if bad {
		x[1] = math.NaN()
	}
	require.NoError(t, G.Let(n.x, matrixOf(w.dtype, x...)))
	n.vm.Reset()
	require.NoError(t, n.vm.RunAll())
	return x
}

func (w *world) actions() map[string]func(*rapid.T) {
	checkpoint, weights := filepath.Join(w.folder, "checkpoint"), filepath.Join(w.folder, "weights")
	if w.rank != nil { // which need not wait for each other
		weights += fmt.Sprint(w.rank.Rank())
	}
	run := func(t *rapid.T) { w.run(w.runOn(t, w.trainer(t), false)) }
	step := func(t *rapid.T) {
		err := w.trainer(t).vm.Step(G.NodesToValueGrads(w.trainer(t).params))
		if !w.ran {
			require.ErrorContains(t, err, "call RunAll before Step")
			return
		}
		require.NoError(t, err)
		w.step(w.rule)
	}
	return map[string]func(*rapid.T){
		"run": run, "step": step, "second machine": w.openSecond, "close it": w.closeSecond, "look": w.look,
		"run and step": func(t *rapid.T) {
			run(t)
			step(t)
		},
		"bad batch": func(t *rapid.T) { w.run(w.runOn(t, w.trainer(t), true)) },
		"evaluate": func(t *rapid.T) {
			if w.judge == nil {
				w.openSecond(t)
			}
			if w.judge != nil {
				w.runOn(t, w.judge, rapid.Bool().Draw(t, "bad"))
				want := w.evaluate(w.runOn(t, w.judge, false))
				require.InDeltaSlice(t, want, numbers(w.test, w.judge.y.Value()), 2e-4)
			}
		},
		"save": func(t *rapid.T) {
			w.epoch = fmt.Sprint(w.stats.Steps)
			require.NoError(t, w.trainer(t).vm.SetMetadata(map[string]string{"epoch": w.epoch}))
			require.NoError(t, w.trainer(t).vm.SaveCheckpoint(checkpoint))
			saved := w.state
			w.checkpoint = &saved
		},
		"load": func(t *rapid.T) {
			err := w.trainer(t).vm.LoadCheckpoint(checkpoint)
			require.Equal(t, w.checkpoint == nil, err != nil, err)
			w.state = *cmp.Or(w.checkpoint, &w.state)
		},
		"save weights": func(t *rapid.T) {
			require.NoError(t, ampgorgonia.SaveWeights(weights, w.trainer(t).params, tensor.Float64))
			saved := w.state
			w.weightsFile = &saved
		},
		"load weights": func(t *rapid.T) {
			if w.weightsFile == nil || w.open {
				t.Skip("what a skip then takes back has a test of its own")
			}
			require.NoError(t, ampgorgonia.LoadWeights(weights, w.trainer(t).params))
			w.weights, w.running = w.weightsFile.weights, w.weightsFile.running
		},
		"rebind": func(t *rapid.T) {
			i, n := rapid.IntRange(0, 1).Draw(t, "parameter"), w.trainer(t)
			copy(w.weights[2*i:], quarters(t, 2))
			require.NoError(t, n.vm.Let(n.params[i], matrixOf(w.dtype, w.weights[2*i:][:2]...)))
		},
		"close and wrap again": func(t *rapid.T) {
			w.closeSecond(t)
			require.NoError(t, w.trainers[0].vm.Close())
			w.wrap(w.trainers[0])
		},
		"": func(t *rapid.T) {
			for _, n := range w.trainers {
				require.Equal(t, w.stats, n.vm.Stats())
				require.Equal(t, w.epoch, n.vm.Metadata()["epoch"])
				mean, variance := n.op.Stats()
				require.InDeltaSlice(t, w.running[:], append(numbers(w.test, mean), numbers(w.test, variance)...), 1e-5)
			}
		},
	}
}

// look is an action of its own, so that a device also goes through the others without a download.
func (w *world) look(t *rapid.T) {
	require.NoError(t, w.trainer(t).vm.Download())
	for _, n := range w.trainers {
		require.InDeltaSlice(t, w.weights[:], append(numbers(w.test, n.params[0].Value()), numbers(w.test, n.params[1].Value())...), 2e-5)
	}
}

func (w *world) play(t *rapid.T) {
	w.rule = rules[rapid.IntRange(0, len(rules)-1).Draw(t, "rule")]
	w.dtype, w.solver = rapid.SampledFrom([]tensor.Dtype{tensor.Float32, tensor.Float64}).Draw(t, "dtype"), w.rule.solver()
	w.weights = [4]float64{1, -0.5, 0.25, 0}
	w.wrap(newNormGraph(w.dtype, 4, w.weights))
	for range 3 {
		t.Repeat(w.actions())
	}
	w.look(t)
	w.closeSecond(t)
	require.NoError(t, w.trainers[0].vm.Close())
}

func TestStateFollowsItsModel(test *testing.T) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	rapid.Check(test, func(t *rapid.T) { (&world{test: test, folder: test.TempDir()}).play(t) })
}

// Both ranks draw the same calls and batches, so their mean is what one would have alone.
func TestShardedStateKeepsToTheSameModel(test *testing.T) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	seeds := seeded.Rand(0)
	for i := range seeded.Size(20, 100) {
		seed, sharding, folder := int(seeds.Int32()), 2+i%2, test.TempDir()
		clustertest.Run(2, func(rank *clustertest.Rank) {
			w := &world{test: test, folder: folder, rank: rank, sharding: sharding}
			// Example would take a failure for a reason to draw again.
			rapid.Custom(func(t *rapid.T) bool {
				return assert.NotPanics(test, func() { w.play(t) }, "seed %d at stage %d", seed, sharding)
			}).Example(seed)
		})
	}
}
