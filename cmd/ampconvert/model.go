package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/onnx"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// convertModel turns a saved model into one with FP8 weights, into ONNX, or both.
func convertModel(source *formats.Source, o options, stdout, stderr io.Writer) error {
	if source.Kind() != store.Model || len(source.Parts) != 1 {
		return fmt.Errorf("%s holds only weights; FP8 and ONNX need a model that casting's Model.Save has written", o.in)
	}
	path := source.Parts[0].Path
	source.Close()
	file, err := store.Load(path)
	if err != nil {
		return err
	}
	before, err := converted.Read(file)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var names []string
	for _, w := range before.Weights {
		names = append(names, w.Name)
	}
	o.warnOfIdlePatterns(names, stderr)
	after, err := inPrecision(before, o)
	if err != nil {
		return err
	}
	rows, err := rowsOf(before, after)
	if err == nil {
		err = writeModel(after, o)
	}
	if err != nil {
		return err
	}
	return report(stdout, rows, o.json)
}

func inPrecision(m *converted.Model, o options) (*converted.Model, error) {
	if !o.to.IsFP8() {
		if o.hasPrecision && o.to != m.Precision() {
			return nil, fmt.Errorf("the model was converted to %v, and only its graph can give it another precision; leave out -to", m.Precision())
		}
		return m, nil
	}
	host, err := cpu.Backend()
	if err != nil {
		return nil, err
	}
	return m.ToFP8(host, o.to, o.keeps)
}

func writeModel(m *converted.Model, o options) error {
	if !o.onnx {
		file, err := m.File()
		if err != nil || o.dryRun {
			return err
		}
		if !o.inPlace {
			file.Metadata[markKey] = markOf(o)
			err = checkReplaceable(o.out, o)
		}
		if err != nil {
			return err
		}
		return file.Save(o.out)
	}
	host, err := cpu.Backend()
	if err != nil {
		return err
	}
	exported, err := onnx.Export(m, host)
	if err != nil || o.dryRun {
		return err
	}
	exported.Producer = producer
	if o.inPlace {
		return errors.New("ONNX can only be written, so the model would be lost; name another OUT")
	}
	if err = checkReplaceable(o.out, o); exported.HasDataFile() && !onnx.IsBy(producer, o.out) {
		err = cmp.Or(err, checkReplaceable(o.out+onnx.DataSuffix, o))
	}
	if err != nil {
		return err
	}
	return exported.Save(o.out)
}

// rowsOf takes a model, and the same with more weights in FP8. Their scales come last.
func rowsOf(before, after *converted.Model) (rows []row, err error) {
	byPort := map[int]store.Tensor{}
	for _, w := range after.Weights {
		byPort[w.Port] = after.Tensor(w)
	}
	for i, w := range after.Weights {
		t := byPort[w.Port]
		r := row{Name: w.Name, Shape: append([]int{}, w.Shape...), From: t.Dtype, To: t.Dtype, Bytes: int64(w.Buffer.Size())}
		if i < len(before.Weights) {
			old := before.Tensor(before.Weights[i])
			if r.From, r.BytesBefore = old.Dtype, int64(before.Weights[i].Buffer.Size()); r.From != r.To {
				fp8 := after.FP8[w.Port]
				err = cmp.Or(err, r.measure(old, t, byPort[fp8.ScalePort], byPort[fp8.OffsetPort]))
			}
		}
		rows = append(rows, r)
	}
	return rows, err
}

// measure counts what a weight has lost in FP8.
func (r *row) measure(old, rounded, scale, offset store.Tensor) error {
	scaled, err := rounded.Scaled(scale, nil, nil)
	if err == nil && offset.Shape != nil {
		scaled, err = scaled.Shifted(offset)
	}
	if err != nil {
		return err
	}
	before, err := old.Numbers()
	after, otherErr := scaled.Numbers()
	if err := cmp.Or(err, otherErr); err != nil {
		return err
	}
	for i, x := range before {
		if r.LargestError = max(r.LargestError, math.Abs(x-after[i])); x != 0 && after[i] == 0 {
			r.LostToZero++
		}
	}
	return nil
}
