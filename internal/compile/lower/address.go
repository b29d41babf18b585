package lower

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Address turns views into strides over stored values, with a copy only where strides cannot
// serve. Place, Scatter and the outputs become writes to memory. Those to one port keep their order.
func Address(g *ir.Graph, device kernel.Device) *ir.Graph {
	// An output is written as soon as it can be, so that it can join the step that makes its elements.
	due, readers := make([][]int, len(g.Values)), readersOfOverwritten(g)
	lastOfPort := map[int]int{}
	for i, out := range g.Outputs {
		last := max(out.Value.Base().ID, lastOfPort[out.Port])
		lastOfPort[out.Port] = last
		for _, reader := range readers[out.Port] {
			last = max(last, reader.ID)
		}
		due[last] = append(due[last], i)
	}
	a := addresser{Builder: new(ir.Builder), replaced: make([]*ir.Value, len(g.Values)), written: map[int]*ir.Value{}}
	if _, ok := device.(kernel.Stager); ok {
		a.reordered = map[*ir.Value]*ir.Value{}
	}
	puts := slices.Clone(g.Outputs)
	for _, v := range g.Values {
		a.Origin, a.Backward = v.Origin, v.Backward
		a.value(v)
		for _, i := range due[v.ID] {
			if a.Origin = v.Origin; g.Outputs[i].Value.Origin.Wide {
				a.Origin = g.Outputs[i].Value.Origin
			}
			puts[i].Value = a.output(g.Outputs[i], readers[g.Outputs[i].Port])
			a.written[puts[i].Port] = puts[i].Value
		}
	}
	return a.Graph(puts)
}

// readersOfOverwritten returns the readers of each input that an output overwrites, by port.
func readersOfOverwritten(g *ir.Graph) map[int][]*ir.Value {
	overwritten := map[*ir.Value]bool{}
	for _, input := range g.Overwritten() {
		overwritten[input] = true
	}
	readers := map[int][]*ir.Value{}
	for _, v := range g.Values {
		for _, arg := range v.Args {
			if overwritten[arg] {
				readers[arg.Port] = append(readers[arg.Port], v)
			}
		}
	}
	return readers
}

type addresser struct {
	*ir.Builder
	replaced []*ir.Value
	// written is the latest write to each port.
	written map[int]*ir.Value
	// reordered holds the views that are stored in their own order. It is nil if the device gains nothing by that.
	reordered map[*ir.Value]*ir.Value
}

func (a addresser) value(v *ir.Value) *ir.Value {
	if a.replaced[v.ID] == nil {
		a.replaced[v.ID] = a.address(v, a.args(v))
	}
	return a.replaced[v.ID]
}

func (a addresser) args(v *ir.Value) []*ir.Value {
	args := make([]*ir.Value, len(v.Args))
	for i, arg := range v.Args {
		args[i] = a.value(arg)
	}
	return args
}

func (a addresser) output(out ir.Output, readers []*ir.Value) *ir.Value {
	if out.Value.Op == ir.Tiled { // which writes to the port itself
		return a.value(out.Value)
	}
	port := a.Add(ir.Value{Op: ir.Blank, External: true, Port: out.Port, Type: out.Type, Shape: out.Value.Shape})
	var after []*ir.Value
	if before := a.written[out.Port]; before != nil {
		after = append(after, before)
	}
	if v := out.Value; v.Op == ir.Scatter && out.Accumulate && !out.Checked && takesRows(out) {
		return a.putRows(v, a.args(v), port, true, after...)
	}
	args := append([]*ir.Value{a.value(out.Value), port}, after...)
	for _, reader := range readers {
		args = append(args, a.value(reader))
	}
	return a.Add(ir.Value{
		Op: ir.Put, Args: args, Shape: port.Shape, Layout: mem.Dense(port.Count()),
		Accumulate: out.Accumulate, Checked: out.Checked, InPlace: len(readers) > 0,
	})
}

func (a addresser) address(v *ir.Value, args []*ir.Value) *ir.Value {
	switch {
	case v.Op.IsView():
		x := args[0]
		if stored := a.inReadersOrder(v, x); stored != nil {
			return stored
		}
		layout, ok := v.Look(x.Where())
		// Random numbers are made in place only in their own order.
		if !ok || x.Base().Op == ir.Uniform && v.Op != ir.Reshape {
			x = a.Copy(x, x.Type)
			layout, _ = v.Look(x.Where())
		}
		return a.View(x.Base(), layout, v.Shape...)
	case v.Op == ir.Place:
		return a.place(v, args)
	case v.Op == ir.MatMul:
		for i, arg := range args {
			args[i] = a.matrices(arg)
		}
	case v.Op == ir.Scatter:
		return a.scatter(v, args)
	case v.Op == ir.Gather:
		for i, arg := range args {
			args[i] = a.dense(arg, arg.Type)
		}
	case v.Op == ir.Foreign:
		for i, arg := range args {
			args[i] = a.dense(arg, v.ArgTypes[i])
		}
	case v.Op == ir.Tiled:
		a.tiledArgs(v.Tiling, args)
	}
	return a.Like(v, args...)
}

func (a addresser) tiledArgs(t *kernel.Tiled, args []*ir.Value) {
	for _, s := range t.Sources {
		args[s.A.Slot], args[s.B.Slot] = a.matrices(args[s.A.Slot]), a.matrices(args[s.B.Slot])
	}
	for _, s := range t.Sinks {
		args[s.Other.Slot] = a.matrices(args[s.Other.Slot])
	}
	for _, l := range t.Lookups {
		for _, i := range []int{l.Indices.Slot, l.Values.Slot} {
			args[i] = a.dense(args[i], args[i].Type)
		}
	}
}

// matrices returns x as a product can read it.
func (a addresser) matrices(x *ir.Value) *ir.Value {
	last := len(x.Shape) - 1
	if _, ok := x.Where().Split(mem.Count(x.Shape[:last-1]), x.Shape[last-1], x.Shape[last]); !ok || !x.InMemory() {
		return a.Copy(x, x.Type)
	}
	return x
}

func (a addresser) dense(x *ir.Value, t mem.Type) *ir.Value {
	if t != x.Type || !x.Where().IsDense() || !x.InMemory() {
		return a.Copy(x, t)
	}
	return x
}
