package compat

import (
	"math"
	"reflect"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/stock"
)

func (a *access) Adam(solver G.Solver) (*stock.Adam, error) {
	name := stockName(solver)
	if name != "AdamSolver" && name != "AdamW" {
		return nil, nil
	}
	f := fieldsOf(solver)
	number := func(name string) float64 { return *pointer[float64](f, name) }
	optional := func(use, name string) float64 {
		if *pointer[bool](f, use) {
			return number(name)
		}
		return 0
	}
	adam := &stock.Adam{AdamStep: kernel.AdamStep{
		GradScale: 1, Batch: max(1, number("batch")),
		L1: optional("useL1Reg", "l1reg"), L2: optional("useL2Reg", "l2reg"), Clip: optional("useClip", "clip"),
	}}
	if adam.Clip <= 0 {
		adam.Clip = math.Inf(1)
	}
	if name == "AdamW" {
		// The epsilon is U+025B. The struct has a Greek one too, which nothing sets.
		adam.LearnRate, adam.Epsilon, adam.WeightDecay = number("η"), number("ɛ"), number("λ")
		adam.Beta1, adam.Beta2 = number("β1"), number("β2")
		return adam, f.err
	}
	adam.LearnRate, adam.Epsilon, adam.Beta1, adam.Beta2 = number("eta"), number("eps"), number("beta1"), number("beta2")
	adam.Count = *pointer[int](f, "iter")
	cache, want := f.value.FieldByName("cache"), reflect.SliceOf(reflect.PointerTo(a.dual))
	if !cache.IsValid() || cache.Type() != want {
		f.lacks("cache", want)
		return nil, f.err
	}
	adam.Moments = make([][2]G.Value, cache.Len())
	for i := range adam.Moments {
		if dual := cache.Index(i).UnsafePointer(); dual != nil {
			adam.Moments[i] = [2]G.Value{*at[G.Value](dual, a.dualValue), *at[G.Value](dual, a.dualGrad)}
		}
	}
	return adam, f.err
}
