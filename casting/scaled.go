package casting

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
	"github.com/ampgorgonia/amp/scaler"
)

// Scaled trains a rewritten graph on a stock machine, with loss scaling. The machine must not have
// G.BindDualValues, which gives all-zero gradients on gorgonia's CUDA machine: Scaled reads the
// gradient nodes instead.
type Scaled struct {
	scaler *scaler.Scaler
	seed   *G.Node
	model  []G.ValueGrad
}

// readParam is a parameter whose gradient a G.Read fills in.
type readParam struct {
	node *G.Node
	grad G.Value
}

func (p *readParam) Value() G.Value         { return p.node.Value() }
func (p *readParam) Grad() (G.Value, error) { return p.grad, nil }

// ScaledGrad takes the place of G.Grad. Call it before making the machine. Under the tag cuda it sums
// the gradients of a node's readers on this module's kernels, since gorgonia ships none for its own sum.
func ScaledGrad(cost *G.Node, params G.Nodes, s *scaler.Scaler) (_ *Scaled, err error) {
	defer named(&err)
	if cost == nil || cost.Graph() == nil || !cost.IsScalar() || len(params) == 0 || s == nil {
		return nil, errors.New("ScaledGrad needs a scalar cost, parameters and a scaler")
	}
	if t := tensors.TypeOf(cost.Dtype()); t != mem.F32 && t != mem.F64 {
		return nil, fmt.Errorf("the cost is %v, not float32 or float64", cost.Dtype())
	}
	for _, n := range params {
		if err := importer.CheckMember(cost.Graph(), n); err != nil {
			return nil, err
		}
	}
	scaled := &Scaled{scaler: s, seed: G.NewScalar(cost.Graph(), cost.Dtype(), G.WithName(fmt.Sprint("loss scale of ", cost.ID())))}
	grads, err := backpropagate(cost, scaled.seed, params)
	if err != nil {
		return nil, err
	}
	for i, n := range params {
		p := &readParam{node: n}
		G.Read(grads[i], &p.grad)
		scaled.model = append(scaled.model, p)
	}
	return scaled, scaled.setSeed()
}

func (s *Scaled) setSeed() error {
	if tensors.TypeOf(s.seed.Dtype()) == mem.F32 {
		return G.Let(s.seed, float32(s.scaler.Scale()))
	}
	return G.Let(s.seed, s.scaler.Scale())
}

// Step follows a run. It divides the gradients by the scale and lets the solver update the
// parameters, or reports false if a gradient was not finite. Either way it sets the next scale.
func (s *Scaled) Step(solver G.Solver) (stepped bool, err error) {
	defer named(&err)
	if tensors.IsNil(solver) || s.model[0].(*readParam).grad == nil {
		return false, errors.New("a step needs a solver, and a run before it")
	}
	backend, err := cpu.Backend()
	if err != nil {
		return false, err
	}
	homes, gradients := make([]mem.View, len(s.model)), make([][]float64, len(s.model))
	stepped = true
	for i, p := range s.model {
		if _, homes[i], err = binding.Views(p.Value(), p.(*readParam).grad); err != nil {
			return false, fmt.Errorf("parameter %s: %w", binding.ParamName(p.(*readParam).node, i), err)
		}
		gradients[i] = make([]float64, homes[i].Layout.Count())
		backend.Copy(mem.Of(mem.F64, gradients[i]).Whole(), homes[i])
		stepped = stepped && backend.Finite(mem.Of(mem.F64, gradients[i]))
	}
	if stepped {
		for i, values := range gradients {
			for j := range values {
				values[j] /= s.scaler.Scale()
			}
			backend.Copy(homes[i], mem.Of(mem.F64, values).Whole())
		}
		if err := solver.Step(s.model); err != nil {
			return false, err
		}
	}
	s.scaler.Update(stepped)
	return stepped, s.setSeed()
}
