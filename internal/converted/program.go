package converted

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/quantise"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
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
	// Scale is the port of an FP8 weight's scale.
	Scale int `json:"scale,omitempty"`
	// ScaleAndOffset takes its place for a weight that has both, so that a reader which knows no offsets refuses it.
	ScaleAndOffset *[2]int `json:"scale_and_offset,omitempty"`
}

// portDtypes go by their Go names.
var portDtypes = []tensor.Dtype{
	tensor.Float32, tensor.Float64, dtypes.BFloat16, dtypes.Float16, dtypes.Float8E4M3, dtypes.Float8E5M2, tensor.Bool,
	tensor.Int, tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64, tensor.Uint, tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64,
}

// NeedsGraph says why m cannot be written as a program, or is empty.
func (m *Model) NeedsGraph() string {
	for _, v := range m.Graph.Values {
		if v.Op == ir.Foreign {
			return fmt.Sprintf("node %s is a foreign op", v.Origin.Name)
		}
	}
	for _, p := range slices.Concat(m.Inputs, m.Outputs) {
		if !slices.Contains(portDtypes, p.Dtype) {
			return fmt.Sprintf("%q has the foreign dtype %v", p.Name, p.Dtype)
		}
	}
	return ""
}

func (m *Model) program() *program {
	saved := func(ports []Port) (all []savedPort) {
		for _, p := range ports {
			all = append(all, savedPort{Name: p.Name, Port: p.Number, Dtype: p.Dtype.Name(), Shape: p.Shape})
		}
		return all
	}
	p := &program{Inputs: saved(m.Inputs), Outputs: saved(m.Outputs), Graph: m.Graph.List(), FoldsFirstAxis: m.FoldsFirstAxis}
	for _, w := range m.Weights {
		weight, fp8 := savedPort{Name: w.Name, Port: w.Port}, m.FP8[w.Port]
		if fp8.OffsetShape == nil {
			weight.Scale = fp8.ScalePort
		} else {
			weight.ScaleAndOffset = &[2]int{fp8.ScalePort, fp8.OffsetPort}
		}
		p.Weights = append(p.Weights, weight)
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

func (table portTable) addAll(saved []savedPort, written bool) (ports []Port, err error) {
	for _, p := range saved {
		i := slices.IndexFunc(portDtypes, func(dt tensor.Dtype) bool { return dt.Name() == p.Dtype })
		if i < 0 {
			return nil, fmt.Errorf("%q has the unknown dtype %q", p.Name, p.Dtype)
		}
		dt := portDtypes[i]
		if err := table.add(p, portMemory{tensors.TypeOf(dt), tensors.Shape(dt, p.Shape), written}); err != nil {
			return nil, err
		}
		ports = append(ports, Port{p.Name, p.Port, dt, p.Shape})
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
func (table portTable) check(m *Model) error {
	g, outputs := m.Graph, m.Outputs
	holds := func(port int, typ mem.Type, shape []int, written bool) bool {
		memory, ok := table[port]
		return ok && memory.typ == typ && slices.Equal(memory.shape, shape) && memory.written == written
	}
	for _, v := range g.Values {
		typ := v.Type
		if fp8, isScaled := m.FP8[v.Port]; isScaled && typ.IsFloat() {
			typ = fp8.Type
		}
		if v.Op == ir.Input && !holds(v.Port, typ, v.Shape, false) || v.Op != ir.Input && v.Port != ir.KeyPort {
			return fmt.Errorf("%v does not fit its port", v)
		}
	}
	if len(outputs) == 0 || !slices.EqualFunc(g.Outputs, outputs, func(out ir.Output, p Port) bool {
		return out.Port == p.Number && holds(out.Port, out.Type, out.Value.Shape, true)
	}) {
		return errors.New("the outputs do not fit their ports")
	}
	return nil
}

// model trusts nothing, since a checksum shows only that nobody has changed the file by mistake.
func (p *program) model(file *store.File) (*Model, error) {
	m, table := &Model{FoldsFirstAxis: p.FoldsFirstAxis}, portTable{}
	var errs [4]error
	m.Graph, errs[0] = p.Graph.Graph()
	m.Inputs, errs[1] = table.addAll(p.Inputs, false)
	m.Outputs, errs[2] = table.addAll(p.Outputs, true)
	m.Weights, errs[3] = table.addWeights(p.Weights, file)
	err := errors.Join(errs[:]...)
	if err == nil {
		m.FP8, err = table.scales(p.Weights, sync.OnceValue(m.ScaleShapes), sync.OnceValue(m.OffsetShapes))
	}
	if err != nil {
		return nil, err
	}
	return m, table.check(m)
}

// scales asks for the shapes that scales and offsets must have only if there are any.
func (table portTable) scales(weights []savedPort, scaleShapes, offsetShapes func() map[int][]int) (map[int]quantise.Weight, error) {
	fits := func(port int, shape []int) bool {
		isWeight := slices.ContainsFunc(weights, func(w savedPort) bool { return w.Port == port })
		return isWeight && table[port].typ == mem.F32 && shape != nil && slices.Equal(table[port].shape, shape)
	}
	all := map[int]quantise.Weight{}
	for _, w := range weights {
		if w.Scale == 0 && w.ScaleAndOffset == nil {
			continue
		}
		fp8 := quantise.Weight{Type: table[w.Port].typ, ScalePort: w.Scale, ScaleShape: scaleShapes()[w.Port]}
		if ports := w.ScaleAndOffset; ports != nil {
			fp8.ScalePort, fp8.OffsetPort, fp8.OffsetShape = ports[0], ports[1], offsetShapes()[w.Port]
		}
		if !fp8.Type.IsFP8() || !fits(fp8.ScalePort, fp8.ScaleShape) || w.ScaleAndOffset != nil && !fits(fp8.OffsetPort, fp8.OffsetShape) {
			return nil, fmt.Errorf("%q does not fit its scale", w.Name)
		}
		all[w.Port] = fp8
	}
	return all, nil
}
