// Package tile finds attention and large losses, and makes steps that compute them a tile at a time.
// Each step makes the scores or the logits anew, so none are kept for the backward pass.
package tile

import (
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// Smaller products fit in the cache as they are, or cost more to repeat than to store.
const minCount, minRows, minCols = 1 << 20, 32, 256

// IsLarge reports whether the result of a product is worth not storing.
func IsLarge(product *ir.Value) bool {
	last := len(product.Shape) - 1
	depth := product.Args[0].Shape[last]
	return product.Count() >= minCount && product.Shape[last-1] >= minRows && product.Shape[last] >= max(minCols, 2*depth)
}

// HasRows reports whether a product can be tiled at all.
func HasRows(product *ir.Value) bool { return product.Shape[len(product.Shape)-1] > 1 }

// graph knows who needs each value, by ID.
type graph struct {
	readers  [][]*ir.Value
	isOutput []bool
}

func newGraph(g *ir.Graph) *graph {
	n := &graph{readers: make([][]*ir.Value, len(g.Values)), isOutput: make([]bool, len(g.Values))}
	for _, v := range g.Values {
		for _, arg := range slices.Compact(slices.Clone(v.Args)) {
			n.readers[arg.ID] = append(n.readers[arg.ID], v)
		}
	}
	for _, out := range g.Outputs {
		n.isOutput[out.Value.ID] = true
	}
	return n
}

// Apply tiles the softmaxes of the products that are wanted. Every product must have one term.
func Apply(g *ir.Graph, wanted func(product *ir.Value) bool) *ir.Graph {
	familyOf := findExits(g, wanted)
	if len(familyOf) == 0 {
		return g
	}
	r := &rewriter{Builder: new(ir.Builder), replaced: make([]*ir.Value, len(g.Values)), stageOf: stages(g, familyOf)}
	for _, v := range g.Values {
		r.value(v)
	}
	outputs := slices.Clone(g.Outputs)
	for i := range outputs {
		outputs[i].Value = r.replaced[outputs[i].Value.ID]
	}
	return r.Graph(outputs)
}

// findExits returns the family of each exit.
func findExits(g *ir.Graph, wanted func(*ir.Value) bool) map[*ir.Value]*family {
	seeds := slices.DeleteFunc(slices.Clone(g.Values), func(v *ir.Value) bool { return v.Op != ir.MatMul || !wanted(v) })
	if len(seeds) == 0 || g.HasWide() {
		return nil
	}
	needs, familyOf := newGraph(g), map[*ir.Value]*family{}
	tried, taken := map[*ir.Value]bool{}, map[*ir.Value]bool{}
	for _, seed := range seeds {
		if tried[seed] {
			continue
		}
		f := newFamily(needs, seed)
		all := slices.AppendSeq(slices.Clone(f.exits), maps.Keys(f.members))
		usable := !f.spoilt && f.isSoftmax() && !slices.ContainsFunc(all, func(v *ir.Value) bool { return taken[v] })
		maps.Copy(tried, f.members)
		if !usable {
			continue
		}
		for _, v := range all {
			taken[v] = true
		}
		for _, v := range f.exits {
			familyOf[v] = f
		}
	}
	return familyOf
}

// stage is exits that one step computes.
type stage struct {
	family *family
	exits  []*ir.Value
}

// stages groups the exits of a family that have equally many exits before them, since none of those
// can need another. So a loss has one stage for both passes, and attention has two.
func stages(g *ir.Graph, familyOf map[*ir.Value]*family) map[*ir.Value]*stage {
	type key struct {
		family *family
		depth  int
	}
	depth, byKey, stageOf := make([]int, len(g.Values)), map[key]*stage{}, map[*ir.Value]*stage{}
	for _, v := range g.Values {
		for _, arg := range v.Args {
			depth[v.ID] = max(depth[v.ID], depth[arg.ID])
		}
		if f := familyOf[v]; f != nil {
			depth[v.ID]++
			k := key{f, depth[v.ID]}
			if byKey[k] == nil {
				byKey[k] = &stage{family: f}
			}
			byKey[k].exits, stageOf[v] = append(byKey[k].exits, v), byKey[k]
		}
	}
	return stageOf
}

// rewriter copies values in their order, except that a stage first fetches all that it reads. The
// copies of the members are left unused.
type rewriter struct {
	*ir.Builder
	replaced []*ir.Value
	stageOf  map[*ir.Value]*stage
}

func (r *rewriter) value(v *ir.Value) *ir.Value {
	switch {
	case r.replaced[v.ID] != nil:
	case r.stageOf[v] != nil:
		r.step(r.stageOf[v])
	default:
		args := make([]*ir.Value, len(v.Args))
		for i, arg := range v.Args {
			args[i] = r.value(arg)
		}
		r.actAs(v)
		r.replaced[v.ID] = r.Like(v, args...)
	}
	return r.replaced[v.ID]
}

func (r *rewriter) actAs(v *ir.Value) { r.Origin, r.Backward = v.Origin, v.Backward }
