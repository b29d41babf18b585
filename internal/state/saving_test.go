package state

import (
	"encoding/json"
	"reflect"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/update"
	"github.com/ampgorgonia/amp/scaler"
)

// reload does what a checkpoint does, without a file. The solvers' state waits for Claim.
func reload(t *testing.T, from, to *Training, rules ...update.Rule) {
	r := residenceOf(t)
	table, err := from.Table(r)
	require.NoError(t, err)
	tensors, texts := map[string]*Tensor{}, map[string]json.RawMessage{}
	for _, tensor := range table.Tensors {
		tensors[tensor.Name] = tensor
	}
	for _, f := range table.Fields {
		texts[f.Name], err = json.Marshal(f.Get())
		require.NoError(t, err)
	}

	loading := to.NewLoading(rules)
	for _, tensor := range loading.Tensors {
		saved := tensors[tensor.Name]
		if saved == nil || !saved.IsBound() {
			continue
		}
		if !tensor.IsBound() {
			tensor.Bind(mem.Alloc(tensor.Type, saved.Home().Len).Whole())
		}
		r.Host().Copy(tensor.Home(), saved.Home())
	}
	for _, f := range loading.Fields {
		set, err := f.Parse(texts[f.Name])
		require.NoError(t, err)
		set()
	}
	require.NoError(t, loading.Commit(r, nil))
}

// leaves returns the fields of a struct and of the structs in it, private ones too. A scaler counts as one.
func leaves(v reflect.Value, path string, all map[string]reflect.Value) map[string]reflect.Value {
	for i := range v.NumField() {
		name := path + v.Type().Field(i).Name
		field := reflect.NewAt(v.Field(i).Type(), unsafe.Pointer(v.Field(i).UnsafeAddr())).Elem()
		switch {
		case name == "Mutex" || name == "History": // no result depends on them
		case field.Kind() == reflect.Struct && name != "Scaler":
			leaves(field, name+".", all)
		default:
			all[name] = field
		}
	}
	return all
}

func fieldsOf(t *Training) map[string]reflect.Value {
	all := leaves(reflect.ValueOf(t.Progress).Elem(), "", map[string]reflect.Value{})
	return leaves(reflect.ValueOf(&t.Window).Elem(), "Window.", all)
}

// alter gives a field a value that it does not begin with.
func alter(t *testing.T, field reflect.Value) {
	switch at := field.Addr().Interface().(type) {
	case *bool:
		*at = true
	case *int:
		*at = 7
	case *uint64:
		*at = 1<<63 + 1 // which a float64 cannot hold
	case *[]string:
		*at = []string{"node"}
	case *map[string]string:
		*at = map[string]string{"epoch": "3"}
	case *check.Schedules:
		*at = check.Schedules{"graph": {Runs: 3, Next: 17, Gap: 16, Cost: 0.1, LowCost: 0.01, Signed: true, Sizes: check.Sizes{4: 9}, Harmless: []int{1}, Incurable: []int{2}, Alarms: 1}}
	case *scaler.Scaler:
		require.NoError(t, at.Restore(scaler.State{Scale: 8, CleanSteps: 5}))
	default:
		t.Fatalf("this test needs a value for %T", at)
	}
}

// One field changes at a time, so that a row which names the wrong one is noticed too.
func TestACheckpointHoldsEveryFieldOfProgressAndWindow(t *testing.T) {
	for name := range fieldsOf(NewTraining(false, 1)) {
		t.Run(name, func(t *testing.T) {
			saved, loaded := newModel(), newModel()
			saved.Shard.Others, loaded.Shard.Others = 1, 1 // some rows are only for clusters
			alter(t, fieldsOf(saved.Training)[name])
			reload(t, saved.Training, loaded.Training)
			require.Equal(t, saved.Progress, loaded.Progress)
			require.Equal(t, saved.Window, loaded.Window)
		})
	}
}

func TestACloneHasEveryFieldOfProgress(t *testing.T) {
	m := newModel()
	m.run(false) // for the history
	for _, field := range fieldsOf(m.Training) {
		alter(t, field)
	}
	clone := m.Progress.Clone()
	require.Equal(t, m.Progress, clone)

	clone.Metadata["epoch"] = "4"
	clone.History.Samples[0].Step = 9
	require.Equal(t, "3", m.Progress.Metadata["epoch"])
	require.Equal(t, 1, m.Progress.History.Samples[0].Step)
}

// requireSameCourse saves between two parts of a program, and runs the second on both models.
func requireSameCourse(t *testing.T, before, after func(*model)) {
	saved, loaded := newModel(), newModel()
	before(saved)
	reload(t, saved.Training, loaded.Training)
	after(saved)
	after(loaded)
	require.Equal(t, saved.Counts(), loaded.Counts())
	require.Equal(t, saved.Scaler().State(), loaded.Scaler().State())
	require.Equal(t, saved.statistics(), loaded.statistics())
}

func TestAWindowThatWasSavedOpenCanBeTakenBack(t *testing.T) {
	requireSameCourse(t, func(m *model) { m.run(true) }, func(m *model) {
		m.run(true)
		m.EndStep(true)
		require.Equal(t, [2]float64{2, 4}, m.statistics())
	})
}

func TestAWindowThatWasSavedReopenedIsCountedOnce(t *testing.T) {
	requireSameCourse(t, func(m *model) {
		m.run(false)
		m.run(true)
	}, func(m *model) { m.EndStep(false) })
}

func TestTentativeStepsThatWereSavedCanBeReopened(t *testing.T) {
	requireSameCourse(t, func(m *model) { m.run(false) }, func(m *model) {
		m.Reopen()
		m.EndStep(true)
	})
}

func TestAStreakThatWasSavedBetweenTwoSolversGoesOn(t *testing.T) {
	requireSameCourse(t, func(m *model) {
		m.run(true)
		m.EndStep(true)
		m.run(true)
		m.EndStep(false)
	}, func(m *model) { m.EndStep(true) })
}

func TestACheckpointSaysWhichGradientsAreFaulty(t *testing.T) {
	for name, wantOther := range map[string]bool{"v": false, "renamed": true} {
		saved, loaded := newModel(), newModel()
		saved.graph.add("v", viewOf(1)).Faulty = true
		v := loaded.graph.add(name, viewOf(1))
		reload(t, saved.Training, loaded.Training)
		require.True(t, v.Faulty)
		require.Equal(t, wantOther, loaded.w.Faulty, "all are, if the name is unknown")
	}
}

func TestACheckpointHoldsAllDigitsOfAHalfGradient(t *testing.T) {
	r := residenceOf(t)
	for sum, needsSum := range map[float32]bool{2048: false, 2049: true} {
		saved, loaded := newModel(), newModel()
		saved.graph.Params, loaded.graph.Params = []*Param{withSum(t, r, sum)}, []*Param{withSum(t, r, 7)}
		reload(t, saved.Training, loaded.Training)
		p := loaded.Params()[0]
		require.Equal(t, needsSum, p.Sum.IsBound())
		require.Equal(t, []float32{2048}, shown(r, p))
		require.Equal(t, []float32{sum}, widened(r.Host(), p.Exact().Home().Buffer))
	}
}

func TestLoadedMomentsWaitForASolverOfTheirRule(t *testing.T) {
	saved, between, loaded := newModel(), newModel(), newModel()
	saved.AddOptimizer(optimizerOf(update.Momentum))
	step(t, saved.Optimizers[0], saved.graph)
	step(t, saved.Optimizers[0], saved.graph)
	reload(t, saved.Training, between.Training, update.Momentum)
	reload(t, between.Training, loaded.Training, update.Momentum) // before any solver has claimed them
	claim := func(o *Optimizer) [2]bool {
		first, otherRule, _ := loaded.Claim(residenceOf(t), o, loaded.Params())
		return [2]bool{first, otherRule}
	}

	adam, momentum := optimizerOf(update.Adam), optimizerOf(update.Momentum)
	require.Equal(t, [2]bool{true, true}, claim(adam))
	require.Equal(t, []float32{1}, step(t, adam, loaded.graph))
	require.Equal(t, [2]bool{true, false}, claim(momentum))
	require.Equal(t, []float32{3}, step(t, momentum, loaded.graph))
	require.Equal(t, [2]bool{false, false}, claim(momentum))
	require.Equal(t, []float32{4}, step(t, momentum, loaded.graph))
}

// Files hold these names.
func TestTheNamesOfATable(t *testing.T) {
	m := newModel()
	m.AddOptimizer(optimizerOf(update.Adam))
	step(t, m.Optimizers[0], m.graph)
	m.run(true)
	table, err := m.Table(residenceOf(t))
	require.NoError(t, err)
	var names []string
	for _, tensor := range table.Tensors {
		names = append(names, tensor.Name)
	}
	require.Equal(t, []string{
		"w", "amp/gradient/w", "amp/running/mean/bn", "amp/running/variance/bn", "amp/undo/mean/bn", "amp/undo/variance/bn",
		"amp/adam/0/mean/w", "amp/adam/0/square/w", "amp/adam/0/master/w", "amp/adam/0/count/w",
	}, names)
}

func TestOneNameIsForOneMemory(t *testing.T) {
	w := graphWith(1).Params[0].Weight
	tensors, err := Table{Tensors: []*Tensor{w, newGraph().add("w", w.Home()).Weight}}.Distinct()
	require.NoError(t, err)
	require.Equal(t, []*Tensor{w}, tensors)

	_, err = Table{Tensors: []*Tensor{w, graphWith(1).Params[0].Weight}}.Distinct()
	require.ErrorContains(t, err, `the name "w" is not unique`)
}
