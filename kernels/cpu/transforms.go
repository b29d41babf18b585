package cpu

import (
	"math"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/loop"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/winograd"
)

// transformed is what a convolution by Winograd's algorithm shares with its filter's gradient.
//
// A transform spreads an Inf or a NaN over its whole tile. So each result that is not finite is replaced
// by that of the plain product.
type transformed struct {
	*product
	convolution
	scheme *winograd.Scheme
	// block is the most that a task has. It has part of that, so that there are enough tasks for partThreads.
	block, part blocking
	partThreads int
	// wide multiplies in fp32.
	wide packer
	// An image has down×across tiles.
	down, across int
	// sums has other bands than the plain product's.
	sums columns
}

func newTransformed(p *product, c convolution, s *winograd.Scheme) transformed {
	wide := newPacker(p.code.set, mem.F32)
	return transformed{
		product: p, convolution: c, scheme: s, block: c.blocking(s, wide.Gemm), wide: wide,
		down: ceilDiv(c.height, s.Side), across: ceilDiv(c.width, s.Side),
	}
}

// planes is a matrix of fp32 for each point of a transformed tile.
type planes struct {
	// pitch is the distance of a matrix's rows, panel that of its panels, and plane that of the matrices, in bytes.
	pitch, panel, plane int
}

// An odd number of cache lines between the planes spreads them over the cache's sets.
func oddLines(bytes int) int { return roundUp(bytes, mem.Alignment) | mem.Alignment }

func (t *transformed) planesOfRows(rows, cols int) planes {
	return planes{pitch: 4 * cols, plane: oddLines(4 * roundUp(rows, t.wide.Rows) * cols)}
}

func (t *transformed) planesOfPanels(depth, cols int) planes {
	return planes{t.wide.vector(), t.wide.pitch(depth), oddLines(t.wide.packedSize(depth, cols))}
}

func (t *transformed) room(a *area, p planes) *byte { return a.bytes(t.scheme.Points() * p.plane) }

func (t *transformed) newLoop(code []loop.Instr, cols int) *loop.Loop {
	l := loop.New(t.code.set, loop.Spec{Code: code, Rows: 1, Cols: cols, Unit: cols})
	if generates(t.m * t.n) {
		l.Generate()
	}
	return l
}

// strip is neighbouring tiles in one row of an image. It starts at the pixel y, x.
type strip struct {
	// first counts from the first tile of the block.
	first, count int
	image, y, x  int
}

// eachStrip visits a block of tiles, which are numbered through all images.
func (t *transformed) eachStrip(first, count int, visit func(strip)) {
	for i := 0; i < count; {
		row, col := (first+i)/t.across, (first+i)%t.across
		s := strip{i, min(count-i, t.across-col), row / t.down, row % t.down * t.scheme.Side, col * t.scheme.Side}
		visit(s)
		i += s.count
	}
}

// imageTransform turns the tiles of images into rows of planes.
type imageTransform struct {
	images
	to planes
	// loops is by whether the tile sticks out below the image, and whether to its right.
	loops [2][2]*loop.Loop
}

func (t *transformed) newImageTransform(m winograd.Matrix, from images, to planes) imageTransform {
	it := imageTransform{images: from, to: to}
	square := winograd.Square{Type: from.typ, Down: from.row * from.typ.Size(), Across: from.pixel * from.typ.Size()}
	whole, side := len(m[0]), t.scheme.Side
	for i, rows := range [2]int{whole, whole - (t.down*side - t.height)} {
		for j, cols := range [2]int{whole, whole - (t.across*side - t.width)} {
			if (i == 0 || rows < whole) && (j == 0 || cols < whole) {
				it.loops[i][j] = t.newLoop(winograd.Forward(m, square, t.scheme.Planes(to.plane), t.round, rows, cols), from.channels)
			}
		}
	}
	return it
}

// transformImages takes a block whose rows are tiles, and whose columns are channels.
func (t *transformed) transformImages(s *scratch, it *imageTransform, dst, base *byte, b block) {
	size, side := it.typ.Size(), t.scheme.Side
	t.eachStrip(b.row, b.rows, func(st strip) {
		loops := it.loops[0]
		if st.y+side > t.height {
			loops = it.loops[1]
		}
		whole := min(st.count, (t.width-st.x)/side)
		for i, tiles := range [2][2]int{{0, whole}, {whole, st.count - whole}} {
			if first, count := tiles[0], tiles[1]; count > 0 {
				src := advance(base, size*(it.starts.At(st.image)+st.y*it.row+(st.x+first*side)*it.pixel+b.col))
				t.runInto(s, loops[i], it.to, advance(dst, (st.first+first)*it.to.pitch), src, side*it.pixel*size, size, count, b.cols)
			}
		}
	})
}

// runInto runs a transform whose results go to planes, a panel at a time if they have those.
func (t *transformed) runInto(s *scratch, l *loop.Loop, to planes, dst, src *byte, srcPitch, size, rows, cols int) {
	width := cols
	if to.panel != 0 {
		width = t.wide.Lanes
	}
	for col := 0; col < cols; col += width {
		s.loop.Bind(winograd.Source, advance(src, col*size), srcPitch)
		s.loop.Bind(winograd.Target, advance(dst, col/width*to.panel), to.pitch)
		l.Run(&s.loop, rows, min(width, cols-col))
	}
}

// runBack runs the last transform, and reports whether its results are finite.
func runBack(s *scratch, l *loop.Loop, dst, src *byte, dstPitch, srcPitch, rows, cols int) bool {
	s.faults = 0
	s.loop.Bind(winograd.Source, src, srcPitch)
	s.loop.Bind(winograd.Target, dst, dstPitch)
	s.loop.Bind(winograd.Flags, (*byte)(unsafe.Pointer(&s.faults)), 0)
	l.Run(&s.loop, rows, cols)
	return s.faults == 0
}

// multiplyPlanes makes the product of each point.
func (t *transformed) multiplyPlanes(c *byte, of planes, a slab, aPlane int, b packed, bPlane int, size block, depth int, accumulate bool) {
	for point := range t.scheme.Points() {
		left, right := a, b
		left.data, right.data = advance(a.data, point*aPlane), advance(b.data, point*bPlane)
		t.wide.multiply(floatsAt(advance(c, point*of.plane), of.plane/4), of.pitch/4, left, right, size, depth, accumulate, nil)
	}
}

// mend takes a block of results, of which some are not finite.
func (t *transformed) mend(s *scratch, results []float32, pitch, batch int, b block) {
	t.multiplyBlock(s, batch, b, func(plain []float32, plainPitch int, slab block) {
		for r := range slab.rows {
			row := results[(slab.row-b.row+r)*pitch:][:b.cols]
			for i, x := range row {
				if x-x != 0 {
					row[i] = plain[r*plainPitch+i]
				}
			}
		}
	})
}

// runTasks runs the job of a convolution or of its gradient.
func (t *transformed) runTasks(w *worker, slots kernel.Slots, j job, tasks int) {
	t.bindTerms(slots)
	defer t.unbindTerms()
	w.parallel(j, tasks)
	t.sums.join(w)
}

// choosePart takes the one that should finish soonest. Its rows are tiles, or in a gradient outputs, and are a multiple of rowUnit.
func (t *transformed) choosePart(threads, rowUnit int) {
	const widestVector, margin = 16, 0.92 // the estimate flatters small parts
	if threads == t.partThreads {
		return
	}
	rows, cols := t.cutSides(t.wholeBlock(t.scheme))
	mostRows, mostCols := t.cutSides(t.block)
	least := math.Inf(1)
	for height := range sizes(rows, rowUnit, mostRows) {
		for width := range sizes(cols, widestVector, mostCols) {
			part := blocking{tiles: height, channels: t.block.channels, outputs: width}
			if t.side == kernel.Right {
				part = blocking{tiles: t.block.tiles, channels: width, outputs: height}
			}
			tasks := t.batch * ceilDiv(rows, height) * ceilDiv(cols, width)
			if cost := float64(ceilDiv(tasks, threads)) * t.taskCost(t.scheme, t.wide.Gemm, part, tasks > threads); cost < margin*least {
				least, t.part = cost, part
			}
		}
	}
	t.partThreads = threads
}

// cutSides returns the two that are not summed.
func (t *transformed) cutSides(b blocking) (rows, cols int) {
	if t.side == kernel.Right {
		return b.outputs, b.channels
	}
	return b.tiles, b.outputs
}
