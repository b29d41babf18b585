package cpu

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/loop"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/winograd"
)

// byWinograd returns a faster way to run a product, or nil. Its blocks follow from the shapes alone.
func byWinograd(p *product, spec *kernel.Product) func(kernel.Slots) error {
	c, ok := convolutionOf(spec)
	if !ok || p.perRow {
		return nil
	}
	scheme := c.scheme(p.code.set, spec.Round)
	if scheme == nil {
		return nil
	}
	return transform(p, c, scheme)
}

// transform returns nil if the filter does not lie as the transform reads it.
func transform(p *product, c convolution, scheme *winograd.Scheme) func(kernel.Slots) error {
	if c.side == kernel.Right {
		return newFilterGradient(newTransformed(p, c, scheme)).run
	}
	b := p.terms[0].B
	axes, _ := b.Layout.Split(p.batch, p.terms[0].K*p.n)
	filter, ok := axes[1].Reshape([]int{3, 3, c.windows.channels, p.n})
	if !ok || filter.Strides[3] != 1 && p.n > 1 || b.Type > mem.F16 || !(images{row: filter.Strides[0], pixel: filter.Strides[1]}).isNear() {
		return nil
	}
	return newConvolver(newTransformed(p, c, scheme), b.Type, filter.Strides).run
}

// convolver convolves. A task has a block of tiles and one of outputs, and goes through the channels.
type convolver struct {
	transformed
	pixels          imageTransform
	filter, results *loop.Loop
	probed          probedImages
	taps            winograd.Square
	// filterPitch is from one channel to the next, and rowPitch from one row of a strip's results to the next.
	filterPitch, rowPitch int
	filters, products     planes
	tileBlocks            int
	runNumber             uint64
}

// filterBlock names the transformed filters that a thread has.
type filterBlock struct {
	run                    uint64
	batch, channel, output int
}

func newConvolver(t transformed, filterType mem.Type, strides []int) *convolver {
	b, s, size := t.block, t.scheme, filterType.Size()
	c := &convolver{
		transformed: t, filterPitch: strides[2] * size, rowPitch: min(t.across, b.tiles) * s.Side * b.outputs,
		filters: t.planesOfPanels(b.channels, b.outputs), products: t.planesOfRows(b.tiles, b.outputs), tileBlocks: ceilDiv(t.tiles(s), b.tiles),
	}
	c.pixels = t.newImageTransform(s.Pixels, t.windows, t.planesOfRows(b.tiles, b.channels))
	c.probed = t.probeImages(t.windows, t.terms[0].A, t.terms[0].aBatch, 1)
	c.taps = winograd.Square{Type: filterType, Down: strides[0] * size, Across: strides[1] * size}
	c.filter = t.newLoop(winograd.Forward(s.Filter, c.taps, s.Planes(c.filters.plane), t.round, 3, 3), t.n)
	c.results = t.newLoop(s.Backward(s.Results, s.Planes(c.products.plane), winograd.Square{Down: 4 * c.rowPitch, Across: 4 * b.outputs}), t.n)
	c.sums = newColumns(c.code, 1, c.batch*c.tileBlocks)
	return c
}

func (c *convolver) run(slots kernel.Slots) error {
	if c.hasSparseFilter(slots) || c.probed.areFlat(slots) {
		return c.product.run(slots)
	}
	c.runNumber = runs.Add(1)
	c.runTasks(slots, &c.sums, c, c.batch*ceilDiv(c.n, c.block.outputs)*c.tileBlocks)
	return nil
}

func (c *convolver) task(s *scratch, index int) {
	most, term := c.block, &c.terms[0]
	outputBlocks, tileBlock := ceilDiv(c.n, most.outputs), index%c.tileBlocks
	batch := index / c.tileBlocks / outputBlocks
	b := block{row: tileBlock * most.tiles, col: index / c.tileBlocks % outputBlocks * most.outputs}
	b.rows, b.cols = min(most.tiles, c.tiles(c.scheme)-b.row), min(most.outputs, c.n-b.col)

	pixels, filters, products := c.room(&s.pixels, c.pixels.to), c.room(&s.filters, c.filters), c.room(&s.products, c.products)
	for first := 0; first < c.windows.channels; first += most.channels {
		depth := min(most.channels, c.windows.channels-first)
		if wanted := (filterBlock{c.runNumber, batch, first, b.col}); s.filterBlock != wanted {
			src := advance(term.right(batch), first*c.filterPitch+b.col*term.b.size)
			c.runInto(s, c.filter, c.filters, filters, src, c.filterPitch, term.b.size, depth, b.cols)
			s.filterBlock = wanted
		}
		c.transformImages(s, &c.pixels, pixels, term.left(batch), block{b.row, b.rows, first, depth})
		a := slab{pixels, c.pixels.to.pitch, 4, c.wide.Lanes * c.pixels.to.pitch}
		c.multiplyPlanes(products, c.products, a, c.pixels.to.plane, packed{filters, c.filters.panel}, c.filters.plane, b, depth, first > 0)
	}
	sums := c.sums.start(c.sums.band(batch*c.tileBlocks+tileBlock), b)
	c.eachStrip(b.row, b.rows, func(st strip) { c.finishStrip(s, sums, batch, st, advance(products, st.first*c.products.pitch), b) })
}

// finishStrip runs the rest of the step on the pixels of a strip, in the columns of b.
func (c *convolver) finishStrip(s *scratch, sums []float32, batch int, st strip, products *byte, b block) {
	side, pitch := c.scheme.Side, c.block.outputs
	results := s.results.floats(side * c.rowPitch)
	isFinite := runBack(s, c.results, start(results), products, 4*side*pitch, c.products.pitch, st.count, b.cols)
	if c.scheme == winograd.Large { // the small one's results follow from their own windows alone
		c.clearEmptyWindows(results, c.terms[0].left(batch), st)
	}
	rows, pixels := min(side, c.height-st.y), min(st.count*side, c.width-st.x)
	if pixels == c.width && pixels*pitch == c.rowPitch {
		rows, pixels = 1, rows*pixels
	}
	for r := range rows {
		part := block{(st.image*c.height+st.y+r)*c.width + st.x, pixels, b.col, b.cols}
		if isFinite {
			c.finishInto(s, sums, results[r*c.rowPitch:], pitch, batch, part)
		} else {
			c.finishPlainly(s, sums, batch, part)
		}
	}
}

// filterGradient computes one. A task has a block of outputs and one of channels, and goes through the tiles.
type filterGradient struct {
	transformed
	pixels, gradients imageTransform
	probed            [2]probedImages
	taps              *loop.Loop
	products          planes
	outputBlocks      int
}

func newFilterGradient(t transformed) *filterGradient {
	b, s := t.block, t.scheme
	g := &filterGradient{transformed: t, products: t.planesOfRows(b.outputs, b.channels), outputBlocks: ceilDiv(t.m, b.outputs)}
	g.pixels = t.newImageTransform(s.Pixels, t.windows, t.planesOfPanels(b.tiles, b.channels))
	g.gradients = t.newImageTransform(s.Results, t.gradient, t.planesOfRows(b.tiles, b.outputs))
	g.taps = t.newLoop(s.Backward(s.Filter, s.Planes(g.products.plane), winograd.Square{Down: 3 * 4 * b.channels, Across: 4 * b.channels}), t.windows.channels)
	term := &t.terms[0]
	g.probed = [2]probedImages{t.probeImages(t.gradient, term.A, term.aBatch, 0), t.probeImages(t.windows, term.B, term.bBatch, 1)}
	g.sums = newColumns(g.code, 1, g.batch*g.outputBlocks)
	return g
}

func (g *filterGradient) run(slots kernel.Slots) error {
	if g.probed[0].areFlat(slots) || g.probed[1].areFlat(slots) {
		return g.product.run(slots)
	}
	g.runTasks(slots, &g.sums, g, g.batch*g.outputBlocks*ceilDiv(g.windows.channels, g.block.channels))
	return nil
}

func (g *filterGradient) task(s *scratch, index int) {
	most, term, channels := g.block, &g.terms[0], g.windows.channels
	channelBlocks := ceilDiv(channels, most.channels)
	band := index / channelBlocks
	batch := band / g.outputBlocks
	b := block{row: band % g.outputBlocks * most.outputs, col: index % channelBlocks * most.channels}
	b.rows, b.cols = min(most.outputs, g.m-b.row), min(most.channels, channels-b.col)

	s.filterBlock = filterBlock{} // whose room the gradients take
	pixels, gradients, products := g.room(&s.pixels, g.pixels.to), g.room(&s.filters, g.gradients.to), g.room(&s.products, g.products)
	for first, tiles := 0, g.tiles(g.scheme); first < tiles; first += most.tiles {
		depth := min(most.tiles, tiles-first)
		g.transformImages(s, &g.gradients, gradients, term.left(batch), block{first, depth, b.row, b.rows})
		g.transformImages(s, &g.pixels, pixels, term.right(batch), block{first, depth, b.col, b.cols})
		a := slab{gradients, 4, g.gradients.to.pitch, g.wide.vector()}
		g.multiplyPlanes(products, g.products, a, g.gradients.to.plane, packed{pixels, g.pixels.to.panel}, g.pixels.to.plane, b, depth, first > 0)
	}
	pitch := 9 * most.channels
	results := s.results.floats(b.rows * pitch)
	isFinite := runBack(s, g.taps, start(results), products, 4*pitch, g.products.pitch, b.rows, b.cols)
	for tap := range 9 {
		part := block{b.row, b.rows, tap*channels + b.col, b.cols}
		if sums := g.sums.start(g.sums.band(band), part); isFinite {
			g.finishInto(s, sums, results[tap*most.channels:], pitch, batch, part)
		} else {
			g.finishPlainly(s, sums, batch, part)
		}
	}
}
