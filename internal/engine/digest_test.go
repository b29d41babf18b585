package engine

import (
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/compile/autodiff"
	"github.com/ampgorgonia/amp/internal/compile/shard"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/update"
)

// source is all that a digest is taken of.
type source struct {
	Graph  *ir.Graph
	Config compile.Config
}

// newSource has something in every pointer and list of its last value. It need not make sense.
func newSource(t *testing.T) *source {
	newGraph := func() *ir.Graph {
		x := &ir.Value{Origin: new(ir.Origin)}
		y := &ir.Value{
			ID: 1, Args: []*ir.Value{x}, Shape: []int{1}, Ints: []int{1}, Layout: mem.Dense(1),
			ArgTypes: []mem.Type{mem.F32}, Origin: new(ir.Origin),
		}
		return &ir.Graph{Values: []*ir.Value{x, y}, Outputs: []ir.Output{{Value: y}}}
	}
	g := newGraph()
	g.Values[1].Derivative = &ir.Derivative{Body: newGraph(), Problems: []string{""}}
	return &source{g, compile.Config{Device: hostOf(t), Scaling: new(autodiff.Scaling), Sharded: shard.Ports{Gathered: []int{1}, Sent: []int{1}}}}
}

type change struct {
	name  string
	apply func()
}

// changes lists a change to each number, flag, text, list and pointer that can be reached from v.
func changes(t *testing.T, v reflect.Value, name string) (all []change) {
	one := func(apply func()) []change { return []change{{name, apply}} }
	switch {
	case v.Type() == reflect.TypeFor[*kernel.Tiled](): // only a pass sets it
		return nil
	case v.Type() == reflect.TypeFor[kernel.Device]():
		return one(func() { v.Set(reflect.ValueOf(newAccelerator(t))) })
	case v.Type() == reflect.TypeFor[*ir.Value](): // an argument or an output, which gets another value
		return one(func() { v.Set(reflect.ValueOf(&ir.Value{ID: 5})) })
	case v.Kind() == reflect.Bool:
		return one(func() { v.SetBool(!v.Bool()) })
	case v.Kind() == reflect.String:
		return one(func() { v.SetString(v.String() + "x") })
	case v.CanInt():
		return one(func() { v.SetInt(v.Int() + 1) })
	case v.CanUint():
		return one(func() { v.SetUint(v.Uint() + 1) })
	case v.CanFloat():
		return one(func() { v.SetFloat(v.Float() + 1) })
	case v.Kind() == reflect.Pointer && !v.IsNil():
		return changes(t, v.Elem(), name)
	case v.Type() == reflect.TypeFor[[]*ir.Value]() && v.Len() == 2: // a graph's values
		return changes(t, v.Index(1).Elem(), name+"[1]")
	case v.Kind() == reflect.Slice && v.Len() > 0:
		return append(changes(t, v.Index(0), name+"[0]"), one(func() { v.SetLen(0) })...)
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			all = append(all, changes(t, v.Field(i), name+"."+v.Type().Field(i).Name)...)
		}
		return all
	case v.Type() == reflect.TypeFor[*ir.Derivative](): // within a derivative
		return one(func() { v.Set(reflect.ValueOf(&ir.Derivative{Body: new(ir.Graph)})) })
	}
	t.Fatalf("this test cannot change %s; give it a value in newSource", name)
	return nil
}

func TestEveryFieldOfAGraphAndAConfigChangesTheDigest(t *testing.T) {
	first, second := newSource(t), newSource(t)
	plain := digestOf(first.Graph, first.Config)
	require.Equal(t, plain, digestOf(second.Graph, second.Config))

	seen := map[digest]string{plain: "no change"}
	for i := range changes(t, reflect.ValueOf(first), "") {
		s := newSource(t)
		c := changes(t, reflect.ValueOf(s), "")[i]
		c.apply()
		got := digestOf(s.Graph, s.Config)
		require.Empty(t, seen[got], "a change to %s gives the same digest", c.name)
		seen[got] = c.name
	}
	require.Greater(t, len(seen), 2*reflect.TypeFor[ir.Value]().NumField())
}

func TestWhatElseChangesTheDigest(t *testing.T) {
	t.Setenv("AMP_DEBUG", "")
	s := newSource(t)
	last := s.Graph.Values[1]
	for _, c := range []change{
		{"no scaling", func() { s.Config.Scaling = nil }},
		{"the sign of zero", func() { last.Number = math.Copysign(0, -1) }},
		{"one origin for two equal ones", func() { last.Origin = s.Graph.Values[0].Origin }},
		{"a number in the next list", func() { last.Shape, last.Ints = nil, []int{1, 1} }},
		{"the environment", func() { t.Setenv("AMP_DEBUG", "nofusion") }},
	} {
		before := digestOf(s.Graph, s.Config)
		c.apply()
		require.NotEqual(t, before, digestOf(s.Graph, s.Config), c.name)
	}
}

func TestEveryFieldOfAStepChangesItsDigest(t *testing.T) {
	var form update.Form
	var factor float64
	config := compile.Config{Device: hostOf(t)}
	all := append(changes(t, reflect.ValueOf(&form), "Form"), change{"factor", func() { factor = 0x1p-80 }})
	for _, c := range all {
		before := digestOfStep([]update.Form{form}, factor, config)
		c.apply()
		require.NotEqual(t, before, digestOfStep([]update.Form{form}, factor, config), c.name)
	}
}

func TestEqualGraphsAreCompiledOnce(t *testing.T) {
	adding := func(number float64) *compile.Executable {
		b := newBuilder()
		sum := b.With(pointwise.Add, b.Input(0, mem.F32, 2), number)
		return programOf(t, privateEngine(t), b.Graph([]ir.Output{{Value: sum, Port: 1}})).Executable
	}
	require.Same(t, adding(1), adding(1))
	require.NotSame(t, adding(1), adding(2))
}

// builds asks a cache for each key, with an executable of so many values, and returns those that it lacked.
func builds(t *testing.T, c *cache, values int, keys string) (built string) {
	for _, key := range keys {
		_, err := c.get(digest{byte(key)}, func() (*compile.Executable, error) {
			built += string(key)
			return &compile.Executable{Steps: []compile.Step{{Values: make([]*ir.Value, values)}}}, nil
		})
		require.NoError(t, err)
	}
	return built
}

func TestTheCacheDropsWhatWasUsedLongestAgo(t *testing.T) {
	c := &cache{limit: 500}
	require.Equal(t, "abcde", builds(t, c, 1, "abcdea"), "five tiny ones fit")
	require.Equal(t, "f", builds(t, c, 1, "f"))
	require.Equal(t, "b", builds(t, c, 1, "acdefb"))
	require.Equal(t, 500, c.size)
}

func TestTheCacheKeepsFourWhateverTheirSize(t *testing.T) {
	c := &cache{limit: 500}
	require.Equal(t, "abcd", builds(t, c, 1000, "abcdabcd"))
	require.Equal(t, "ea", builds(t, c, 1000, "ebcda"))
	require.Equal(t, 4000, c.size)
}

func TestTheCacheKeepsNoFailure(t *testing.T) {
	c, failure := &cache{limit: 500}, errors.New("no room")
	_, err := c.get(digest{'a'}, func() (*compile.Executable, error) { return nil, failure })
	require.ErrorIs(t, err, failure)
	require.Equal(t, "a", builds(t, c, 1, "a"))
}
