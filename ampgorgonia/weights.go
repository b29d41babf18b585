package ampgorgonia

import (
	"errors"
	"fmt"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/compat"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// SaveWeights writes the values of input nodes to a safetensors file, under the nodes' names and in
// the given floating-point dtype. The write is atomic. A finite value that dt cannot hold is an error.
func SaveWeights(path string, weights G.Nodes, dt tensor.Dtype) (err error) {
	defer named(&err)
	t := tensors.TypeOf(dt)
	if !t.IsFloat() {
		return fmt.Errorf("weights cannot be saved as %v, which is not floating-point", dt.Type)
	}
	host, err := cpu.Backend()
	if err != nil {
		return err
	}
	file, err := weightFile(host, weights, func(mem.Type) mem.Type { return t })
	if err != nil {
		return err
	}
	return file.Save(path)
}

// LoadWeights reads the weights of a safetensors file or a checkpoint into the nodes with their
// names, converting them to each node's dtype. It writes into the tensors that the nodes have, and
// makes those that they lack. On an error it changes nothing, and lists the tensors that are
// missing, surplus or misshapen.
func LoadWeights(path string, weights G.Nodes) (err error) {
	defer named(&err)
	host, hostErr := cpu.Backend()
	wanted, err := wantWeights(weights)
	if err := errors.Join(hostErr, err); err != nil {
		return err
	}
	file, err := store.Load(path)
	if err != nil {
		return err
	}
	taken, err := file.Take(host, wanted, store.StatePrefix)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return putWeights(host, weights, taken)
}

func wantWeights(weights G.Nodes) (wanted []store.Want, err error) {
	seen := map[string]bool{}
	for _, n := range weights {
		if n == nil {
			return nil, errors.New("a weight is nil")
		}
		want := store.Want{Name: n.Name(), Shape: n.Shape(), Type: frontend.TypeOf(n)}
		switch {
		case n.Op() != nil || !want.Type.IsFloat():
			return nil, fmt.Errorf("node %q is not a floating-point input", want.Name)
		case seen[want.Name] || strings.HasPrefix(want.Name, store.StatePrefix):
			return nil, fmt.Errorf("the name %q is not unique, or starts with %q; name each weight with G.WithName", want.Name, store.StatePrefix)
		}
		seen[want.Name], wanted = true, append(wanted, want)
	}
	return wanted, nil
}

// weightFile stores each weight in the type that as gives for its own.
func weightFile(host kernel.Backend, weights G.Nodes, as func(mem.Type) mem.Type) (*store.File, error) {
	wanted, err := wantWeights(weights)
	if err != nil {
		return nil, err
	}
	if err := eachHolder(weights, (*Machine).download); err != nil {
		return nil, err
	}
	file := &store.File{}
	for i, n := range weights {
		view, ok := viewOf(n)
		if !ok {
			return nil, fmt.Errorf("weight %q has no value of its shape", n.Name())
		}
		file.Add(host, n.Name(), n.Shape(), view, as(wanted[i].Type))
	}
	return file, nil
}

func viewOf(n *G.Node) (mem.View, bool) {
	view, err := tensors.View(n.Value())
	return view, err == nil && view.Type.IsFloat() && mem.SameShape(view.Layout.Shape, n.Shape())
}

func putWeights(host kernel.Backend, weights G.Nodes, taken map[string]mem.Buffer) error {
	access, err := compat.Open()
	// Uploading sends all of a machine's parameters, so the others must be current.
	if err := errors.Join(err, eachHolder(weights, (*Machine).download)); err != nil {
		return err
	}
	for _, n := range weights {
		view, ok := viewOf(n)
		if !ok {
			value, buffer := tensors.New(n.Dtype(), n.Shape())
			access.Bind(n, value)
			view = buffer.Whole()
		}
		host.Copy(view, taken[n.Name()].Whole())
	}
	return eachHolder(weights, (*Machine).upload)
}
