package lower

import (
	"cmp"
	"reflect"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

const (
	// A product with at most smallResult elements cannot feed many threads unless its sum is cut
	// into parts, of at least minPart terms.
	smallResult, minPart, maxParts = 1 << 15, 1 << 11, 64
	// A matrix that few rows stream has parts of at least so many elements and rows.
	minStreamedPart, minStreamedRows = 1 << 19, 128
	// A row of it takes as long as one of shortRow elements, however narrow it is.
	shortRow = 128
	// A filter's gradient that the device transforms gets parts until they have transformedResult elements together.
	transformedResult, minTransformedPart = 9 << 16, 1 << 10
	// From minUnpaneled rows on, a transformed convolution makes up for taking its filter out of panels.
	minUnpaneled = 1024
	// With wideResult columns the threads have work enough, and a frozen operand had better be packed.
	wideResult = 128
	// manyRows is where a product is cut into so many blocks that they had better share a packed B,
	// if that is small beside the result.
	manyRows = 2048
)

// Products decides how each product of an addressed graph gets its right operand, and cuts long
// sums into parts. Neither depends on the number of threads.
func Products(g *ir.Graph, device kernel.Device) *ir.Graph {
	readers := make([]int, len(g.Values))
	for _, v := range g.Values {
		for i := 1; v.Op == ir.MatMul && i < len(v.Args); i += 2 {
			readers[v.Args[i].ID]++
		}
	}
	turned, frozen := turnedCopies{}, frozenCopies{}
	_, isStager := device.(kernel.Stager)
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		if v.Op != ir.MatMul || len(v.Shape) != 2 {
			return b.Like(v, args...)
		}
		if v.Origin.Wide { // which packs for itself
			if sum := inParts(b, v, args, mostParts(v, args[1]), nil); sum != nil {
				return sum
			}
			return b.Like(v, args...)
		}
		if len(args) == 2 && inPanels(device, args[1], v.Round) && v.Shape[0] < minUnpaneled {
			return b.Like(v, args...)
		}
		switch transformedSide(device, v, args) {
		case kernel.Left:
			return b.Like(v, args[0], turned.byRows(b, args[1], v.Round))
		case kernel.Right:
			most := min(maxParts, args[0].Shape[1]/minTransformedPart, transformedResult/v.Count())
			keeps := func(parts *ir.Value) bool { return transformedSide(device, parts, parts.Args) == kernel.Right }
			return cmp.Or(inParts(b, v, args, most, keeps), b.Like(v, args...))
		}
		rows := v.Shape[0]
		for i := 1; i < len(args); i += 2 {
			if !inPanels(device, args[i], v.Round) {
				args[i] = turned.readable(b, args[i], v.Round)
			}
		}
		if sum := inParts(b, v, args, mostParts(v, args[1]), nil); sum != nil {
			return sum
		}
		for i := 1; i < len(args); i += 2 {
			right := args[i]
			shared := right.Base().Op == ir.Input && readers[v.Args[i].ID] > 1
			switch {
			case inPanels(device, right, v.Round):
			case right.Base().Frozen:
				args[i] = frozen.readable(b, right, rows, v.Round)
			case isStager && right.Type == v.Round && isPlain(right):
			case rows > kernel.FewRows && (shared || rows >= max(manyRows, 4*right.Shape[0])):
				args[i] = pack(b, right, v.Round)
			}
		}
		return b.Like(v, args...)
	})
}

// transformedSide returns that of the windows, if the device has a faster way with a convolution.
func transformedSide(device kernel.Device, v *ir.Value, args []*ir.Value) kernel.Side {
	convolver, ok := device.(kernel.Convolver)
	if !ok || len(args) != 2 {
		return kernel.Neither
	}
	last := len(v.Shape) - 1
	operand := func(x *ir.Value) kernel.Operand { return kernel.Operand{Type: x.Type, Layout: x.Where()} }
	return convolver.Transforms(&kernel.Product{
		Batch: mem.Count(v.Shape[:last-1]), M: v.Shape[last-1], N: v.Shape[last], Round: v.Round,
		Terms: []kernel.Term{{K: args[0].Shape[last], A: operand(args[0]), B: operand(args[1])}},
	})
}

func pack(b *ir.Builder, x *ir.Value, round mem.Type) *ir.Value {
	return b.Add(ir.Value{Op: ir.Pack, Args: []*ir.Value{x}, Shape: x.Shape, Type: mem.Bytes, Round: round, Frozen: x.Base().Frozen})
}

// frozenCopies holds the view that has been packed of each weight that is stored in half precision.
// It gets only one, so that freezing never takes more memory than the weight does.
type frozenCopies map[*ir.Value]*ir.Value

// readable returns a frozen matrix as a product of so many rows reads it fastest.
func (packed frozenCopies) readable(b *ir.Builder, x *ir.Value, rows int, round mem.Type) *ir.Value {
	base := x.Base()
	switch {
	case !x.Type.IsHalf() && rows > 1:
		return pack(b, x, round)
	case !x.Type.IsHalf() && x.Type != round:
		return streamed(b, x, round)
	case !x.Type.IsHalf() || rows == 1 || !round.IsHalf() || packed[base] != nil && overlaps(packed[base], x):
		return x
	}
	packed[base] = x
	return pack(b, x, round)
}

// overlaps reports whether two different views may show the same elements of their base.
func overlaps(x, y *ir.Value) bool {
	return !reflect.DeepEqual(x.Where(), y.Where()) && x.Count()+y.Count() > x.Base().Count()
}

// streamed returns a frozen copy of a matrix, column after column, which a product reads in one pass.
func streamed(b *ir.Builder, x *ir.Value, t mem.Type) *ir.Value {
	k, n := x.Shape[0], x.Shape[1]
	axes, _ := x.Where().Split(k, n)
	turned := b.View(x.Base(), mem.Join(x.Where().Offset, axes[1], axes[0]), n, k)
	stored := b.Add(ir.Value{Op: ir.Map, Fn: pointwise.Identity, Args: []*ir.Value{turned}, Shape: turned.Shape, Type: t, Frozen: true})
	return b.View(stored, mem.Dense(n, k).Permute([]int{1, 0}), k, n)
}

// mostParts is how many parts the sum of a product may be cut into.
func mostParts(v, right *ir.Value) int {
	k, n, frozen := right.Shape[0], right.Shape[1], right.Base().Frozen
	switch {
	case v.Shape[0] > kernel.FewRows && v.Count() <= smallResult && (!frozen || n < wideResult):
		return min(maxParts, k/minPart)
	case v.Shape[0] <= kernel.FewRows && !frozen && right.Where().IsDense():
		// Memory bounds it, and is fastest if each thread reads whole rows, one after the other.
		return min(maxParts, k*max(n, shortRow)/minStreamedPart, k/minStreamedRows)
	}
	return 1
}

// inParts returns a long product as the sum of a batch of shorter ones, or nil. Unless it is nil,
// suits must accept that batch.
func inParts(b *ir.Builder, v *ir.Value, args []*ir.Value, most int, suits func(batch *ir.Value) bool) *ir.Value {
	if len(args) != 2 {
		return nil
	}
	x, y := args[0], args[1]
	m, k, n := v.Shape[0], x.Shape[1], v.Shape[1]
	for parts := most; parts > 1; parts-- {
		if k%parts != 0 {
			continue
		}
		axes, leftSplits := x.Where().Split(m, parts, k/parts)
		if _, rightSplits := y.Where().Split(parts, k/parts, n); !leftSplits || !rightSplits {
			continue
		}
		left := b.View(x.Base(), mem.Join(x.Where().Offset, axes[1], axes[0], axes[2]), parts, m, k/parts)
		right := b.View(y.Base(), y.Where(), parts, k/parts, n)
		cut := ir.Value{Op: ir.MatMul, Args: []*ir.Value{left, right}, Shape: []int{parts, m, n}, Round: v.Round}
		if suits != nil && !suits(&cut) {
			continue
		}
		batch := b.Add(cut)
		sum := b.Add(ir.Value{
			Op: ir.Reduce, Fn: pointwise.Add, Type: v.Type, Shape: []int{1, 1, m * n},
			Args: []*ir.Value{b.View(batch, batch.Where(), 1, parts, m*n)},
		})
		return b.View(sum, sum.Where(), m, n)
	}
	return nil
}
