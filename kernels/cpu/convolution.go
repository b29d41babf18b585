package cpu

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/winograd"
)

// images is channel-last images in an operand. The strides are in elements.
type images struct {
	typ        mem.Type
	starts     mem.Layout
	row, pixel int
	channels   int
}

// convolution is a product in which one operand is the 3×3 windows of images, a pixel apart.
type convolution struct {
	// side is that of the windows. On the right they make the gradient of a filter.
	side          kernel.Side
	windows       images
	height, width int
	// gradient is the left operand of such a gradient.
	gradient images
	outputs  int
}

func stride(l mem.Layout) (int, bool) { return l.Strides[0], len(l.Shape) == 1 }

// windowsOf takes the two axes of a matrix.
func windowsOf(t mem.Type, pixels, taps mem.Layout) (c convolution, ok bool) {
	last := len(pixels.Shape) - 1
	if taps.Count()%9 != 0 || last < 1 || t > mem.F16 {
		return c, false
	}
	taps, ok = taps.Reshape([]int{3, 3, taps.Count() / 9})
	if !ok || !slices.Equal(taps.Strides, []int{pixels.Strides[last-1], pixels.Strides[last], 1}) {
		return c, false
	}
	c.windows = images{t, pixels.Axes(0, last-1), taps.Strides[0], taps.Strides[1], taps.Shape[2]}
	c.height, c.width = pixels.Shape[last-1], pixels.Shape[last]
	return c, c.windows.isNear()
}

// isNear reports whether the offsets within a tile fit the instructions.
func (m images) isNear() bool { return max(m.row, -m.row, m.pixel, -m.pixel) < math.MaxInt32/64 }

func convolutionOf(p *kernel.Product) (convolution, bool) {
	t := p.Terms[0]
	if len(p.Terms) > 1 || t.Packed {
		return convolution{}, false
	}
	a, _ := t.A.Layout.Split(p.Batch, p.M, t.K)
	if c, ok := windowsOf(t.A.Type, a[1], a[2]); ok {
		c.side, c.outputs = kernel.Left, p.N
		return c, true
	}
	b, _ := t.B.Layout.Split(p.Batch, t.K, p.N)
	c, ok := windowsOf(t.B.Type, b[1], b[2])
	if !ok || !a[1].IsDense() || t.A.Type > mem.F16 {
		return c, false
	}
	axes, ok := a[2].Split(c.windows.starts.Count(), c.height, c.width)
	if !ok {
		return c, false
	}
	row, evenRows := stride(axes[1])
	pixel, evenPixels := stride(axes[2])
	c.side, c.outputs, c.gradient = kernel.Right, p.M, images{t.A.Type, axes[0], row, pixel, p.M}
	return c, evenRows && evenPixels && c.gradient.isNear()
}

// Transforms implements kernel.Convolver.
func (b *backend) Transforms(p *kernel.Product) kernel.Side {
	if c, ok := convolutionOf(p); ok && c.scheme(b.set, p.Round) != nil {
		return c.side
	}
	return kernel.Neither
}

// blocking is how much of each axis a task of Winograd's has at a time. The three transformed operands should
// fit in the second-level cache.
type blocking struct{ tiles, channels, outputs int }

func evenly(size, most, unit int) int { return roundUp(ceilDiv(size, ceilDiv(size, most)), unit) }

func (c convolution) tiles(s *winograd.Scheme) int {
	return c.windows.starts.Count() * ceilDiv(c.height, s.Side) * ceilDiv(c.width, s.Side)
}

func (c convolution) blocking(s *winograd.Scheme, g *simd.Gemm) blocking {
	const tiles, channels, widestVector = 32, 64, 16
	b := blocking{evenly(c.tiles(s), tiles, g.Rows), evenly(c.windows.channels, channels, widestVector), evenly(c.outputs, channels, widestVector)}
	if c.side == kernel.Right {
		b.tiles = evenly(c.tiles(s), tiles, 1) // which are summed
	}
	return b
}

// scheme returns the one that should be fastest, or nil for the plain product. The large one is only
// for operands that are rounded, beside which its own error is nothing.
func (c convolution) scheme(set *simd.Set, round mem.Type) (best *winograd.Scheme) {
	const minChannels, margin = 8, 0.9
	if c.windows.channels < minChannels || set.Assembler == nil {
		return nil
	}
	least := margin * c.plainCost(&set.Gemm[round])
	for _, s := range []*winograd.Scheme{winograd.Small, winograd.Large} {
		if cost := c.cost(s, &set.Gemm[mem.F32]); cost < least && (s == winograd.Small || round.IsHalf()) {
			best, least = s, cost
		}
	}
	return best
}

// productCost counts the multiply-adds of vectors, and what starting and storing a tile takes beside them.
func productCost(g *simd.Gemm, rows, depth, stretch, cols int) float64 {
	const tileCost, narrowCost = 5, 1.3
	panels := ceilDiv(cols, g.Lanes)
	cost := float64(roundUp(rows, g.Rows) * panels * (ceilDiv(depth, g.PerWord) + tileCost*ceilDiv(depth, stretch)))
	if panels == 1 {
		return narrowCost * cost
	}
	return cost
}

func (c convolution) plainCost(g *simd.Gemm) float64 {
	pixels, taps := c.windows.starts.Count()*c.height*c.width, 9*c.windows.channels
	stretch, speed := g.Blocks.Depth, float64(g.Blocks.Speed)
	if c.side == kernel.Right {
		return productCost(g, c.outputs, pixels, stretch, taps) / speed
	}
	return productCost(g, pixels, taps, stretch, c.outputs) / speed
}

// transformCost is that of a vector of one point.
const transformCost = 5

func (c convolution) wholeBlock(s *winograd.Scheme) blocking {
	return blocking{c.tiles(s), c.windows.channels, c.outputs}
}

// taskCost is for one point. A thread that has several tasks keeps its transformed filter, if that is a single block.
func (c convolution) taskCost(s *winograd.Scheme, g *simd.Gemm, b blocking, hasSeveral bool) float64 {
	whole, channels, outputs := c.wholeBlock(s), ceilDiv(c.windows.channels, g.Lanes), ceilDiv(b.outputs, g.Lanes)
	if c.side == kernel.Right {
		channels = ceilDiv(b.channels, g.Lanes)
		return productCost(g, b.outputs, whole.tiles, b.tiles, b.channels) + transformCost*float64(whole.tiles*(channels+outputs)+b.outputs*channels)
	}
	transformed := b.tiles * (channels + outputs)
	if !hasSeveral || whole.channels > b.channels {
		transformed += whole.channels * outputs
	}
	return productCost(g, b.tiles, whole.channels, b.channels, b.outputs) + transformCost*float64(transformed)
}

func (c convolution) cost(s *winograd.Scheme, g *simd.Gemm) float64 {
	b, tiles, channels := c.blocking(s, g), c.tiles(s), c.windows.channels
	vectors := func(rows, cols int) int { return rows * ceilDiv(cols, g.Lanes) }
	transformed := vectors(tiles, channels) * ceilDiv(c.outputs, b.outputs)
	products := productCost(g, tiles, channels, b.channels, c.outputs)
	switch {
	case c.side == kernel.Right:
		transformed += vectors(tiles, c.outputs)*ceilDiv(channels, b.channels) + vectors(c.outputs, channels)
		products = productCost(g, c.outputs, tiles, b.tiles, channels)
	case channels <= b.channels:
		transformed += vectors(tiles, c.outputs) + vectors(channels, c.outputs)
	default:
		transformed += vectors(tiles, c.outputs) + vectors(channels, c.outputs)*ceilDiv(tiles, b.tiles)
	}
	return float64(s.Points()) * (products + transformCost*float64(transformed))
}
