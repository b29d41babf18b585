// Package update builds the programs of a step: the formula of each solver, and the norm of the gradients.
package update

import (
	"math"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// Rule is a way to update a parameter.
type Rule uint8

// The rules.
const (
	// Foreign is the rule of a solver that we do not know, and call as it is.
	Foreign Rule = iota
	Adam
	RMSProp
	AdaGrad
	Momentum
	Plain

	// RuleCount is the number of rules.
	RuleCount
)

// MaxMoments is the most moments that a rule has.
const MaxMoments = 2

var rules = [RuleCount]struct {
	// Files hold the names of the rules and of their moments.
	name    string
	moments []string
	// numbers fills in what the rule needs for the given update of a parameter, counted from 1.
	numbers func(n *numbers, s Settings, count float64)
	// change returns what is added to the weight.
	change func(f *formula) *ir.Value
}{
	Foreign:  {name: "foreign"},
	Adam:     {"adam", []string{"mean", "square"}, adamNumbers, adam},
	RMSProp:  {"rmsprop", []string{"square"}, rmsPropNumbers, byRootOfSquares},
	AdaGrad:  {"adagrad", []string{"square"}, adaGradNumbers, byRootOfSquares},
	Momentum: {"momentum", []string{"velocity"}, momentumNumbers, momentum},
	Plain:    {"plain", nil, plainNumbers, plain},
}

// Moments is the number of moments that the rule keeps for each element of a parameter.
func (r Rule) Moments() int { return len(rules[r].moments) }

// String is the rule's name in files.
func (r Rule) String() string { return rules[r].name }

// MomentName is the name of a moment in files.
func (r Rule) MomentName(moment int) string { return rules[r].moments[moment] }

// smallest keeps 0/0 from a weight, where epsilon is 0.
func smallest(moments mem.Type) float64 {
	if moments == mem.F64 {
		return 0x1p-1022
	}
	return 0x1p-126
}

// adam is AdamW too:
//
//	mean = β₁·mean + (1-β₁)·g;  square = β₂·square + (1-β₂)·g²
//	w -= rate·(decay·w + mean'/(√square' + ε))
//
// where ' corrects the bias of starting from zero. The corrections are folded into the rate and ε.
func adam(f *formula) *ir.Value {
	g := f.regularised(f.weight)
	mean := f.keep(0, f.add(f.times(f.moment(0), keepMean), f.times(g, gainMean)))
	square := f.keep(1, f.blendSquare(f.moment(1), g))
	root := f.add(f.Map(pw.Sqrt, square), f.number(epsilon))
	return f.decayed(f.Map(pw.Div, f.times(mean, rate), root))
}

func adamNumbers(n *numbers, s Settings, count float64) {
	rootCorrection := math.Sqrt(1 - math.Pow(s.Beta2, count))
	n[lowest], n[highest] = max(n[lowest], -bound(s.MomentType)), min(n[highest], bound(s.MomentType))
	n[keepMean], n[gainMean] = s.Beta1, 1-s.Beta1
	n[keepSquare], n[gainSquare] = s.Beta2, 1-s.Beta2
	n[epsilon] = max(s.Epsilon*rootCorrection, smallest(s.MomentType))
	n[rate] = -s.LearnRate * rootCorrection / (1 - math.Pow(s.Beta1, count))
	n[decay] = -s.LearnRate * s.WeightDecay
}

// byRootOfSquares is gorgonia's RMSProp and AdaGrad. They square the gradient before they clip it,
// and their L2 term takes no learning rate:
//
//	square = keep·square + gain·g²;  w -= rate·clip(g)/√(square + ε) + L2·w
func byRootOfSquares(f *formula) *ir.Value {
	g := f.bounded(f.gradient)
	square := f.keep(0, f.blendSquare(f.moment(0), g))
	root := f.Map(pw.Sqrt, f.add(square, f.number(epsilon)))
	return f.decayed(f.Map(pw.Div, f.times(f.clipped(g), rate), root))
}

func rmsPropNumbers(n *numbers, s Settings, _ float64) {
	n[keepSquare], n[gainSquare] = s.Beta2, 1-s.Beta2
	n[epsilon], n[rate], n[decay] = max(s.Epsilon, smallest(s.MomentType)), -s.LearnRate, -s.L2
	if s.Scalar { // which gorgonia does not clip
		n[lowest], n[highest] = math.Inf(-1), math.Inf(1)
	}
}

func adaGradNumbers(n *numbers, s Settings, _ float64) {
	n[keepSquare], n[gainSquare] = 1, 1
	n[epsilon], n[rate], n[decay] = max(s.Epsilon, smallest(s.MomentType)), -s.LearnRate, -s.L2
	if s.Scalar { // whose past squares gorgonia forgets
		n[keepSquare] = 0
	}
}

// momentum is gorgonia's, which regularises a tensor's velocity in place of its weight:
//
//	velocity = μ·velocity - rate·g;  w += velocity
func momentum(f *formula) *ir.Value {
	velocity := f.moment(0)
	penalised := velocity
	if f.Scalar {
		penalised = f.weight
	}
	return f.keep(0, f.add(f.times(velocity, keepMean), f.times(f.regularised(penalised), rate)))
}

func momentumNumbers(n *numbers, s Settings, _ float64) {
	n[keepMean], n[rate] = s.Beta1, -s.LearnRate
	if s.Scalar { // whose velocity gorgonia forgets
		n[keepMean] = 0
	}
}

func plain(f *formula) *ir.Value { return f.times(f.regularised(f.weight), rate) }

func plainNumbers(n *numbers, s Settings, _ float64) { n[rate] = -s.LearnRate }
