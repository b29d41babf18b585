package casting

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// program is all of a model but its weights' elements. Files hold these names.
type program struct {
	Inputs         []savedPort `json:"inputs"`
	Outputs        []savedPort `json:"outputs"`
	Weights        []savedPort `json:"weights"`
	Graph          ir.Listing  `json:"graph"`
	FoldsFirstAxis string      `json:"folds_first_axis,omitempty"`
}

// savedPort leaves a weight's dtype and shape to its tensor.
type savedPort struct {
	Name  string `json:"name"`
	Port  int    `json:"port"`
	Dtype string `json:"dtype,omitempty"`
	Shape []int  `json:"shape,omitempty"`
}

// portDtypes go by their Go names.
var portDtypes = []tensor.Dtype{
	tensor.Float32, tensor.Float64, dtypes.BFloat16, dtypes.Float16, dtypes.Float8E4M3, dtypes.Float8E5M2, tensor.Bool,
	tensor.Int, tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64, tensor.Uint, tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64,
}

// needsGraph says why m cannot be written as a program, or is empty.
func (m *Model) needsGraph() string {
	for _, v := range m.source.Graph.Values {
		if v.Op == ir.Foreign {
			return fmt.Sprintf("node %s is a foreign op", v.Origin.Name)
		}
	}
	for _, p := range slices.Concat(m.inputs, m.outputs) {
		if !slices.Contains(portDtypes, p.dtype) {
			return fmt.Sprintf("%q has the foreign dtype %v", p.name, p.dtype)
		}
	}
	return ""
}

func (m *Model) program() *program {
	saved := func(ports []port) (all []savedPort) {
		for _, p := range ports {
			all = append(all, savedPort{p.name, p.number, p.dtype.Name(), p.shape})
		}
		return all
	}
	p := &program{Inputs: saved(m.inputs), Outputs: saved(m.outputs), Graph: m.source.Graph.List(), FoldsFirstAxis: m.source.FoldsFirstAxis}
	for _, w := range m.source.Weights {
		p.Weights = append(p.Weights, savedPort{Name: w.Name, Port: w.Port})
	}
	return p
}

// portTable holds the type and the shape of the memory that each port will have.
type portTable map[int]portMemory

type portMemory struct {
	typ     mem.Type
	shape   []int
	written bool
}

// maxPort bounds the table that a run looks its ports up in.
const maxPort = 1 << 21

func (table portTable) add(p savedPort, memory portMemory) error {
	if _, taken := table[p.Port]; taken || p.Port <= ir.KeyPort || p.Port > maxPort || !ir.IsWithinLimits(memory.shape) {
		return fmt.Errorf("%q has a port that is taken or out of range, or a shape past the limits", p.Name)
	}
	table[p.Port] = memory
	return nil
}

func (table portTable) addAll(saved []savedPort, written bool) (ports []port, err error) {
	for _, p := range saved {
		i := slices.IndexFunc(portDtypes, func(dt tensor.Dtype) bool { return dt.Name() == p.Dtype })
		if i < 0 {
			return nil, fmt.Errorf("%q has the unknown dtype %q", p.Name, p.Dtype)
		}
		dt := portDtypes[i]
		if err := table.add(p, portMemory{tensors.TypeOf(dt), tensors.Shape(dt, p.Shape), written}); err != nil {
			return nil, err
		}
		ports = append(ports, port{p.Name, p.Port, dt, p.Shape})
	}
	return ports, nil
}

func (table portTable) addWeights(saved []savedPort, file *store.File) (weights []serve.Weight, err error) {
	stored := file.ByName()
	for _, p := range saved {
		t := stored[p.Name]
		typ := slices.Index(store.Dtypes, t.Dtype)
		if typ < 0 {
			return nil, fmt.Errorf("the weight %q is missing, or of an unknown dtype", p.Name)
		}
		if err := table.add(p, portMemory{mem.Type(typ), t.Shape, false}); err != nil {
			return nil, err
		}
		weights = append(weights, serve.Weight{Name: p.Name, Port: p.Port, Shape: t.Shape, Buffer: mem.Buffer{Data: t.Held.Data, Len: mem.Count(t.Shape), Type: mem.Type(typ)}})
	}
	return weights, nil
}

// check compares each use of a port with the memory that it will have.
func (table portTable) check(g *ir.Graph, outputs []port) error {
	holds := func(port int, typ mem.Type, shape []int, written bool) bool {
		memory, ok := table[port]
		return ok && memory.typ == typ && slices.Equal(memory.shape, shape) && memory.written == written
	}
	for _, v := range g.Values {
		if v.Op == ir.Input && !holds(v.Port, v.Type, v.Shape, false) || v.Op != ir.Input && v.Port != ir.KeyPort {
			return fmt.Errorf("%v does not fit its port", v)
		}
	}
	if len(outputs) == 0 || !slices.EqualFunc(g.Outputs, outputs, func(out ir.Output, p port) bool {
		return out.Port == p.number && holds(out.Port, out.Type, out.Value.Shape, true)
	}) {
		return errors.New("the outputs do not fit their ports")
	}
	return nil
}

// model trusts nothing, since a checksum shows only that nobody has changed the file by mistake.
func (p *program) model(file *store.File) (*Model, error) {
	m, table := &Model{source: &serve.Source{FoldsFirstAxis: p.FoldsFirstAxis}}, portTable{}
	var errs [5]error
	m.host, errs[0] = cpu.Backend()
	m.source.Graph, errs[1] = p.Graph.Graph()
	m.inputs, errs[2] = table.addAll(p.Inputs, false)
	m.outputs, errs[3] = table.addAll(p.Outputs, true)
	m.source.Weights, errs[4] = table.addWeights(p.Weights, file)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return m, table.check(m.source.Graph, m.outputs)
}
