package engine

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"os"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/update"
)

// digest stands for all that an executable is compiled from.
type digest [sha256.Size]byte

func digestOf(g *ir.Graph, c compile.Config) digest {
	e := encoder{origins: map[*ir.Origin]int{}}
	e.text("graph")
	e.config(c)
	e.graph(g)
	return sha256.Sum256(e.bytes)
}

// digestOfStep needs no graph, which would take longer to build than a small step does to run.
func digestOfStep(forms []update.Form, factor float64, c compile.Config) digest {
	var e encoder
	e.text("step")
	e.config(c)
	return sha256.Sum256(fmt.Appendf(e.bytes, "%v %v", factor, forms))
}

func (e *encoder) config(c compile.Config) {
	e.text(c.Device.Name(), os.Getenv("AMP_DEBUG"))
	e.ints(int(c.Format), int(c.Watch), c.Budget)
	e.int(c.Sharded.FirstCallee)
	e.ints(c.Sharded.Gathered...)
	e.ints(c.Sharded.Sent...)
	e.flags(c.Probe, c.Verify, c.Scaling != nil)
	if c.Scaling != nil {
		e.ints(c.Scaling.Seed, c.Scaling.Divisor)
	}
}

// encoder writes every list with its length, so that different graphs get different bytes.
type encoder struct {
	bytes   []byte
	origins map[*ir.Origin]int
}

func (e *encoder) int(x int) { e.bytes = binary.AppendVarint(e.bytes, int64(x)) }

func (e *encoder) ints(all ...int) {
	e.int(len(all))
	for _, x := range all {
		e.int(x)
	}
}

func (e *encoder) text(all ...string) {
	e.int(len(all))
	for _, s := range all {
		e.int(len(s))
		e.bytes = append(e.bytes, s...)
	}
}

func (e *encoder) flags(all ...bool) {
	bits := 0
	for i, set := range all {
		if set {
			bits |= 1 << i
		}
	}
	e.int(bits)
}

func (e *encoder) graph(g *ir.Graph) {
	e.int(len(g.Values))
	for _, v := range g.Values {
		e.value(v)
	}
	e.int(len(g.Outputs))
	for _, out := range g.Outputs {
		e.ints(out.Value.ID, out.Port, int(out.Type))
		e.flags(out.Accumulate, out.Checked)
	}
}

// value leaves out Tiling, which only a pass sets.
func (e *encoder) value(v *ir.Value) {
	e.ints(v.ID, int(v.Op), int(v.Type), int(v.Fn), int(v.Round), v.Port, int(v.Composite), v.Callee, v.Layout.Offset, len(v.Args), len(v.ArgTypes))
	for _, arg := range v.Args {
		e.int(arg.ID)
	}
	for _, t := range v.ArgTypes {
		e.int(int(t))
	}
	for _, list := range [][]int{v.Shape, v.Ints, v.Layout.Shape, v.Layout.Strides} {
		e.ints(list...)
	}
	e.bytes = binary.LittleEndian.AppendUint64(e.bytes, math.Float64bits(v.Number))
	e.flags(v.Pinned, v.Wide, v.Frozen, v.External, v.Accumulate, v.Checked, v.InPlace, v.Backward, v.Collective, v.Derivative != nil)
	e.origin(v.Origin)
	if v.Derivative != nil {
		e.text(v.Derivative.Problems...)
		e.graph(v.Derivative.Body)
	}
}

func (e *encoder) origin(o *ir.Origin) {
	number, seen := e.origins[o]
	if !seen {
		number = len(e.origins)
		e.origins[o] = number
	}
	e.int(number)
	if !seen {
		e.ints(o.Node, int(o.Class))
		e.text(o.Name, o.Kind)
		e.flags(o.Wide, o.Asked, o.Float64, o.Narrow, o.Small)
	}
}
