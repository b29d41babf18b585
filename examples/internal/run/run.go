// Package run holds the flags, the training loop and the plot that the examples share.
package run

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"math"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

// Settings is the common flags, and the loss curves so far.
type Settings struct {
	Steps     int
	Precision tensor.Dtype
	Seed      uint64
	curves    []any
	silent    bool
	// fixed says that the flags have asked for the fixed policy.
	fixed bool
}

// Options returns those of a machine, with the precision that the flags ask for.
func (s *Settings) Options(more ...ampgorgonia.Option) []ampgorgonia.Option {
	if s.fixed {
		return append(more, ampgorgonia.WithPrecision(s.Precision))
	}
	return more
}

// Silence turns off the reports and the plot, for all processes but one.
func (s *Settings) Silence() { s.silent = true }

// Main parses the flags, with the given defaults, runs the example, and then writes any plot.
func Main(steps int, precision string, example func(*Settings) error) {
	log.SetFlags(0)
	var s Settings
	flag.IntVar(&s.Steps, "steps", steps, "training steps")
	flag.Uint64Var(&s.Seed, "seed", 1, "the seed of all that is random")
	flag.StringVar(&precision, "precision", precision, "default, or the fixed policy in bf16, fp16, fp8 or fp32")
	file := flag.String("plot", "", "a PNG `file` for a plot of the loss")
	flag.Parse()
	s.Precision = map[string]tensor.Dtype{
		"default": dtypes.BFloat16, "bf16": dtypes.BFloat16, "fp16": dtypes.Float16, "fp8": dtypes.Float8E4M3, "fp32": tensor.Float32,
	}[precision]
	s.fixed = precision != "default"
	if s.Precision.Type == nil || s.Steps < 1 || flag.NArg() > 0 {
		log.Fatal("-precision must be default, bf16, fp16, fp8 or fp32, -steps at least 1, and there are no other arguments")
	}
	err := example(&s)
	if err == nil && *file != "" && !s.silent {
		err = s.plot(*file)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// Train calls step Steps times, and shows the mean of the losses that it returns.
func (s *Settings) Train(name string, step func() (G.Value, error)) error {
	var curve plotter.XYs
	sum, count := 0.0, 0.0
	for i := 1; i <= s.Steps; i++ {
		value, err := step()
		if err != nil {
			return err
		}
		loss := Number(value)
		if !math.IsNaN(loss) && !math.IsInf(loss, 0) {
			curve = append(curve, plotter.XY{X: float64(i), Y: loss})
		}
		if sum, count = sum+loss, count+1; i%max(1, s.Steps/4) == 0 && !s.silent {
			fmt.Printf("%s: step %d of %d, loss %.4f\n", name, i, s.Steps, sum/count)
			sum, count = 0, 0
		}
	}
	s.curves = append(s.curves, name, curve)
	return nil
}

// Number returns a float32 or float64 scalar.
func Number(v G.Value) float64 {
	if x, ok := v.Data().(float32); ok {
		return float64(x)
	}
	return v.Data().(float64)
}

// Step runs a machine once, and lets a solver update the parameters.
func Step(vm G.VM, solver G.Solver, params G.Nodes) error {
	defer vm.Reset()
	if err := vm.RunAll(); err != nil {
		return err
	}
	return solver.Step(G.NodesToValueGrads(params))
}

// Resume loads a checkpoint, unless the path is empty or there is none yet.
func (s *Settings) Resume(vm *ampgorgonia.Machine, path string) error {
	if path == "" {
		return nil
	}
	err := vm.LoadCheckpoint(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && !s.silent {
		fmt.Println("resuming after step", vm.Stats().Steps)
	}
	return err
}

// Scores returns a function that runs a machine, and gives the float32 value of a node.
func Scores(vm G.VM, n *G.Node) func() ([]float32, error) {
	return func() ([]float32, error) {
		defer vm.Reset()
		if err := vm.RunAll(); err != nil {
			return nil, err
		}
		return n.Value().Data().([]float32), nil
	}
}

// ModelScores is Scores for a converted model with one input and one output.
func ModelScores(model *casting.Model, input G.Value) func() ([]float32, error) {
	return func() ([]float32, error) {
		outputs, err := model.Run(input)
		if err != nil {
			return nil, err
		}
		return outputs[0].Data().([]float32), nil
	}
}

func (s *Settings) plot(file string) error {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text, p.Legend.Top = "step", "loss", true
	if err := plotutil.AddLines(p, s.curves...); err != nil {
		return err
	}
	return p.Save(7*vg.Inch, 4*vg.Inch, file)
}
