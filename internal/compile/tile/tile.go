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

// IsLarge reports whether the result of a product is worth not storing. It must outweigh the right
// operand, of which a tiled step keeps packed copies.
func IsLarge(product *ir.Value) bool {
	last := len(product.Shape) - 1
	depth := product.Args[0].Shape[last]
	return product.Count() >= minCount && product.Shape[last-1] >= max(minRows, depth) && product.Shape[last] >= max(minCols, 2*depth)
}

// HasRows reports whether a product can be tiled at all.
func HasRows(product *ir.Value) bool { return product.Shape[len(product.Shape)-1] > 1 }

// graph knows who needs each value, by ID.
type graph struct {
	readers  [][]*ir.Value
	isOutput []bool
	// isSummed marks the outputs that are added to their ports, or checked.
	isSummed []bool
}

func newGraph(g *ir.Graph) *graph {
	n := &graph{readers: make([][]*ir.Value, len(g.Values)), isOutput: make([]bool, len(g.Values)), isSummed: make([]bool, len(g.Values))}
	for _, v := range g.Values {
		for _, arg := range slices.Compact(slices.Clone(v.Args)) {
			n.readers[arg.ID] = append(n.readers[arg.ID], v)
		}
	}
	for _, out := range g.Outputs {
		n.isOutput[out.Value.ID] = true
		n.isSummed[out.Value.ID] = n.isSummed[out.Value.ID] || out.Accumulate || out.Checked
	}
	return n
}

// Apply tiles the softmaxes of the products that are wanted. Every product must have one term.
func Apply(g *ir.Graph, wanted func(product *ir.Value) bool) *ir.Graph {
	families := findFamilies(g, wanted)
	if len(families) == 0 {
		return g
	}
	r := &rewriter{Builder: new(ir.Builder), replaced: make([]*ir.Value, len(g.Values)), stageOf: map[*ir.Value]*stage{}}
	publishers := r.findStages(g, families)
	for _, v := range g.Values {
		r.value(v)
	}
	outputs := slices.Clone(g.Outputs)
	for i, out := range outputs {
		outputs[i].Value = r.replaced[out.Value.ID]
		if s := publishers[out.Port]; s != nil {
			outputs[i].Value = r.step(s)
		}
	}
	return r.Graph(outputs)
}

// Origins returns those of the products that Apply would tile.
func Origins(g *ir.Graph, wanted func(product *ir.Value) bool) map[*ir.Origin]bool {
	origins := map[*ir.Origin]bool{}
	for _, f := range findFamilies(g, wanted) {
		for _, v := range slices.AppendSeq(slices.Clone(f.exits), maps.Keys(f.members)) {
			origins[v.Origin] = origins[v.Origin] || v.Op == ir.MatMul
		}
	}
	return origins
}

func findFamilies(g *ir.Graph, wanted func(*ir.Value) bool) (families []*family) {
	seeds := slices.DeleteFunc(slices.Clone(g.Values), func(v *ir.Value) bool { return v.Op != ir.MatMul || !wanted(v) })
	if len(seeds) == 0 {
		return nil
	}
	needs := newGraph(g)
	tried, taken := map[*ir.Value]bool{}, map[*ir.Value]bool{}
	for _, seed := range seeds {
		if tried[seed] {
			continue
		}
		f := newFamily(needs, seed)
		all := slices.AppendSeq(slices.Clone(f.exits), maps.Keys(f.members))
		usable := !f.spoilt && f.isSoftmax() && !slices.ContainsFunc(all, func(v *ir.Value) bool { return taken[v] || v.Origin.Wide })
		maps.Copy(tried, f.members)
		if !usable {
			continue
		}
		for _, v := range all {
			taken[v] = true
		}
		families = append(families, f)
	}
	return families
}

// stage is what one step computes: exits, and the outputs that are members.
type stage struct {
	family    *family
	exits     []*ir.Value
	published []ir.Output
	step      *ir.Value
}

// findStages groups the exits of a family that have equally many exits before them, since none of
// those can need another. So a loss has one stage for both passes, and attention has two. It returns
// the stage that writes each port.
func (r *rewriter) findStages(g *ir.Graph, families []*family) map[int]*stage {
	exitOf, memberOf := map[*ir.Value]*family{}, map[*ir.Value]*family{}
	for _, f := range families {
		for _, v := range f.exits {
			exitOf[v] = f
		}
		for v := range f.members {
			memberOf[v] = f
		}
	}
	type key struct {
		family *family
		depth  int
	}
	stages := map[key]*stage{}
	stageAt := func(k key) *stage {
		if stages[k] == nil {
			stages[k] = &stage{family: k.family}
		}
		return stages[k]
	}
	depth := make([]int, len(g.Values))
	for _, v := range g.Values {
		for _, arg := range v.Args {
			depth[v.ID] = max(depth[v.ID], depth[arg.ID])
		}
		if f := exitOf[v]; f != nil {
			s := stageAt(key{f, depth[v.ID]})
			s.exits, r.stageOf[v] = append(s.exits, v), s
			depth[v.ID]++
		}
	}
	publishers := map[int]*stage{}
	for _, out := range g.Outputs {
		if f := memberOf[out.Value]; f != nil {
			s := stageAt(key{f, depth[out.Value.ID]})
			s.published, publishers[out.Port] = append(s.published, out), s
		}
	}
	return publishers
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
