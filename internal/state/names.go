package state

import (
	"fmt"
	"strings"

	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/update"
)

// Files hold these names, so they never change. A weight has its node's.
const (
	gradientPrefix = store.StatePrefix + "gradient/"
	runningPrefix  = store.StatePrefix + "running/"
	undoPrefix     = store.StatePrefix + "undo/"
	otherPrefix    = store.StatePrefix + "other/"
	// NumberedPrefix starts the names of statistics in format version 1.
	NumberedPrefix = store.StatePrefix + "batchnorm/"
	// ConvertedPrefix starts the names of a converted model's statistics, before format version 3.
	ConvertedPrefix = store.StatePrefix + "statistics/"
	// ConstantPrefix starts those of its tensors that come with the graph.
	ConstantPrefix = store.StatePrefix + "constant/"
)

// PartNames are those of the parts of Statistics.
var PartNames = [...]string{Mean: "mean", Variance: "variance"}

// StatisticName names a running statistic of a batch norm.
func StatisticName(part int, norm string) string { return runningPrefix + PartNames[part] + "/" + norm }

// NormOf is the reverse of StatisticName.
func NormOf(statistic string) (norm string, ok bool) {
	if rest, ok := strings.CutPrefix(statistic, runningPrefix); ok {
		_, norm, ok = strings.Cut(rest, "/")
		return norm, ok
	}
	return "", false
}

// OtherName names a tensor of another graph whose own name so many earlier tensors have had.
func OtherName(earlier int, name string) string { return fmt.Sprint(otherPrefix, earlier, "/", name) }

// SolverPrefix starts the names of what a machine's solver of that number remembers.
func SolverPrefix(rule update.Rule, solver int) string {
	return fmt.Sprintf("%s%v/%d/", store.StatePrefix, rule, solver)
}

func isStatistic(name string) bool {
	return strings.HasPrefix(name, runningPrefix) || strings.HasPrefix(name, NumberedPrefix) || strings.HasPrefix(name, ConvertedPrefix)
}

// OnlyForTraining reports whether a tensor of a file is one that inference has no use for.
func OnlyForTraining(name string) bool {
	return strings.HasPrefix(name, store.StatePrefix) && !isStatistic(name)
}
