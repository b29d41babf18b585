package rows

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// resized makes each value once for each way in which it is read.
func (t *trace) resized(n int) *ir.Graph {
	b, made := new(ir.Builder), make([]map[place]*ir.Value, len(t.Values))
	for _, v := range t.Values {
		b.Origin, made[v.ID] = v.Origin, map[place]*ir.Value{}
		for _, need := range t.needs[v.ID] {
			places, _ := t.argumentPlaces(v, need.place)
			args := make([]*ir.Value, len(v.Args))
			for i, arg := range v.Args {
				args[i] = made[arg.ID][places[i]]
			}
			made[v.ID][need.place] = t.resize(b, v, need.place, n, args)
		}
	}
	outputs := slices.Clone(t.Outputs)
	for i, out := range outputs {
		outputs[i].Value = made[out.Value.ID][t.outputs[i]]
	}
	return b.Graph(outputs)
}

func (t *trace) resize(b *ir.Builder, v *ir.Value, p place, n int, args []*ir.Value) *ir.Value {
	switch {
	case t.sizes[v]:
		return scaledSize(b, v, n, t.count)
	case slices.Contains(args, nil):
		return args[0]
	case p == whole:
		return b.Like(v, args...)
	}
	changed := *v
	changed.Shape, changed.Ints = slices.Clone(v.Shape), slices.Clone(v.Ints)
	changed.Shape[p.axis] = v.Shape[p.axis] / t.count * n
	if v.Op == ir.Slice || v.Op == ir.Place {
		for start := p.axis; start < len(v.Ints); start += 2 * len(v.Shape) {
			changed.Ints[start] = v.Ints[start] / t.count * n
		}
	}
	if _, isWeight := t.Weights[v.Port]; v.Op == ir.Input && isWeight {
		stride := p.stride(v.Shape)
		outer := v.Count() / t.count / stride
		firstRow := b.Slice(b.Reshape(b.Like(v), outer, t.count, stride), ir.NewBox(3), outer, 1, stride)
		return b.Reshape(b.Broadcast(firstRow, outer, n, stride), changed.Shape...)
	}
	return simplified(b, &changed, args)
}

// simplified is b.Like, but lets the builder drop or merge a view.
func simplified(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
	switch v.Op {
	case ir.Reshape:
		return b.Reshape(args[0], v.Shape...)
	case ir.Transpose:
		return b.Transpose(args[0], v.Ints...)
	case ir.Broadcast:
		return b.Broadcast(args[0], v.Shape...)
	case ir.Slice:
		if !slices.Equal(v.Shape, args[0].Shape) { // an exporter tells what varies by the numbers, so no two slices may merge
			return b.KeptSlice(args[0], v.Ints, v.Shape...)
		}
		return b.Slice(args[0], v.Ints, v.Shape...)
	}
	return b.Like(v, args...)
}
