package casting

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// savedModel is the state in a model's file.
type savedModel struct {
	recipe
	// Program is nil in format version 1, and where NeedsGraph says why.
	Program    *program `json:"program,omitempty"`
	NeedsGraph string   `json:"needs_graph,omitempty"`
}

// Save writes the program and the weights, under their nodes' names, to a safetensors file. The
// write is atomic.
func (m *Model) Save(path string) (err error) {
	defer named(&err)
	defer runtime.KeepAlive(m)
	file, saved := &store.File{}, savedModel{recipe: m.recipe, NeedsGraph: m.needsGraph()}
	for _, w := range m.source.Weights {
		file.Add(m.host, w.Name, w.Shape, w.Buffer.Whole(), w.Buffer.Type)
	}
	if saved.NeedsGraph == "" {
		saved.Program = m.program()
	}
	if err := file.Seal(store.Model, saved); err != nil {
		return err
	}
	return file.Save(path)
}

// Open returns the model that Save wrote, and needs no graph. It checks the whole file first. A model
// with a foreign op, or from a file of format version 1, needs LoadModel.
func Open(path string) (_ *Model, err error) {
	defer named(&err)
	return readModel(path, func(file *store.File, saved savedModel) (*Model, error) {
		switch {
		case saved.NeedsGraph != "":
			return nil, fmt.Errorf("the model needs its graph and LoadModel, since %s", saved.NeedsGraph)
		case saved.Program == nil:
			return nil, errors.New("the file holds no program, as in format version 1; give its graph to LoadModel, and save it again")
		}
		m, err := saved.Program.model(file)
		if err != nil {
			return nil, fmt.Errorf("its program is damaged: %w", err)
		}
		m.recipe = saved.recipe
		return m, m.start()
	})
}

func readModel(path string, build func(*store.File, savedModel) (*Model, error)) (m *Model, err error) {
	file, err := store.Load(path)
	if err != nil {
		return nil, err
	}
	var saved savedModel
	if err = file.Unseal(store.Model, &saved); err == nil {
		m, err = build(file, saved)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	m.source.Memory = file.Memory
	return m, nil
}

// LoadModel returns the model that was saved from a graph of the same structure. The graph's
// floating-point weights need no values, and get none; its batch size may differ.
func LoadModel(path string, inputs, outputs G.Nodes) (_ *Model, err error) {
	defer named(&err)
	s := signature{inputs, outputs}
	if err := s.check(); err != nil {
		return nil, err
	}
	return readModel(path, s.load)
}

func (s signature) load(file *store.File, saved savedModel) (*Model, error) {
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
	if err := d.take(file); err != nil {
		return nil, err
	}
	if err := saved.checkStructure(d.recipe); err != nil {
		return nil, err
	}
	if err := d.finish(); err != nil {
		return nil, err
	}
	return d.Model, nil
}

// take gives the weights their memory from a file, but for the constants, which the graph has.
func (d *draft) take(file *store.File) (err error) {
	isConstant := func(name string) bool { return strings.HasPrefix(name, state.ConstantPrefix) }
	file.Tensors = slices.DeleteFunc(file.Tensors, func(t store.Tensor) bool { return isConstant(t.Name) })
	var names []string
	for _, w := range d.source.Weights {
		names = append(names, w.Name)
	}
	file.Renumber(names)
	stored := file.ByName()
	d.quantise(func(n *G.Node) mem.Type {
		t, _ := stored[n.Name()].Float()
		return t
	})
	var wanted []store.Want
	for _, w := range d.source.Weights {
		if !isConstant(w.Name) {
			wanted = append(wanted, store.Want{Name: w.Name, Shape: w.Shape, Type: w.Buffer.Type})
		}
	}
	if err := file.Match(d.host, wanted); err != nil {
		return err
	}
	for i, w := range d.source.Weights {
		if !isConstant(w.Name) && err == nil {
			d.source.Weights[i].Buffer, err = stored[w.Name].As(d.host, w.Buffer.Type)
		}
	}
	return err
}
