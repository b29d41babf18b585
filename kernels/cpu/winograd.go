package cpu

import (
	"sync/atomic"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/loop"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/winograd"
)

// byWinograd returns a faster way to run a product, or nil. The order of its sums follows from the shapes alone.
func byWinograd(p *product, spec *kernel.Product) runner {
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
func transform(p *product, c convolution, scheme *winograd.Scheme) runner {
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
	probing         probing
	taps            winograd.Square
	// filterPitch is from one channel to the next, and rowPitch from one row of a strip's results to the next.
	filterPitch, rowPitch int
	filters, products     planes
	// bandTiles is the height of a band of sums.
	bandTiles int
	runNumber uint64
}

// runs numbers those of all convolutions, which leave a filter in a thread's scratch for their next task.
var runs atomic.Uint64

// filterBlock names the transformed filters that a thread has.
type filterBlock struct {
	run                    uint64
	batch, channel, output int
}

func newConvolver(t transformed, filterType mem.Type, strides []int) *convolver {
	b, s, size := t.block, t.scheme, filterType.Size()
	c := &convolver{
		transformed: t, filterPitch: strides[2] * size, rowPitch: min(t.across, b.tiles) * s.Side * b.outputs,
		filters: t.planesOfPanels(b.channels, b.outputs), products: t.planesOfRows(b.tiles, b.outputs), bandTiles: b.tiles,
	}
	c.pixels = t.newImageTransform(s.Pixels, t.windows, t.planesOfRows(b.tiles, b.channels))
	c.probing.filter, c.probing.images = c, []probedImages{t.probeImages(t.windows, t.terms[0].A, t.terms[0].aBatch, 1)}
	c.taps = winograd.Square{Type: filterType, Down: strides[0] * size, Across: strides[1] * size}
	c.filter = t.newLoop(winograd.Forward(s.Filter, c.taps, s.Planes(c.filters.plane), t.round, 3, 3), t.n)
	c.results = t.newLoop(s.Backward(s.Results, s.Planes(c.products.plane), winograd.Square{Down: 4 * c.rowPitch, Across: 4 * b.outputs}), t.n)
	if c.batch*ceilDiv(t.tiles(s), b.tiles)*ceilDiv(c.n, b.outputs) < manyTasks {
		c.bandTiles = t.wide.Rows
	}
	c.sums = newColumns(c.code, 1, c.batch*ceilDiv(t.tiles(s), c.bandTiles))
	return c
}

func (c *convolver) run(w *worker, slots kernel.Slots) error {
	if c.probing.hasTies(w, slots) {
		return c.product.run(w, slots)
	}
	c.runNumber = runs.Add(1)
	rowUnit := c.wide.Rows
	if len(c.sums.reductions) > 0 {
		rowUnit = c.bandTiles
	}
	c.choosePart(w.threads, rowUnit)
	c.runTasks(w, slots, c, c.batch*ceilDiv(c.n, c.part.outputs)*ceilDiv(c.tiles(c.scheme), c.part.tiles))
	return nil
}

func (c *convolver) task(s *scratch, index int) {
	most, term := c.part, &c.terms[0]
	outputBlocks, tileBlocks := ceilDiv(c.n, most.outputs), ceilDiv(c.tiles(c.scheme), most.tiles)
	batch := index / tileBlocks / outputBlocks
	b := block{row: index % tileBlocks * most.tiles, col: index / tileBlocks % outputBlocks * most.outputs}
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
	height, bands := b.rows, ceilDiv(c.tiles(c.scheme), c.bandTiles)
	if len(c.sums.reductions) > 0 {
		height = c.bandTiles
	}
	for r := 0; r < b.rows; r += height {
		sums := c.sums.start(c.sums.band(batch*bands+(b.row+r)/c.bandTiles), b)
		c.eachStrip(b.row+r, min(height, b.rows-r), func(st strip) {
			c.finishStrip(s, sums, batch, st, advance(products, (r+st.first)*c.products.pitch), b)
		})
	}
}

// finishStrip runs the rest of the step on the pixels of a strip, in the columns of b.
func (c *convolver) finishStrip(s *scratch, sums []float32, batch int, st strip, products *byte, b block) {
	side, pitch := c.scheme.Side, c.block.outputs
	results := s.results.floats(side * c.rowPitch)
	isFinite := runBack(s, c.results, start(results), products, 4*side*pitch, c.products.pitch, st.count, b.cols)
	if c.scheme == winograd.Large { // the small one's results follow from their own windows alone
		c.clearEmptyWindows(results, c.terms[0].left(batch), st, isFinite)
	}
	rows, pixels := min(side, c.height-st.y), min(st.count*side, c.width-st.x)
	if pixels == c.width && pixels*pitch == c.rowPitch {
		rows, pixels = 1, rows*pixels
	}
	for r := range rows {
		part := block{(st.image*c.height+st.y+r)*c.width + st.x, pixels, b.col, b.cols}
		if !isFinite {
			c.mend(s, results[r*c.rowPitch:], pitch, batch, part)
		}
		c.finishInto(s, sums, results[r*c.rowPitch:], pitch, batch, part)
	}
}

// gradientBand is the height of a band of sums in a filter's gradient.
const gradientBand = 16

// filterGradient computes one. A task has a block of outputs and one of channels, and goes through the tiles.
type filterGradient struct {
	transformed
	pixels, gradients imageTransform
	probing           probing
	taps              *loop.Loop
	products          planes
}

func newFilterGradient(t transformed) *filterGradient {
	b, s := t.block, t.scheme
	g := &filterGradient{transformed: t, products: t.planesOfRows(b.outputs, b.channels)}
	g.pixels = t.newImageTransform(s.Pixels, t.windows, t.planesOfPanels(b.tiles, b.channels))
	g.gradients = t.newImageTransform(s.Results, t.gradient, t.planesOfRows(b.tiles, b.outputs))
	g.taps = t.newLoop(s.Backward(s.Filter, s.Planes(g.products.plane), winograd.Square{Down: 3 * 4 * b.channels, Across: 4 * b.channels}), t.windows.channels)
	term := &t.terms[0]
	g.probing.images = []probedImages{t.probeImages(t.gradient, term.A, term.aBatch, 0), t.probeImages(t.windows, term.B, term.bBatch, 1)}
	g.sums = newColumns(g.code, 1, g.batch*ceilDiv(g.m, gradientBand))
	return g
}

func (g *filterGradient) run(w *worker, slots kernel.Slots) error {
	if g.probing.hasTies(w, slots) {
		return g.product.run(w, slots)
	}
	g.choosePart(w.threads, gradientBand)
	g.runTasks(w, slots, g, g.batch*ceilDiv(g.m, g.part.outputs)*ceilDiv(g.windows.channels, g.part.channels))
	return nil
}

func (g *filterGradient) task(s *scratch, index int) {
	most, term, channels := g.part, &g.terms[0], g.windows.channels
	channelBlocks, outputBlocks := ceilDiv(channels, most.channels), ceilDiv(g.m, most.outputs)
	batch := index / channelBlocks / outputBlocks
	b := block{row: index / channelBlocks % outputBlocks * most.outputs, col: index % channelBlocks * most.channels}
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
	pitch := 9 * g.block.channels
	results := s.results.floats(b.rows * pitch)
	isFinite := runBack(s, g.taps, start(results), products, 4*pitch, g.products.pitch, b.rows, b.cols)
	for tap := range 9 {
		part, ofTap := block{b.row, b.rows, tap*channels + b.col, b.cols}, results[tap*g.block.channels:]
		if !isFinite {
			g.mend(s, ofTap, pitch, batch, part)
		}
		g.finishBands(s, &g.sums, gradientBand, ofTap, pitch, batch, part)
	}
}
