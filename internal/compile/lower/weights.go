package lower

import (
	"reflect"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// minOrdered is the fewest elements for which a weight's order matters.
const minOrdered = 1 << 12

// WeightOrders returns, by port, the order in which the device would read an input of an addressed graph
// fastest. It has one for the inputs that are nothing but one matrix on the right of products.
func WeightOrders(g *ir.Graph, device kernel.Device) map[int]mem.Order {
	orders, matrices, refused := map[int]mem.Order{}, map[int]*ir.Value{}, map[int]bool{}
	for _, v := range g.Values {
		for i, arg := range v.Args {
			if v.Op == ir.View || arg.Base().Op != ir.Input {
				continue
			}
			port := arg.Base().Port
			if matrices[port] == nil {
				matrices[port] = arg
			}
			order, ok := bestOrder(v, i, device)
			if _, isKnown := orders[port]; ok && !isKnown {
				orders[port] = order
			}
			refused[port] = refused[port] || !ok || matrices[port] != arg
		}
	}
	for port, order := range orders {
		if refused[port] || mem.Layout(order).IsDense() {
			delete(orders, port)
		}
	}
	return orders
}

func bestOrder(v *ir.Value, arg int, device kernel.Device) (mem.Order, bool) {
	x := v.Args[arg]
	paneler, ok := device.(kernel.Paneler)
	if !ok || v.Op != ir.MatMul || arg%2 == 0 || len(v.Shape) != 2 || v.Origin.Wide || x.Type != v.Round || x.Count() < minOrdered {
		return mem.Order{}, false
	}
	layout := x.Where()
	panels, ok := paneler.Panels(x.Shape[0], x.Shape[1], x.Type)
	if ok && transformedSide(device, v, v.Args) != kernel.Left {
		axes, splits := layout.Split(panels.Shape...)
		if !splits {
			return mem.Order{}, false
		}
		var inOrder []mem.Layout
		for _, axis := range mem.Order(panels).Axes() {
			inOrder = append(inOrder, axes[axis])
		}
		layout = mem.Join(layout.Offset, inOrder...)
	} else if axes, _ := layout.Split(x.Shape...); len(axes[0].Shape) == 1 {
		return mem.Order{}, false // only a convolution's filter is hard to read as it lies
	}
	return mem.OrderOf(layout, x.Base().Count())
}

// inPanels reports whether the device reads a matrix where it lies, as if that were packed.
func inPanels(device kernel.Device, x *ir.Value, round mem.Type) bool {
	paneler, ok := device.(kernel.Paneler)
	if !ok || x.Type != round || x.Base().Op != ir.Input {
		return false
	}
	panels, ok := paneler.Panels(x.Shape[0], x.Shape[1], x.Type)
	return ok && reflect.DeepEqual(panels.Simplify(), x.Where())
}
