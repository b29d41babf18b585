package rows

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// place is where the rows lie in a value: an index along the axis is (outer × rows + row) × inner + i.
type place struct{ axis, inner int }

// whole is the place in a value of which every row needs all.
var whole = place{axis: None}

// unused is the place in an argument that is not read.
var unused = place{axis: None - 1}

// need is a way in which a value is read. For the whole, by is the value that made it so.
type need struct {
	place
	by *ir.Value
}

func isWhole(n need) bool { return n.place == whole }

// trace follows the rows from the outputs to the inputs.
type trace struct {
	Program
	count   int
	outputs []place
	needs   [][]need
	// repeats remembers which weights are the same for each row.
	repeats map[[2]int]bool
	// sizes holds those that count the rows.
	sizes map[*ir.Value]bool
}

// follow tries a number of rows along an axis of the lead output, and finds a place in each other one.
func follow(p Program, varies []bool, lead, count, axis int) (*Batch, error) {
	t := &trace{Program: p, count: count, outputs: make([]place, len(p.Outputs)), repeats: map[[2]int]bool{}}
	var settled []int
	for _, i := range append([]int{lead}, slices.Delete(ir.Axes(len(p.Outputs)), lead, lead+1)...) {
		v := p.Outputs[i].Value
		places := []place{whole}
		if i == lead {
			places = t.placesAlong(v, axis)
		} else if varies[v.ID] {
			places = append(t.placesAlong(v, ir.Axes(len(v.Shape))...), whole)
		}
		settled = append(settled, i)
		var reason error
		for _, t.outputs[i] = range places {
			err := t.run(settled, varies)
			if err == nil {
				reason = nil
				break
			}
			reason = cmp.Or(reason, err)
		}
		if reason != nil {
			return nil, reason
		}
	}
	err := t.findSizes()
	return t.batch(), err
}

// placesAlong offers the rows as the slowest part of an axis, and as the fastest.
func (t *trace) placesAlong(v *ir.Value, axes ...int) (places []place) {
	for _, axis := range axes {
		if side := v.Shape[axis]; side%t.count == 0 {
			places = append(places, place{axis, side / t.count}, place{axis, 1})
		}
	}
	return slices.Compact(places)
}

func (t *trace) add(v *ir.Value, n need) {
	if n.place != unused && !slices.ContainsFunc(t.needs[v.ID], func(old need) bool { return old.place == n.place }) {
		t.needs[v.ID] = append(t.needs[v.ID], n)
	}
}

func (t *trace) run(outputs []int, varies []bool) error {
	t.needs = make([][]need, len(t.Values))
	for _, i := range outputs {
		v := t.Outputs[i].Value
		t.add(v, need{t.outputs[i], lastFold(v, varies)})
	}
	var mixer *ir.Value
	hasRows := false
	for _, v := range slices.Backward(t.Values) {
		needs := t.needs[v.ID]
		isData := v.Op == ir.Input && varies[v.ID]
		// A state that is read by rows and as a whole would be of two sizes.
		if len(needs) > 1 && (isData || v.Op == ir.Uniform || v.Op == ir.Input && slices.ContainsFunc(needs, isWhole)) {
			return mixingAt(needs[max(0, slices.IndexFunc(needs, isWhole))].by)
		}
		for _, n := range needs {
			switch {
			case isData && n.place == whole:
				mixer = n.by
			case isData && t.inputAxes != nil && t.inputAxes[v.Port] != n.axis:
				return mixingAt(v)
			case isData:
				hasRows = true
			default:
				if err := t.passOn(v, n); err != nil {
					return err
				}
			}
		}
	}
	if !hasRows {
		return mixingAt(mixer)
	}
	return nil
}

func (t *trace) passOn(v *ir.Value, n need) error {
	if v.Op == ir.Input && n.place != whole && !t.isRepeated(v, n.place) {
		return mixingAt(n.by)
	}
	places, ok := t.argumentPlaces(v, n.place)
	if !ok {
		return mixingAt(v)
	}
	if n.place != whole && !v.Op.IsView() {
		n.by = v
	}
	for i, arg := range v.Args {
		t.add(arg, need{places[i], n.by})
	}
	return nil
}

// stride is the distance from one row to the next, in row-major order.
func (p place) stride(shape []int) int { return p.inner * mem.Count(shape[p.axis+1:]) }

// isRepeated reports whether a weight has the same numbers for each row, as a state of zeros has.
func (t *trace) isRepeated(v *ir.Value, p place) bool {
	if t.Weights[v.Port] == nil { // a feed
		return false
	}
	size := p.stride(v.Shape) * v.Type.Size()
	key := [2]int{v.Port, size}
	if _, known := t.repeats[key]; !known {
		t.repeats[key] = true
		for group := range slices.Chunk(mem.As[byte](t.Weights[v.Port]()), t.count*size) {
			t.repeats[key] = t.repeats[key] && bytes.Equal(group[size:], group[:len(group)-size])
		}
	}
	return t.repeats[key]
}

// argumentPlaces returns where each argument has the rows that v has at p, or false if v mixes them.
func (t *trace) argumentPlaces(v *ir.Value, p place) ([]place, bool) {
	same := slices.Repeat([]place{p}, len(v.Args))
	if v.IsSize() {
		return []place{p, unused}, true
	} else if p == whole || v.Op.IsLeaf() {
		return same, true
	}
	x := v.Args[0]
	switch v.Op {
	case ir.Map, ir.Reduce:
		return same, true
	case ir.Composite:
		// A layer that treats the rows in its own way is replaced by its expansion.
		if slices.Contains(v.MixedAxes(), p.axis) {
			return append(same[:1], slices.Repeat([]place{unused}, len(same)-1)...), true
		}
		return append(same[:2], slices.Repeat([]place{whole}, len(same)-2)...), true
	case ir.Reshape:
		return t.locate(x.Shape, p.stride(v.Shape))
	case ir.Transpose:
		return []place{{v.Ints[p.axis], p.inner}}, true
	case ir.Broadcast:
		if x.Shape[p.axis] == 1 {
			return []place{whole}, true
		}
		return same, true
	case ir.Slice:
		return same, t.takesAllRows(ir.Box(v.Ints), x, p)
	case ir.Place:
		for i, box := range v.Boxes() {
			if !t.takesAllRows(box, v.Args[i], p) {
				return nil, false
			}
		}
		return same, true
	case ir.Window:
		axis, ok := map[int]int{0: 0, 5: 3}[p.axis]
		return []place{{axis, p.inner}}, ok
	case ir.MatMul:
		switch len(v.Shape) - p.axis {
		case 1:
			return []place{whole, p}, true
		case 2:
			return []place{p, whole}, true
		}
		return same, true
	case ir.Gather:
		if p.axis != 1 {
			return []place{p, whole}, true
		}
		indices, ok := t.locate(v.Args[1].Shape, p.inner)
		return append([]place{whole}, indices...), ok
	}
	return nil, false
}

// locate finds the one axis that holds rows a stride apart.
func (t *trace) locate(shape []int, stride int) ([]place, bool) {
	for axis, side := range shape {
		if after := mem.Count(shape[axis+1:]); stride%after == 0 && side%(stride/after*t.count) == 0 {
			return []place{{axis, stride / after}}, true
		}
	}
	return nil, false
}

// takesAllRows reports whether a box between x and another value cuts through no batch.
func (t *trace) takesAllRows(box ir.Box, x *ir.Value, p place) bool {
	batch := t.count * p.inner
	return box.Step()[p.axis] == 1 && box.Start()[p.axis]%batch == 0 && x.Shape[p.axis]%batch == 0
}

func (t *trace) batch() *Batch {
	batch := &Batch{Count: t.count, InputAxes: map[int]int{}, Mixers: map[int]string{}, Graph: t.resized}
	for _, countsRows := range t.sizes {
		batch.IsCounted = batch.IsCounted || countsRows
	}
	for _, p := range t.outputs {
		batch.OutputAxes = append(batch.OutputAxes, p.axis)
	}
	for _, v := range t.Values {
		if _, isData := t.Inputs[v.Port]; v.Op != ir.Input || !isData || t.needs[v.ID] == nil {
			continue
		}
		if n := t.needs[v.ID][0]; n.place == whole {
			batch.Mixers[v.Port] = n.by.Origin.Name
		} else {
			batch.InputAxes[v.Port] = n.axis
		}
	}
	return batch
}
