// Package converted is a converted model as data: its program and its weights, and their file.
package converted

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"

	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/quantise"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/store"
)

// Model does not change once its weights have their memory, but for the order in which that holds them.
type Model struct {
	// Graph is settled, and keeps its layers. It reads an FP8 weight as if that were scaled and in the model's precision.
	Graph           *ir.Graph
	Inputs, Outputs []Port
	Weights         []serve.Weight
	// FP8 is by the port of the weight. In format version 2 it is empty, and the graph has the scales.
	FP8     map[int]quantise.Weight
	Callees kernel.Callees
	// FoldsFirstAxis and Memory are those of a serve.Source.
	FoldsFirstAxis string
	Memory         *mem.Block
	Sizes          Sizes
	// Recipe says how it was made from its graph. The file holds its keys beside the program.
	Recipe map[string]json.RawMessage
}

// Port is an input or an output.
type Port struct {
	Name   string
	Number int
	Dtype  tensor.Dtype
	Shape  []int
}

// The keys of a model's state that this package reads.
const programKey, needsGraphKey, precisionKey, statisticsKey, sizesKey = "program", "needs_graph", "precision", "statistics", "sizes"

// Precision is the format of the model's half values, or else fp32.
func (m *Model) Precision() mem.Type {
	var name string
	_ = json.Unmarshal(m.Recipe[precisionKey], &name) // only a damaged file has no name
	return mem.Type(max(0, slices.Index(store.Dtypes[:mem.F64], name)))
}

// primitives returns the graph without the layers that only other programs need.
func primitives(g *ir.Graph) *ir.Graph { return g.Expanded((*ir.Value).IsSize) }

// Source returns what there is to run. The weights must have their memory.
func (m *Model) Source(host kernel.Backend) (_ *serve.Source, err error) {
	defer runtime.KeepAlive(m.Memory)
	served := func(ports []Port) (all []serve.Port) {
		for _, p := range ports {
			all = append(all, serve.Port{Name: p.Name, Number: p.Number, Shape: p.Shape})
		}
		return all
	}
	if err := m.checkSizes(); err != nil {
		return nil, err
	}
	s := &serve.Source{
		Graph: m.Graph, Callees: m.Callees, Inputs: served(m.Inputs), Outputs: served(m.Outputs),
		Weights: m.Weights, FoldsFirstAxis: m.FoldsFirstAxis, Memory: m.Memory, States: m.states(), Lower: m.lower,
	}
	if m.Sizes.Varying != nil {
		if s.Varying, err = m.follow(host); err != nil {
			return nil, fmt.Errorf("its sizes cannot vary: %w", err)
		}
		s.Graph = s.Varying.Plain(s.Varying.Own()).Graph
	}
	s.Graph = m.lower(s.Graph)
	return s, nil
}

func (m *Model) lower(g *ir.Graph) *ir.Graph { return quantise.Apply(primitives(g), m.FP8) }

// File returns the model under its seal. It reads the model's memory when it is written.
func (m *Model) File() (*store.File, error) {
	file, state := &store.File{}, map[string]any{}
	for key, value := range m.Recipe {
		state[key] = value
	}
	if m.Sizes.Varying != nil || m.Sizes.States != nil {
		state[sizesKey] = m.Sizes
	}
	for _, w := range m.Weights {
		file.Tensors = append(file.Tensors, m.Tensor(w))
	}
	if len(file.ByName()) < len(file.Tensors) {
		return nil, errors.New("the weights' names are not unique; name each with G.WithName")
	}
	if why := m.NeedsGraph(); why != "" {
		state[needsGraphKey] = why
	} else {
		state[programKey] = m.program()
	}
	return file, file.Seal(store.Model, state)
}

// Tensor returns a weight as a file holds it.
func (m *Model) Tensor(w serve.Weight) store.Tensor {
	return store.Tensor{Name: w.Name, Dtype: store.Dtypes[w.Buffer.Type], Shape: w.Shape, WriteTo: func(to io.Writer) error {
		defer runtime.KeepAlive(m.Memory)
		return store.Bytes(mem.As[byte](w.Elements()))(to)
	}}
}

// Read returns the model in a file that store.Load has read. It checks the whole program.
func Read(file *store.File) (*Model, error) {
	var saved struct {
		// Program is nil in format version 1, and where NeedsGraph says why.
		Program    *program `json:"program"`
		NeedsGraph string   `json:"needs_graph"`
		Sizes      Sizes    `json:"sizes"`
	}
	var recipe map[string]json.RawMessage
	if err := cmp.Or(file.Unseal(store.Model, &saved), file.Unseal(store.Model, &recipe)); err != nil {
		return nil, err
	}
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
	m.Recipe, m.Memory, m.Sizes = recipe, file.Memory, saved.Sizes
	delete(m.Recipe, programKey)
	if file.Version() < 3 {
		m.nameStatistics()
	}
	return m, nil
}
