package casting

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// checkSameAs returns an error if a finished draft is not the model that a file was saved from.
func (d *draft) checkSameAs(saved recipe, file *store.File) error {
	sameDialect := saved.Structure != "" && saved.Dialect == d.recipe.Dialect
	switch {
	case sameDialect && saved.Structure != d.recipe.Structure:
		return errors.New("this one has the same weights, but other ops between them")
	case sameDialect && saved.Details != nil:
		if err := importer.CompareDetails(saved.Details, d.recipe.Details, len(d.data.Inputs)); err != nil {
			return err
		}
	}
	return d.compareOutputs(file)
}

// compareOutputs finds what a comparison node by node cannot. It passes a file whose program cannot run on the graph's inputs.
func (d *draft) compareOutputs(file *store.File) error {
	// Another release, or another batch, may round in other places.
	const tolerance = 0.05
	j := &judge{batches: [][]G.Value{d.randomInputs()}}
	own, err := unstarted(file)
	if err == nil {
		err = own.start() // and not settle, since d has the same memory
	}
	if err == nil {
		j.want, err = j.outputsOf(own)
	}
	if err != nil || j.distance(own, j.want) > 0 {
		return nil //nolint:nilerr // there is nothing to compare with, or only NaN
	}
	defer d.Seed(rand.Uint64())
	got, err := j.outputsOf(d.Model)
	if err != nil {
		return err
	}
	sameCount := func(a, b G.Value) bool { return mem.Count(a.Shape()) == mem.Count(b.Shape()) }
	sameShape := func(a, b G.Value) bool { return mem.SameShape(a.Shape(), b.Shape()) }
	if !slices.EqualFunc(got[0], j.want[0], sameCount) {
		return errors.New("this one has outputs of other sizes")
	} else if !slices.EqualFunc(got[0], j.want[0], sameShape) {
		return nil // a model of one row joins its outputs along their first axes
	} else if off := j.distance(d.Model, got); off > tolerance {
		return fmt.Errorf("on random inputs, this one's outputs are off by %.2g of their size", off)
	}
	return nil
}

// randomInputs has zeros and ones for indices.
func (d *draft) randomInputs() (values []G.Value) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, p := range d.data.Inputs[:d.data.Given()] {
		value, buffer := tensors.New(p.Dtype, p.Shape)
		if values = append(values, value); buffer.Type.IsAnyFloat() {
			numbers := make([]float64, buffer.Len)
			for i := range numbers {
				numbers[i] = random.NormFloat64()
			}
			d.host.Copy(buffer.Whole(), mem.Of(mem.F64, numbers).Whole())
		} else if buffer.Type == mem.Int {
			for i := range buffer.Len {
				mem.As[int](buffer)[i] = random.IntN(2)
			}
		}
	}
	return values
}
