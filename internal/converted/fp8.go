package converted

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/store"
)

// ToFP8 returns the model with the weights of its products in an FP8 type, but for those that are to be kept.
// Those that its conversion left wider than its precision stay so.
func (m *Model) ToFP8(host kernel.Backend, t mem.Type, isKept func(name string) bool) (*Model, error) {
	defer runtime.KeepAlive(m.Memory)
	changed := *m
	changed.Weights, changed.FP8 = slices.Clone(m.Weights), maps.Clone(m.FP8)
	shapes, wide := m.ScaleShapes(), m.readUnrounded()
	for i, w := range m.Weights {
		if w.Buffer.Type.IsFP8() && w.Buffer.Type != t {
			return nil, fmt.Errorf("weight %q is %v already; start from the model in half precision", w.Name, w.Buffer.Type)
		}
		shape, fits := shapes[w.Port]
		if !fits || wide[w.Port] || w.Buffer.Type != m.Precision() || isKept(w.Name) || strings.HasPrefix(w.Name, store.StatePrefix) {
			continue
		}
		changed.SetFP8(i, t, shape)
		elements, scale, err := changed.FP8[w.Port].Round(host, w.Elements().Whole(), w.Shape)
		if err != nil {
			return nil, fmt.Errorf("weight %q: %w", w.Name, err)
		}
		changed.Weights[i].Buffer, changed.Weights[len(changed.Weights)-1].Buffer = elements, scale
	}
	if !slices.ContainsFunc(changed.Weights, func(w serve.Weight) bool { return w.Buffer.Type.IsFP8() }) {
		return nil, errors.New("the model has no weight that could be FP8")
	}
	return &changed, nil
}

// readUnrounded returns the ports that a product reads in more than the model's precision, or sums nothing of.
func (m *Model) readUnrounded() map[int]bool {
	ports := map[int]bool{}
	for _, v := range m.Graph.Values {
		if v.Op == ir.MatMul && (v.Round != m.Precision() || v.Origin.Wide || v.Args[0].Shape[len(v.Shape)-1] == 1) {
			ports[v.Args[0].Base().Port], ports[v.Args[1].Base().Port] = true, true
		}
	}
	return ports
}
