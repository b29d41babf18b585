package train

import (
	"fmt"
	"strings"

	"github.com/ampgorgonia/amp/internal/store"
)

// Files hold these names, so they never change. A weight has its node's.

const (
	gradientPrefix = store.StatePrefix + "gradient/"
	runningPrefix  = store.StatePrefix + "running/"
	undoPrefix     = store.StatePrefix + "undo/"
	// Format version 1 numbers the batch norms.
	numberedPrefix = store.StatePrefix + "batchnorm/"
	// ConvertedPrefix starts the names of a converted model's statistics.
	ConvertedPrefix = store.StatePrefix + "statistics/"
	// ConstantPrefix starts those of its tensors that come with the graph.
	ConstantPrefix = store.StatePrefix + "constant/"
)

var partNames = [...]string{Mean: "mean", Variance: "variance"}

// GradientName names the row of a weight's gradient.
func GradientName(weight string) string { return gradientPrefix + weight }

func statisticName(prefix string, part int, norm string) string {
	return prefix + partNames[part] + "/" + norm
}

func solverPrefix(rule Rule, solver int) string {
	return fmt.Sprintf("%s%s/%d/", store.StatePrefix, rules[rule].name, solver)
}

// ruleOf returns the rule under which a solver remembers the row of that name.
func ruleOf(name string, solver int) (Rule, bool) {
	for rule := range Rule(len(rules)) {
		if strings.HasPrefix(name, solverPrefix(rule, solver)) {
			return rule, true
		}
	}
	return Foreign, false
}

func isStatistic(name string) bool {
	return strings.HasPrefix(name, runningPrefix) || strings.HasPrefix(name, numberedPrefix) || strings.HasPrefix(name, ConvertedPrefix)
}

// OnlyForTraining reports whether a tensor of a file is one that inference has no use for.
func OnlyForTraining(name string) bool {
	return strings.HasPrefix(name, store.StatePrefix) && !isStatistic(name)
}
