package rows

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// Mixing says why a program has no batch.
type Mixing struct {
	Node    string
	Foreign bool
}

func (m *Mixing) Error() string {
	if m.Foreign {
		return fmt.Sprintf("node %s is a foreign op, which may mix the rows", m.Node)
	}
	return fmt.Sprintf("node %s mixes the rows, or treats each in its own way", m.Node)
}

func mixingAt(v *ir.Value) *Mixing { return &Mixing{v.Origin.Name, v.Op == ir.Foreign} }

// lastFold returns the value at which the rows were lost on their way to v.
func lastFold(v *ir.Value, varies []bool) *ir.Value {
	for v.Op == ir.Map || v.Op == ir.Reshape || v.Op == ir.Transpose || v.Op == ir.Broadcast {
		i := slices.IndexFunc(v.Args, func(arg *ir.Value) bool { return varies[arg.ID] })
		v = v.Args[max(i, 0)]
	}
	return v
}

// firstMixer follows the first axis of an input forward, and returns the value at which its rows are
// lost, or nil. Of all the ways to cut that axis into rows, it takes the one that gets furthest.
func firstMixer(p Program, port int) (mixer *ir.Value) {
	side := p.Inputs[port][0]
	for _, count := range divisors(side) {
		t, places := &trace{count: count}, map[*ir.Value]place{}
		lost := slices.IndexFunc(p.Values, func(v *ir.Value) bool {
			if v.Op == ir.Input && v.Port == port {
				places[v] = place{0, side / count}
			}
			return !t.carry(v, places)
		})
		if lost < 0 {
			return nil
		} else if mixer == nil || lost > mixer.ID {
			mixer = p.Values[lost]
		}
	}
	return mixer
}

// carry gives v the place at which it has the rows of its arguments, and reports false if it loses them.
func (t *trace) carry(v *ir.Value, places map[*ir.Value]place) bool {
	first := slices.IndexFunc(v.Args, func(arg *ir.Value) bool { _, hasRows := places[arg]; return hasRows })
	if first < 0 || v.IsSize() {
		return true
	}
	from := places[v.Args[first]]
	stride := from.stride(v.Args[first].Shape)
	candidates, _ := t.locate(v.Shape, stride)
	for axis := range v.Shape {
		candidates = append(candidates, place{axis, from.inner}, place{axis, stride})
	}
	for _, p := range candidates {
		needed, ok := t.argumentPlaces(v, p)
		if ok && v.Shape[p.axis]%(t.count*p.inner) == 0 && slices.EqualFunc(v.Args, needed, func(arg *ir.Value, at place) bool {
			known, hasRows := places[arg]
			return !hasRows || known == at || at == unused
		}) {
			places[v] = p
			return true
		}
	}
	return false
}

// noteFirstAxis explains an input whose batch lies along another axis than most users expect.
func (batch *Batch) noteFirstAxis(p Program, port int) {
	if batch.InputAxes[port] > 0 {
		if mixer := firstMixer(p, port); mixer != nil {
			batch.Mixers[port] = mixer.Origin.Name
		}
	}
}
