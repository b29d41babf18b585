//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/workloads"
)

var conversions = map[string]casting.Option{
	"fp32": casting.WithPrecision(tensor.Float32), "bf16": casting.WithPrecision(dtypes.BFloat16),
	"e4m3": casting.WithWeights(dtypes.Float8E4M3), "e5m2": casting.WithWeights(dtypes.Float8E5M2),
}

// folderVariable tells the workers where the models' files are.
const folderVariable = "AMP_BENCH_FOLDER"

// serve is a worker for converted models. Its actions take a file, and then:
//
//	save WORKLOAD ROWS      converts and saves, and prints the file's size
//	run ROWS                opens and runs
//	beside WORKLOAD ROWS    takes turns with a frozen machine, and prints its time as a share of that
//	open, read              times casting.Open or os.ReadFile, in a new process as a server would be
func serve(weights, action string, args []string) error {
	number := func(i int) int {
		n, _ := strconv.Atoi(args[i])
		return n
	}
	start := time.Now()
	var figure float64
	var err error
	switch path := filepath.Join(os.Getenv(folderVariable), args[0]); action {
	case "save":
		figure, err = saveConverted(path, workloads.BuildRows(args[1], number(2)), conversions[weights])
	case "run":
		figure, err = timeServed(path, number(1))
	case "beside":
		figure, err = besideFrozen(path, workloads.BuildRows(args[1], number(2)))
	case "open":
		_, err = casting.Open(path)
		figure = time.Since(start).Seconds()
	default:
		_, err = os.ReadFile(path)
		figure = time.Since(start).Seconds()
	}
	fmt.Println(figure, 0)
	return err
}

func saveConverted(path string, m *workloads.Model, option casting.Option) (size float64, err error) {
	model, _, err := casting.ConvertModel(G.Nodes{m.Input()}, G.Nodes{m.Output}, option)
	if err != nil {
		return 0, err
	}
	if err := model.Save(path); err != nil {
		return 0, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return float64(info.Size()), nil
}

func timeServed(path string, rows int) (float64, error) {
	model, err := casting.Open(path)
	if err != nil {
		return 0, err
	}
	port := model.Inputs()[0]
	if port.BatchAxis < 0 {
		return 0, fmt.Errorf("%s has no batch", path)
	}
	port.Shape[port.BatchAxis] = rows * port.RowSize
	input := tensor.New(tensor.WithShape(port.Shape...), tensor.WithBacking(random(port.Shape.TotalSize())))
	return medianTime(func() error {
		_, err := model.Run(input)
		return err
	}, *seconds, func() {})
}

func besideFrozen(path string, m *workloads.Model) (float64, error) {
	model, err := casting.Open(path)
	if err != nil {
		return 0, err
	}
	vm, err := wrap(m, nil, inPrecision(dtypes.BFloat16)...)
	if err != nil {
		return 0, err
	}
	var ratios []float64
	_, err = medianTime(func() error {
		start := time.Now()
		_, err := model.Run(m.Input().Value())
		served := time.Since(start)
		err = errors.Join(err, m.Step(vm, vm))
		ratios = append(ratios, float64(served)/float64(time.Since(start)-served))
		return err
	}, *seconds, func() {})
	return median(ratios), err
}

// served is a model's file, which is saved once.
type served struct {
	*bench
	weights, path string
	size          float64
}

func (b *bench) served(weights, workload string, rows int) served {
	path := fmt.Sprint(weights, "-", workload, "-", rows)
	return served{b, weights, path, b.get("served", weights, fmt.Sprint("save ", path, " ", workload, " ", rows)).figure}
}

func (s served) job(action string, more ...any) job {
	return job{who: "served", precision: s.weights, what: fmt.Sprintln(append([]any{action, s.path}, more...)...)}
}

func (s served) time(action string, more ...any) result {
	return s.of(s.job(action, more...))
}

func milliseconds(r result) string { return fmt.Sprintf("%.3g", 1e3*r.figure) }

func (b *bench) servingTables() string {
	formats := [][]string{{"decode, served", "ms, 1 row", "bf16 ÷ this", "ms, 8 rows", "file, MB", "resident ÷ file", "ms to open", "ms to read the file"}}
	for _, weights := range []string{"fp32", "bf16", "e4m3", "e5m2"} {
		model := b.served(weights, "decode", 1)
		one, half := model.time("run", 1), b.served("bf16", "decode", 1).time("run", 1)
		formats = append(formats, []string{weights, milliseconds(one), ratio(half.figure / one.figure), milliseconds(model.time("run", 8)),
			fmt.Sprintf("%.0f", model.size/1e6), ratio(one.resident / model.size), milliseconds(model.time("open")), milliseconds(model.time("read"))})
	}
	sizes := [][]string{{"ms for one row, bf16", "converted at batch 1", "at batch 100", "median ratio"}}
	for _, name := range []string{"decode", "convnet", "mlp", "resnet"} {
		one, hundred := b.served("bf16", name, 1), b.served("bf16", name, 100)
		paired := b.pairedRatio(hundred.job("run", 1), one.job("run", 1))
		sizes = append(sizes, []string{name, milliseconds(one.time("run", 1)), milliseconds(hundred.time("run", 1)), ratio(paired)})
	}
	return markdown(formats) + "\n" + markdown(sizes) + "\n" + b.frozenTable()
}

var servedRows = []int{1, 2, 4, 5, 8, 32, 128}

func (b *bench) frozenTable() string {
	table := [][]string{{"served ÷ frozen machine, bf16, by rows"}}
	for _, rows := range servedRows {
		table[0] = append(table[0], strconv.Itoa(rows))
	}
	for _, name := range []string{"decode", "decode8", "classify"} {
		row := []string{name}
		for _, rows := range servedRows {
			if name == "classify" && rows > 8 {
				row = append(row, "-")
				continue
			}
			row = append(row, ratio(b.of(b.served("bf16", name, 1).job("beside", name, rows)).figure))
		}
		table = append(table, row)
	}
	return markdown(table)
}
