//go:build unix

package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/workloads"
)

var checkedSteps = flag.Int("steps", 1000, "the steps of each workload in the part checks")

// checkTable trains each workload by default, in this process.
func (b *bench) checkTable() string {
	if b.round < *rounds { // one round takes minutes
		return ""
	}
	rows := [][]string{{"Workload", "checks", "largest error of a value", "of a gradient", "first move", "time of checks", "of steps with a move", "other steps ÷ fixed bf16"}}
	for _, name := range chosenWorkloads() {
		row, err := watchChecks(name)
		if b.err = err; err != nil {
			return ""
		}
		rows = append(rows, row)
	}
	return markdown(rows)
}

// checkLog is a slog.Handler that collects what the checks report.
type checkLog struct {
	slog.Handler
	step, checks, moves, firstMove int
	values, gradients              float64
}

func (l *checkLog) Enabled(context.Context, slog.Level) bool { return true }

func (l *checkLog) Handle(_ context.Context, r slog.Record) error {
	if r.Level == slog.LevelWarn {
		l.moves++
		l.firstMove = cmp.Or(l.firstMove, l.step)
	}
	r.Attrs(func(a slog.Attr) bool {
		switch a.Key {
		case "value_error":
			l.checks++
			l.values = max(l.values, a.Value.Float64())
		case "gradient_error":
			l.gradients = max(l.gradients, a.Value.Float64())
		}
		return true
	})
	return nil
}

// watchChecks takes the time of the checks to be that by which their steps exceed the median one. The first
// steps take turns with those of the fixed policy, which watches for no Inf or NaN.
func watchChecks(name string) ([]string, error) {
	const pairs = 60
	log := &checkLog{Handler: slog.Default().Handler()}
	checked, err := timedSteps(name, ampgorgonia.WithHealing(slog.New(log)))
	if err != nil {
		return nil, err
	}
	fixed, err := timedSteps(name, ampgorgonia.WithPrecision(dtypes.BFloat16))
	if err != nil {
		return nil, err
	}
	// Frozen copies are shared, so a third machine makes them, and neither first step pays for that.
	third, err := timedSteps(name, ampgorgonia.WithPrecision(dtypes.BFloat16))
	if err != nil {
		return nil, err
	}
	defer runtime.KeepAlive(third)
	if _, err := third(); err != nil {
		return nil, err
	}
	var plain, withCheck, ratios []float64
	var total, searches float64
	for log.step = 1; log.step <= *checkedSteps; log.step++ {
		before, moves := log.checks, log.moves
		seconds, err := checked()
		total += seconds
		other := seconds
		if err == nil && log.step <= pairs {
			other, err = fixed()
			ratios = append(ratios, seconds/other)
		}
		switch {
		case err != nil:
			return nil, err
		case log.moves > moves:
			searches += seconds
			plain = nil // the steps are slower from here on
			continue
		case log.step == 1: // which has other costs under any policy
			withCheck = append(withCheck, seconds-other)
		case log.checks > before && plain != nil:
			withCheck = append(withCheck, seconds-median(plain))
		default:
			plain = append(plain, seconds)
		}
		if len(plain) == 0 {
			plain = append(plain, other)
		}
	}
	extra, move := 0.0, "none"
	for _, seconds := range withCheck {
		extra += seconds
	}
	if log.firstMove > 0 {
		move = fmt.Sprint("step ", log.firstMove)
	}
	percent := func(x float64) string { return fmt.Sprintf("%.1f%%", 100*x) }
	return []string{name, fmt.Sprint(log.checks), percent(log.values), percent(log.gradients), move, percent(extra / total), percent(searches / total), ratio(median(ratios))}, nil
}

func timedSteps(name string, opts ...ampgorgonia.Option) (func() (float64, error), error) {
	m := workloads.Build(name)
	vm, err := wrap(m, G.NewAdamSolver(), opts...)
	return func() (float64, error) {
		start := time.Now()
		err := m.Step(vm, vm)
		return time.Since(start).Seconds(), err
	}, err
}

// float64Table is for the two workloads that can be declared in float64.
func (b *bench) float64Table() string {
	columns := []column{{"stock", "stock", "fp64"}, {"float64", "ours", "fp64"}, {"default", "ours", "default"}}
	rows := heading("Step in ms, declared in float64", columns, "stock ÷ float64")
	for _, name := range []string{"mlp", "convnet"} {
		row := b.timeRow(columns, inFloat64+name)
		row[0] = name
		rows = append(rows, append(row, ratio(b.step(columns[0], inFloat64+name).figure/b.step(columns[1], inFloat64+name).figure)))
	}
	return markdown(rows)
}

// inFloat64 starts the name of a workload that is declared so.
const inFloat64 = "float64/"
