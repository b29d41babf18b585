package compat

import (
	"math"
	"reflect"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/update"
)

var solverRules = map[string]update.Rule{
	"AdamSolver": update.Adam, "AdamW": update.Adam, "RMSPropSolver": update.RMSProp,
	"AdaGradSolver": update.AdaGrad, "Momentum": update.Momentum, "VanillaSolver": update.Plain,
}

func (a *access) Solver(solver G.Solver) (update.Settings, error) {
	name := stockName(solver)
	s := update.Settings{Rule: solverRules[name], Batch: 1}
	if s.Rule == update.Foreign {
		return s, nil
	}
	f := fieldsOf(solver)
	number := func(name string) float64 { return *pointer[float64](f, name) }
	optional := func(use, name string, otherwise float64) float64 {
		if *pointer[bool](f, use) {
			return number(name)
		}
		return otherwise
	}
	s.L2, s.Clip = optional("useL2Reg", "l2reg", 0), optional("useClip", "clip", math.Inf(1))
	if s.Rule != update.RMSProp && s.Rule != update.AdaGrad {
		s.L1, s.Batch = optional("useL1Reg", "l1reg", 0), max(1, number("batch"))
		if s.Clip <= 0 {
			s.Clip = math.Inf(1)
		}
	}
	switch name {
	case "AdamW":
		// The epsilon is U+025B. The struct has a Greek one too, which nothing sets.
		s.LearnRate, s.Epsilon, s.WeightDecay = number("η"), number("ɛ"), number("λ")
		s.Beta1, s.Beta2 = number("β1"), number("β2")
	case "AdamSolver":
		s.LearnRate, s.Epsilon, s.Beta1, s.Beta2 = number("eta"), number("eps"), number("beta1"), number("beta2")
	case "RMSPropSolver":
		s.LearnRate, s.Epsilon, s.Beta2 = number("eta"), number("eps"), number("decay")
	case "AdaGradSolver":
		s.LearnRate, s.Epsilon = number("eta"), number("eps")
	case "Momentum":
		s.LearnRate, s.Beta1 = number("eta"), number("momentum")
	default:
		s.LearnRate = number("eta")
	}
	return s, f.err
}

// cacheOf returns where a solver keeps its moments, and the count of its steps if it has one. cache is
// the zero Value for a solver that keeps nothing of use.
func (a *access) cacheOf(solver G.Solver) (cache reflect.Value, count *int, err error) {
	name := stockName(solver)
	// AdamW never changes a weight on its own, so its past is worth nothing.
	if solverRules[name].Moments() == 0 || name == "AdamW" {
		return cache, nil, nil
	}
	f := fieldsOf(solver)
	if name == "AdamSolver" {
		count = pointer[int](f, "iter")
	}
	field, want := f.value.FieldByName("cache"), reflect.SliceOf(reflect.PointerTo(a.dual))
	if !field.IsValid() || field.Type() != want {
		f.lacks("cache", want)
	}
	if f.err != nil {
		return cache, nil, f.err
	}
	return reflect.NewAt(want, field.Addr().UnsafePointer()).Elem(), count, nil
}

func (a *access) Past(solver G.Solver) (past stock.Past, err error) {
	cache, count, err := a.cacheOf(solver)
	if !cache.IsValid() {
		return past, err
	}
	past.Kept = true
	if count != nil {
		past.Count = *count
	}
	past.Moments = make([][2]G.Value, cache.Len())
	for i := range past.Moments {
		if dual := cache.Index(i).UnsafePointer(); dual != nil {
			past.Moments[i] = [2]G.Value{*at[G.Value](dual, a.dualValue), *at[G.Value](dual, a.dualGrad)}
		}
	}
	return past, nil
}

func (a *access) SetPast(solver G.Solver, past stock.Past) error {
	cache, count, err := a.cacheOf(solver)
	if !cache.IsValid() {
		return err
	}
	if count != nil {
		*count = past.Count
	}
	cache.SetZero()
	for _, moments := range past.Moments {
		dual := reflect.Zero(cache.Type().Elem())
		if moments[0] != nil {
			dual = reflect.New(a.dual)
			*at[G.Value](dual.UnsafePointer(), a.dualValue), *at[G.Value](dual.UnsafePointer(), a.dualGrad) = moments[0], moments[1]
		}
		cache.Set(reflect.Append(cache, dual))
	}
	return nil
}
