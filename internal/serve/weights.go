package serve

import (
	"runtime"
	"slices"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/cores"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Weight is an input that the model holds.
type Weight struct {
	Name   string
	Port   int
	Shape  []int
	Buffer mem.Buffer
	// Order, unless nil, is the one in which Buffer has the elements.
	Order *mem.Order
}

// Elements returns those of the weight in row-major order. They may be a copy.
func (w Weight) Elements() mem.Buffer {
	if w.Order == nil {
		return w.Buffer
	}
	elements := mem.Alloc(w.Buffer.Type, w.Buffer.Len)
	w.Order.Inverse().Pick(elements, w.Buffer, cores.Count())
	return elements
}

// Reorder moves the elements of the weights, within their memory, to where products need no packed copy of
// them. Nothing else may hold that memory, and no model may have been made of s.
func (s *Source) Reorder(host kernel.Backend) error {
	defer runtime.KeepAlive(s)
	orders, err := compile.WeightOrders(s.Graph, host)
	if err != nil {
		return err
	}
	largest, holders := 0, map[mem.Buffer]int{}
	for _, w := range s.Weights {
		holders[mem.Buffer{Data: w.Buffer.Data}]++
		if _, ok := orders[w.Port]; ok {
			largest = max(largest, w.Buffer.Size())
		}
	}
	if largest == 0 {
		return nil
	}
	spare, release, err := mem.Borrow(largest)
	if err != nil {
		return err
	}
	defer release()
	for i, w := range s.Weights {
		if order, ok := orders[w.Port]; ok && holders[mem.Buffer{Data: w.Buffer.Data}] == 1 {
			before := mem.Buffer{Data: mem.Of(mem.Bytes, spare).Data, Len: w.Buffer.Len, Type: w.Buffer.Type}
			host.Upload(before, w.Buffer)
			order.Pick(w.Buffer, before, cores.Count())
			s.Weights[i].Order = &order
		}
	}
	return nil
}

// asHeld returns g with each weight as a view of its memory.
func (s *Source) asHeld(g *ir.Graph) *ir.Graph {
	if !slices.ContainsFunc(s.Weights, func(w Weight) bool { return w.Order != nil }) {
		return g
	}
	orders := map[int]*mem.Order{}
	for _, w := range s.Weights {
		orders[w.Port] = w.Order
	}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		order := orders[v.Port]
		if v.Op != ir.Input || order == nil {
			return b.Like(v, args...)
		}
		return b.Reshape(b.Transpose(b.Input(v.Port, v.Type, order.Shape...), order.Axes()...), v.Shape...)
	})
}
