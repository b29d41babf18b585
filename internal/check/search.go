package check

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Moves is nodes that go to a wider type. A value stands for its node.
type Moves struct{ FP32, Float64 []*ir.Value }

// Narrowed is the nodes of an imported graph that are narrower than they are declared.
type Narrowed struct {
	// Half is those that round to half precision.
	Half []*ir.Value
	// Regions holds the float64 nodes that are not computed so: each product, and what lies between two.
	Regions [][]*ir.Value
}

// FindNarrowed takes the half format of g, or any other type if it has none.
func FindNarrowed(g *ir.Graph, format mem.Type) (n Narrowed) {
	isHalf, inRegion := map[int]bool{}, map[int]bool{}
	var region []*ir.Value
	endRegion := func() {
		if len(region) > 0 {
			n.Regions, region = append(n.Regions, region), nil
		}
	}
	for _, v := range g.Values {
		o := v.Origin
		if format.IsHalf() && !isHalf[o.Node] && rounds(v) {
			n.Half, isHalf[o.Node] = append(n.Half, v), true
		}
		if v.Op == ir.MatMul {
			endRegion()
		}
		// An input follows its readers.
		if o.Float64 && !o.Wide && !inRegion[o.Node] && !v.Op.IsLeaf() && v.Op != ir.Gradient {
			region, inRegion[o.Node] = append(region, v), true
		}
		if v.Op == ir.MatMul {
			endRegion()
		}
	}
	endRegion()
	return n
}

func rounds(v *ir.Value) bool {
	if v.Derivative != nil && slices.ContainsFunc(v.Derivative.Body.Values, rounds) {
		return true
	}
	return autocast.IsHalfProduct(v) || v.Origin.Class == ir.Half && v.Origin.Asked && !v.Op.IsLeaf()
}

// IsEmpty reports whether the graph is computed as it is declared.
func (n Narrowed) IsEmpty() bool { return len(n.Half) == 0 && len(n.Regions) == 0 }

// Search returns few moves with which a graph passes that fails without any. Float64 costs the most, so it
// comes first, while all else is in fp32. Each of the two rounds takes at most so many trials.
func (n Narrowed) Search(trials int, passes func(Moves) (bool, error)) (Moves, error) {
	regions, err := Needed(n.Regions, trials, func(regions [][]*ir.Value) (bool, error) {
		if len(regions) == 0 && len(n.Half) == 0 {
			return false, nil
		}
		return passes(Moves{n.Half, slices.Concat(regions...)})
	})
	if err != nil {
		return Moves{}, err
	}
	moves := Moves{Float64: slices.Concat(regions...)}
	isWide := func(v *ir.Value) bool {
		return slices.ContainsFunc(moves.Float64, func(wide *ir.Value) bool { return wide.Origin == v.Origin })
	}
	moves.FP32, err = Needed(slices.DeleteFunc(slices.Clone(n.Half), isWide), trials, func(half []*ir.Value) (bool, error) {
		if len(half) == 0 && len(moves.Float64) == 0 {
			return false, nil
		}
		return passes(Moves{half, moves.Float64})
	})
	return moves, err
}

// Needed returns those of some remedies that cannot be done without, given that all together pass. It leaves out
// a group at a time, and cuts one in two if that fails. What it has not tried in so many trials stays.
func Needed[T any](all []T, trials int, passes func(kept []T) (bool, error)) ([]T, error) {
	dropped := make([]bool, len(all))
	without := func(first, end int) (kept []T) {
		for i, remedy := range all {
			if !dropped[i] && (i < first || i >= end) {
				kept = append(kept, remedy)
			}
		}
		return kept
	}
	for groups := [][2]int{{0, len(all)}}; len(all) > 0 && len(groups) > 0 && trials > 0; groups, trials = groups[1:], trials-1 {
		first, end := groups[0][0], groups[0][1]
		switch ok, err := passes(without(first, end)); {
		case err != nil:
			return nil, err
		case ok:
			for i := first; i < end; i++ {
				dropped[i] = true
			}
		case end-first > 1:
			middle := (first + end) / 2
			groups = append(groups, [2]int{first, middle}, [2]int{middle, end})
		}
	}
	return without(0, 0), nil
}
