package checkpoint

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/update"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

func hostOf(t *testing.T) kernel.Backend {
	host, err := cpu.Backend()
	require.NoError(t, err)
	return host
}

func tensorOf(name string, kind state.Kind, numbers ...float32) *state.Tensor {
	t := &state.Tensor{Name: name, Kind: kind, Shape: []int{len(numbers)}}
	t.Bind(mem.Of(mem.F32, numbers).Whole())
	return t
}

func weight(name string, numbers ...float32) *state.Tensor {
	return tensorOf(name, state.Weight, numbers...)
}

func matrix(name string, rows int, numbers ...float32) *state.Tensor {
	t := &state.Tensor{Name: name, Shape: []int{rows, len(numbers) / rows}}
	t.Bind(mem.View{Buffer: mem.Of(mem.F32, numbers), Layout: mem.Dense(t.Shape...)})
	return t
}

func numbersOf(t *state.Tensor) []float32 { return mem.As[float32](t.Home().Buffer) }

func tableOf(tensors ...*state.Tensor) state.Table { return state.Table{Tensors: tensors} }

func withField[T any](table state.Table, name string, at *T) state.Table {
	table.Fields = append(table.Fields, state.NewField(name, at))
	return table
}

// savedOf goes through a file.
func savedOf(t *testing.T, table state.Table) *Saved {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, Save(hostOf(t), table, path, nil))
	file, err := store.Load(path)
	require.NoError(t, err)
	s, err := Open(file)
	require.NoError(t, err)
	return s
}

// plainFile is as another program writes it.
func plainFile(t *testing.T, tensors ...*state.Tensor) *Saved {
	file := new(store.File)
	for _, tensor := range tensors {
		file.Add(hostOf(t), tensor.Name, tensor.Shape, tensor.Home(), mem.F32)
	}
	return NewSaved(file)
}

func load(t *testing.T, s *Saved, table state.Table) {
	t.Helper()
	set, err := s.Match(hostOf(t), table)
	require.NoError(t, err)
	require.NoError(t, set())
}

func TestMatchChangesNothingUntilItsFunctionIsCalled(t *testing.T) {
	steps, loadedSteps := 7, 0
	s := savedOf(t, withField(tableOf(weight("w", 1, 2), tensorOf("amp/m", state.Moment, 3, 4)), "steps", &steps))
	numbers := []float32{0, 0}
	w, moment := weight("w", numbers...), &state.Tensor{Name: "amp/m", Kind: state.Moment, Shape: []int{2}}
	version := w.Version()
	set, err := s.Match(hostOf(t), withField(tableOf(w, moment), "steps", &loadedSteps))
	require.NoError(t, err)
	require.Equal(t, []float32{0, 0}, numbers)
	require.Zero(t, loadedSteps)

	require.NoError(t, set())
	require.Equal(t, []float32{1, 2}, numbers, "the user's memory is written in place")
	require.NotEqual(t, version, w.Version())
	require.Equal(t, []float32{3, 4}, numbersOf(moment))
	require.Equal(t, 7, loadedSteps)
}

func TestWhatAFileLacksReturnsToHowItBegan(t *testing.T) {
	s := savedOf(t, tableOf(weight("w", 0), tensorOf("amp/g", state.Gradient, 0)))
	require.True(t, s.Has("w"))
	require.False(t, s.Has("amp/g"), "a gradient of zero is left out")

	steps, gradient, moment := 7, tensorOf("amp/g", state.Gradient, 5), tensorOf("amp/m", state.Moment, 5)
	load(t, s, withField(tableOf(weight("w", 5), gradient, moment), "steps", &steps))
	require.Equal(t, []float32{0}, numbersOf(gradient))
	require.False(t, moment.IsBound())
	require.Zero(t, steps)
}

func TestAFileThatDoesNotFitIsAnErrorThatNamesThePart(t *testing.T) {
	steps, text := 7, ""
	s := savedOf(t, withField(tableOf(weight("first", 1), weight("second", 2)), "steps", &steps))
	for want, table := range map[string]state.Table{
		"third":     tableOf(weight("first", 0), weight("second", 0), weight("third", 0)),
		"second":    tableOf(weight("first", 0)),
		"first":     tableOf(weight("first", 0, 0), weight("second", 0)),
		"its steps": withField(tableOf(weight("first", 0), weight("second", 0)), "steps", &text),
	} {
		_, err := s.Match(hostOf(t), table)
		require.ErrorContains(t, err, want)
	}
}

func TestWhatCannotBeSavedLeavesNoFile(t *testing.T) {
	shard := tensorOf("amp/m", state.Moment, 1)
	shard.Shard.Others = 1
	for want, table := range map[string]state.Table{
		`weight "w" has no value`:    tableOf(&state.Tensor{Name: "w"}),
		`the name "w" is not unique`: tableOf(weight("w", 1), weight("w", 1)),
		"only one rank's share":      tableOf(shard),
	} {
		path := filepath.Join(t.TempDir(), "file")
		require.ErrorContains(t, Save(hostOf(t), table, path, nil), want)
		require.NoFileExists(t, path)
	}
}

func TestARankLoadsOnlyItsShard(t *testing.T) {
	s := savedOf(t, tableOf(tensorOf("amp/m", state.Moment, 1, 2, 3, 4)))
	moment := &state.Tensor{Name: "amp/m", Kind: state.Moment, Shape: []int{4}, Shard: cluster.Shard{Rank: 1, Others: 1}}
	load(t, s, tableOf(moment))
	require.Equal(t, []float32{3, 4}, numbersOf(moment))
}

func TestBF16MomentsStayInBF16(t *testing.T) {
	saved := &state.Tensor{Name: "amp/m", Kind: state.Moment, Shape: []int{1}, Type: mem.BF16}
	saved.Bind(mem.Of(mem.BF16, []uint16{0x3f81}).Whole())
	loaded := &state.Tensor{Name: "amp/m", Kind: state.Moment, Shape: []int{1}}
	load(t, savedOf(t, tableOf(saved)), tableOf(loaded))
	require.Equal(t, []uint16{0x3f81}, mem.As[uint16](loaded.Home().Buffer))
}

func TestSaveWeightsRoundsOnlyTheWeights(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, SaveWeights(hostOf(t), tableOf(weight("w", 257), tensorOf("amp/mean", state.Statistic, 257)), path, mem.BF16))
	file, err := store.Load(path)
	require.NoError(t, err)
	w, mean := weight("w", 0), tensorOf("amp/mean", state.Statistic, 0)
	load(t, NewSaved(file), tableOf(w, mean))
	require.Equal(t, []float32{256}, numbersOf(w))
	require.Equal(t, []float32{257}, numbersOf(mean))

	_, err = Open(file)
	require.ErrorContains(t, err, "checkpoint")
}

func TestTheSolversOfAFile(t *testing.T) {
	s := plainFile(t, weight("w", 1), weight("amp/momentum/2/velocity/w", 1), weight("amp/adam/0/mean/w", 1),
		weight("amp/adam/-1/mean/w", 1), weight("amp/adam/99999999/mean/w", 1))
	require.Equal(t, []update.Rule{update.Adam, update.Foreign, update.Momentum}, s.Rules())
	s.DropSolver(2, update.Momentum)
	require.Equal(t, []update.Rule{update.Adam}, s.Rules())

	s.DropSpareState(tableOf(weight("amp/adam/0/mean/w")))
	require.True(t, s.Has("w"))
	require.True(t, s.Has("amp/adam/0/mean/w"))
	require.Len(t, s.file.Tensors, 2)
}

func normOf(name string) *state.Norm {
	return state.NewNorm(name, state.Statistics{mem.Alloc(mem.F32, 1), mem.Alloc(mem.F32, 1)})
}

func TestTheFieldsOfVersion1(t *testing.T) {
	s := plainFile(t)
	old := map[string]any{"scale": 8, "clean_steps": 3, "streak": -1, "open": true, "updates": map[string]int{"amp/adam/0/mean/w": 5}}
	require.NoError(t, s.file.Seal(store.Checkpoint, old))
	require.NoError(t, s.file.Unseal(store.Checkpoint, &s.fields))
	require.NoError(t, s.upgradeFields())

	var scaler state.SavedScaler
	require.NoError(t, s.Field("scaler", &scaler))
	require.Equal(t, state.SavedScaler{Scale: 8, CleanSteps: 3}, scaler)
	for name, want := range map[string]string{"streak": "0", "cured": "true", "last_skipped": "false", "ran": "true", "open": "true"} {
		require.Equal(t, want, string(s.fields[name]), name)
	}
	count := &state.Tensor{Name: "amp/adam/0/count/w", Kind: state.Moment, Type: mem.F64}
	load(t, s, tableOf(count))
	require.Equal(t, []float64{5}, mem.As[float64](count.Home().Buffer))
}

func TestNumberedStatisticsGetNamesOnlyIfAllFit(t *testing.T) {
	s := plainFile(t, weight("amp/batchnorm/0/mean", 1), weight("amp/batchnorm/0/variance", 2))
	norm := normOf("bn")
	s.NameStatistics([]*state.Norm{norm, normOf("other")})
	require.True(t, s.Has("amp/batchnorm/0/mean"))

	s.NameStatistics([]*state.Norm{norm})
	load(t, s, tableOf(norm.Running[:]...))
	require.Equal(t, []float32{2}, numbersOf(norm.Running[state.Variance]))
}

func adopt(t *testing.T, s *Saved, weights []*state.Tensor, norms []*state.Norm, fit Fit) Adopted {
	adopted, err := s.Adopt(weights, norms, fit)
	require.NoError(t, err)
	return adopted
}

func sameName(name string) string { return name }

func TestAdoptRenamesTransposesAndKnowsPyTorchsStatistics(t *testing.T) {
	s := plainFile(t, matrix("net.fc", 3, 1, 2, 3, 4, 5, 6),
		weight("net.bn.running_mean", 7), weight("net.bn.running_var", 8), weight("net.bn.num_batches_tracked", 9))
	fc, norm := matrix("fc", 2, make([]float32, 6)...), normOf("bn.weight")
	how := Fit{Rename: func(name string) string { return "net." + name }, Transposed: map[string]bool{"fc": true}}
	adopted := adopt(t, s, []*state.Tensor{fc}, []*state.Norm{norm, normOf("other.weight")}, how)
	load(t, s, adopted.Table)
	require.Equal(t, []float32{1, 3, 5, 2, 4, 6}, numbersOf(fc))
	require.Equal(t, []float32{7}, numbersOf(norm.Running[state.Mean]))
	require.Equal(t, []float32{8}, numbersOf(norm.Running[state.Variance]))
	require.Equal(t, Adopted{Table: adopted.Table, Sources: map[string]Form{"fc": {Name: "net.fc", Shape: []int{3, 2}, Transposed: true, Ties: []string{}}}, Unset: []string{"other.weight"}, IsForeign: true}, adopted)
}

func TestMissingAndSurplusTensorsAreErrorsUnlessAllowed(t *testing.T) {
	for want, how := range map[string]Fit{
		"absent": {IgnoreSurplus: true}, "extra": {AllowMissing: true}, "": {IgnoreSurplus: true, AllowMissing: true},
	} {
		s, w, absent := plainFile(t, weight("W", 1), weight("extra", 2)), weight("w", 0), weight("absent", 5)
		how.Rename = strings.ToUpper
		adopted := adopt(t, s, []*state.Tensor{w, absent}, nil, how)
		if want != "" {
			_, err := s.Match(hostOf(t), adopted.Table)
			require.ErrorContains(t, err, want)
			continue
		}
		load(t, s, adopted.Table)
		require.Equal(t, []float32{1}, numbersOf(w))
		require.Equal(t, []float32{5}, numbersOf(absent))
		require.Equal(t, []string{"absent"}, adopted.Missing)
		require.Equal(t, []string{"extra"}, adopted.Surplus)
	}
}

func TestATiedWeightNeedsNoTensorOfItsOwn(t *testing.T) {
	s := plainFile(t, weight("embedding", 1))
	s.file.Metadata = map[string]string{"noted": "embedding"}
	numbers, noted := []float32{0}, weight("noted", 0)
	adopted := adopt(t, s, []*state.Tensor{weight("head", numbers...), weight("embedding", numbers...), noted}, nil, Fit{Rename: sameName})
	load(t, s, adopted.Table)
	require.Equal(t, []float32{1}, numbers)
	require.Equal(t, []float32{1}, numbersOf(noted))
	for _, name := range []string{"head", "embedding", "noted"} {
		require.Equal(t, "embedding", adopted.Sources[name].Name)
	}
}

func TestTiedWeightsRefuseTensorsThatDiffer(t *testing.T) {
	s, numbers := plainFile(t, weight("embedding", 1), weight("head", 2)), []float32{0}
	adopted := adopt(t, s, []*state.Tensor{weight("embedding", numbers...), weight("head", numbers...)}, nil, Fit{Rename: sameName})
	_, err := s.Match(hostOf(t), adopted.Table)
	require.ErrorContains(t, err, "head")
}

// Vectors and zeros are often equal by chance.
func TestOnlyAWholeCopyOfALoadedMatrixCountsAsTied(t *testing.T) {
	long := func(name string, last float32) *state.Tensor {
		numbers := make([]float32, 2048)
		numbers[0], numbers[2047] = 1, last
		return matrix(name, 2, numbers...)
	}
	loaded := []*state.Tensor{long("m", 2), matrix("zeros", 1, 0, 0), weight("vector", 1, 2)}
	s := plainFile(t, append(loaded, long("copy", 2), long("same start", 3), matrix("more zeros", 1, 0, 0), weight("same vector", 1, 2))...)
	adopted := adopt(t, s, loaded, nil, Fit{Rename: sameName})
	require.Equal(t, []string{"copy"}, adopted.Tied)
	require.Equal(t, []string{"same start", "more zeros", "same vector"}, adopted.Surplus)
}
