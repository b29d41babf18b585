package casting

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/onnx"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// Save writes the program and the weights, under their nodes' names, to a safetensors file. The
// write is atomic.
func (m *Model) Save(path string) (err error) {
	defer named(&err)
	file, err := m.data.File()
	if err != nil {
		return err
	}
	return file.Save(path)
}

// ExportONNX writes the model for opset 19, with its inputs and outputs under their names and with any sizes
// that Run takes. Past 2 GB, the weights go to a second file, whose name is path and ".data". A foreign
// op is an error that names its node.
func (m *Model) ExportONNX(path string) (err error) {
	defer named(&err)
	exported, err := onnx.Export(m.data, m.host)
	if err != nil {
		return err
	}
	return exported.Save(path)
}

// Open returns the model that Save wrote, and needs no graph. It checks the whole file first. A model
// with a foreign op, or from a file of format version 1, needs LoadModel.
func Open(path string) (_ *Model, err error) {
	defer named(&err)
	return readModel(path, unstarted)
}

// unstarted returns a model whose weights are in the file's memory.
func unstarted(file *store.File) (*Model, error) {
	data, err := converted.Read(file)
	if err != nil {
		return nil, err
	}
	return newModel(data)
}

func readModel(path string, build func(*store.File) (*Model, error)) (*Model, error) {
	file, err := store.Load(path)
	if err != nil {
		return nil, err
	}
	m, err := build(file)
	if err == nil {
		err = m.settle()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// LoadModel returns the model that was saved from a graph of the same structure. The graph's
// floating-point weights need no values, and get none; its batch size may differ.
func LoadModel(path string, inputs, outputs G.Nodes) (_ *Model, err error) {
	defer named(&err)
	s := signature{inputs: inputs, outputs: outputs}
	if err := s.check(); err != nil {
		return nil, err
	}
	return readModel(path, s.load)
}

func (s signature) load(file *store.File) (*Model, error) {
	var saved recipe
	if err := file.Unseal(store.Model, &saved); err != nil {
		return nil, err
	}
	if s.sizes = saved.Sizes; s.sizes.States != nil {
		return nil, errors.New("the model has a state, so it needs Open")
	}
	reader, err := importer.NewReader(s.outputs[0].Graph())
	if err != nil {
		return nil, err
	}
	c, err := saved.apply(reader.Walk(s.outputs))
	if err != nil {
		return nil, err
	}
	d, err := s.draft(c)
	if err != nil {
		return nil, err
	}
	if err := d.take(*file); err != nil {
		return nil, err
	}
	if err := d.finish(); err != nil {
		return nil, err
	}
	if err := d.checkSameAs(saved, file); err != nil {
		return nil, fmt.Errorf("the model is from another graph: %w; Open runs the model's own", err)
	}
	return d.Model, nil
}

// take gives the weights their memory from a file, but for the constants, which the graph has.
func (d *draft) take(file store.File) (err error) {
	d.data.Memory = file.Memory
	isConstant := func(name string) bool { return strings.HasPrefix(name, state.ConstantPrefix) }
	file.Tensors = slices.DeleteFunc(slices.Clone(file.Tensors), func(t store.Tensor) bool { return isConstant(t.Name) })
	var names []string
	for _, w := range d.data.Weights {
		names = append(names, w.Name)
	}
	// The norms may have other names in this graph, but are used in the same order.
	statistics, places := converted.Statistics(&file), map[int]int{}
	for i, t := range file.Tensors {
		if place := slices.Index(statistics, t.Name); place >= 0 && len(statistics) == len(d.recipe.Statistics) {
			places[i] = place
		}
	}
	file.Renumber(names)
	for i, place := range places {
		file.Tensors[i].Name = d.recipe.Statistics[place]
	}
	stored := file.ByName()
	d.quantise(func(n *G.Node) mem.Type {
		t, _ := stored[n.Name()].Float()
		return t
	})
	for i, w := range d.data.Weights {
		if _, hasOffset := stored[store.OffsetPrefix+w.Name]; hasOffset && w.Buffer.Type.IsFP8() {
			d.data.AddOffset(i, d.data.OffsetShapes()[w.Port], mem.Buffer{Type: mem.F32})
		}
	}
	var wanted []store.Want
	for _, w := range d.data.Weights {
		if !isConstant(w.Name) {
			wanted = append(wanted, store.Want{Name: w.Name, Shape: w.Shape, Type: w.Buffer.Type})
		}
	}
	if err := file.Match(d.host, wanted); err != nil {
		return err
	}
	for i, w := range d.data.Weights {
		if !isConstant(w.Name) && err == nil {
			d.data.Weights[i].Buffer, err = stored[w.Name].As(d.host, w.Buffer.Type)
		}
	}
	return err
}
