// Command convert trains a classifier with stock gorgonia and saves it with gob. It then loads the
// weights, converts the model to half precision, saves and opens that, and compares the two.
package main

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/examples/internal/fashion"
	"github.com/ampgorgonia/amp/examples/internal/layers"
	"github.com/ampgorgonia/amp/examples/internal/run"
)

const batch = 100

var (
	dir  = flag.String("data", "", "a `folder` with the full set; the default is the embedded subset")
	save = flag.String("save", "", "a `file` in which to keep the converted model")
)

func main() { run.Main(200, "bf16", compare) }

// classifier is the network without its loss.
type classifier struct {
	*layers.Net
	x, logits *G.Node
	images    *tensor.Dense
}

func newClassifier(seed uint64) classifier {
	c := classifier{Net: layers.New(seed)}
	c.x, c.images = c.Input("images", batch, fashion.Pixels)
	c.logits = c.Classifier(c.x)
	return c
}

// trainWithStock returns a gob of the weights.
func trainWithStock(s *run.Settings, set *fashion.Set) (*bytes.Buffer, error) {
	c := newClassifier(s.Seed)
	y, labels := c.Input("labels", batch, fashion.Classes)
	cost := layers.CrossEntropy(c.logits, y)
	var loss G.Value
	G.Read(cost, &loss)
	if _, err := G.Grad(cost, c.Params...); err != nil {
		return nil, err
	}
	vm, solver := G.NewTapeMachine(c.Graph, G.BindDualValues(c.Params...)), G.NewAdamSolver(G.WithLearnRate(1e-3))
	next := set.Batches(batch, c.Rand)
	if err := s.Train("stock gorgonia", func() (G.Value, error) {
		set.Fill(c.images, labels, next())
		err := run.Step(vm, solver, c.Params)
		return loss, err
	}); err != nil {
		return nil, err
	}
	weights, saved := map[string]*tensor.Dense{}, new(bytes.Buffer)
	for _, p := range c.Params {
		weights[p.Name()] = p.Value().(*tensor.Dense)
	}
	return saved, gob.NewEncoder(saved).Encode(weights)
}

func compare(s *run.Settings) error {
	trainSet, testSet, err := fashion.Load(*dir)
	if err != nil {
		return err
	}
	saved, err := trainWithStock(s, trainSet)
	if err != nil {
		return err
	}
	gobSize, stock, weightBytes := saved.Len(), newClassifier(0), 0
	var weights map[string]*tensor.Dense
	if err := gob.NewDecoder(saved).Decode(&weights); err != nil {
		return err
	}
	for _, p := range stock.Params {
		weightBytes += int(weights[p.Name()].MemSize())
		if err := G.Let(p, weights[p.Name()]); err != nil {
			return err
		}
	}
	before, err := testSet.Accuracy(stock.images, run.Scores(G.NewTapeMachine(stock.Graph), stock.logits))
	if err != nil {
		return err
	}

	model, fileSize, err := convert(s, stock)
	if err != nil {
		return err
	}
	after, err := testSet.Accuracy(stock.images, run.ModelScores(model, stock.images))
	const row = "%-10s %8.2f%% %9.2f MB %9.2f MB\n"
	fmt.Printf("\n%-10s %9s %12s %12s\n", "", "accuracy", "weights", "file")
	fmt.Printf(row, "stock, gob", before, float64(weightBytes)/1e6, float64(gobSize)/1e6)
	fmt.Printf(row, "converted", after, float64(model.WeightBytes())/1e6, float64(fileSize)/1e6)
	return err
}

// convert returns the model as it comes back from a file, and that file's size.
func convert(s *run.Settings, trained classifier) (*casting.Model, int64, error) {
	model, report, err := casting.ConvertModel(G.Nodes{trained.x}, G.Nodes{trained.logits},
		casting.WithPrecision(s.Precision), casting.WithSamples(0.02, []G.Value{trained.images}))
	if err != nil {
		return nil, 0, err
	}
	fmt.Print(report)
	folder, err := os.MkdirTemp("", "convert")
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	path := cmp.Or(*save, filepath.Join(folder, "model.safetensors"))
	if err := model.Save(path); err != nil {
		return nil, 0, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	model, err = casting.Open(path)
	return model, info.Size(), err
}
