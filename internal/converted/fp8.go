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
	"github.com/ampgorgonia/amp/internal/quantise"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/store"
)

// ScaleShapes returns, by port, that of each weight which could be FP8.
func (m *Model) ScaleShapes() map[int][]int { return quantise.ScaleShapes(primitives(m.Graph)) }

// SetFP8 gives the weight of that number an FP8 type, and adds its scale to the weights. Neither has memory then.
func (m *Model) SetFP8(number int, t mem.Type, scaleShape []int) {
	port := m.freePort()
	w := &m.Weights[number]
	w.Buffer = mem.Buffer{Type: t}
	m.FP8[w.Port] = quantise.Weight{Type: t, ScalePort: port, ScaleShape: scaleShape}
	m.Weights = append(m.Weights, serve.Weight{Name: store.ScalePrefix + w.Name, Port: port, Shape: scaleShape, Buffer: mem.Buffer{Type: mem.F32}})
}

// OffsetShapes returns, by port, that of each weight which could have an offset in FP8.
func (m *Model) OffsetShapes() map[int][]int {
	return quantise.OffsetShapes(primitives(m.Graph), func(port int) bool {
		return !slices.ContainsFunc(m.Inputs, func(in Port) bool { return in.Number == port })
	})
}

// AddOffset gives the FP8 weight of that number one, whose memory may come later.
func (m *Model) AddOffset(number int, shape []int, offset mem.Buffer) {
	w := m.Weights[number]
	fp8 := m.FP8[w.Port]
	fp8.OffsetPort, fp8.OffsetShape = m.freePort(), shape
	m.FP8[w.Port] = fp8
	m.Weights = append(m.Weights, serve.Weight{Name: store.OffsetPrefix + w.Name, Port: fp8.OffsetPort, Shape: shape, Buffer: offset})
}

// RoundToFP8 gives the FP8 weight of that number its memory, its scale, and an offset if it needs one. The shape of that is nil if it can have none.
func (m *Model) RoundToFP8(host kernel.Backend, number int, src mem.View, offsetShape []int) error {
	w := m.Weights[number]
	src, offset, err := quantise.Centre(host, src, w.Shape, offsetShape)
	if err != nil {
		return err
	}
	fp8 := m.FP8[w.Port]
	scale := slices.IndexFunc(m.Weights, func(other serve.Weight) bool { return other.Port == fp8.ScalePort })
	m.Weights[number].Buffer, m.Weights[scale].Buffer, err = fp8.Round(host, src, w.Shape)
	if offset.Data != nil {
		m.AddOffset(number, offsetShape, offset)
	}
	return err
}

// ToFP8 returns the model with the weights of its products in an FP8 type, but for those that are to be kept.
// Those that its conversion left wider than its precision stay so.
func (m *Model) ToFP8(host kernel.Backend, t mem.Type, isKept func(name string) bool) (*Model, error) {
	defer runtime.KeepAlive(m.Memory)
	changed := *m
	changed.Weights, changed.FP8 = slices.Clone(m.Weights), maps.Clone(m.FP8)
	shapes, offsets, wide := m.ScaleShapes(), m.OffsetShapes(), m.readUnrounded()
	for i, w := range m.Weights {
		if w.Buffer.Type.IsFP8() && w.Buffer.Type != t {
			return nil, fmt.Errorf("weight %q is %v already; start from the model in half precision", w.Name, w.Buffer.Type)
		}
		shape, fits := shapes[w.Port]
		if !fits || wide[w.Port] || w.Buffer.Type != m.Precision() || isKept(w.Name) || strings.HasPrefix(w.Name, store.StatePrefix) {
			continue
		}
		changed.SetFP8(i, t, shape)
		if err := changed.RoundToFP8(host, i, w.Elements().Whole(), offsets[w.Port]); err != nil {
			return nil, fmt.Errorf("weight %q: %w", w.Name, err)
		}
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
