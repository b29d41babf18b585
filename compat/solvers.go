package compat

import (
	"math"
	"reflect"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/train"
)

var solverRules = map[string]train.Rule{
	"AdamSolver": train.Adam, "AdamW": train.Adam, "RMSPropSolver": train.RMSProp,
	"AdaGradSolver": train.AdaGrad, "Momentum": train.Momentum, "VanillaSolver": train.Plain,
}

func (a *access) Solver(solver G.Solver) (train.Settings, error) {
	name := stockName(solver)
	s := train.Settings{Rule: solverRules[name], Batch: 1}
	if s.Rule == train.Foreign {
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
	if s.Rule != train.RMSProp && s.Rule != train.AdaGrad {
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

func (a *access) Past(solver G.Solver) (past stock.Past, err error) {
	name := stockName(solver)
	// AdamW never changes a weight on its own, so its past is worth nothing.
	if solverRules[name].Moments() == 0 || name == "AdamW" {
		return past, nil
	}
	f := fieldsOf(solver)
	if name == "AdamSolver" {
		past.Count = *pointer[int](f, "iter")
	}
	cache, want := f.value.FieldByName("cache"), reflect.SliceOf(reflect.PointerTo(a.dual))
	if !cache.IsValid() || cache.Type() != want {
		f.lacks("cache", want)
		return past, f.err
	}
	past.Moments = make([][2]G.Value, cache.Len())
	for i := range past.Moments {
		if dual := cache.Index(i).UnsafePointer(); dual != nil {
			past.Moments[i] = [2]G.Value{*at[G.Value](dual, a.dualValue), *at[G.Value](dual, a.dualGrad)}
		}
	}
	return past, f.err
}
