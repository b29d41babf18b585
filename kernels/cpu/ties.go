package cpu

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Winograd's transforms leave rounding errors where a convolution has only zeros to add, and between results
// that have the same terms. Programs can tell: a rectifier's slope changes at zero, a maximum has ties, and Adam
// takes a full step on the least gradient. So operands in which that is common get the plain product.

// isZero reports whether so many neighbouring elements are, whatever their signs.
func isZero(at *byte, count int, t mem.Type) bool {
	sizes := uint64(0x7fff_7fff_7fff_7fff)
	if t == mem.F32 {
		sizes = 0x7fffffff_7fffffff
	}
	rest := unsafe.Slice(at, count*t.Size())
	for ; len(rest) >= 8; rest = rest[8:] {
		if binary.LittleEndian.Uint64(rest)&sizes != 0 {
			return false
		}
	}
	var last [8]byte
	copy(last[:], rest)
	return binary.LittleEndian.Uint64(last[:])&sizes == 0
}

// pixelProbes is the number of pixels that a run looks at. Their places follow from the shapes alone.
const pixelProbes = 128

// probe returns place number i of those that spread evenly over a count, in step with no axis.
func probe(i, count int) int {
	place, _ := bits.Mul64(uint64(i+1)*0x9e3779b97f4a7c15, uint64(count))
	return int(place)
}

// probing is the job that looks at the operands of a run. Each of its tasks has a tap of the filter, or some pixels.
type probing struct {
	// filter is nil for a gradient.
	filter *convolver
	images []probedImages
	slots  kernel.Slots
	zeros  atomic.Int32
	flat   [2]atomic.Int32
}

const (
	taps, channelProbes = 9, 4
	// mostFlat is of the pixels of one operand.
	mostFlat, probesInTask = pixelProbes / 32, 8
)

// hasTies reports whether the filter is masked or pruned, or a good share of the pixels is flat.
func (p *probing) hasTies(w *worker, slots kernel.Slots) bool {
	p.slots = slots
	w.parallel(p, taps+len(p.images)*pixelProbes/probesInTask)
	p.slots = nil
	zeros, flat := p.zeros.Swap(0), max(p.flat[0].Swap(0), p.flat[1].Swap(0))
	return zeros >= channelProbes || flat > mostFlat
}

func (p *probing) task(_ *scratch, index int) {
	if first := (index - taps) * probesInTask; first >= 0 {
		operand := first / pixelProbes
		p.flat[operand].Add(int32(p.images[operand].countFlat(p.slots, first%pixelProbes)))
	} else if p.filter != nil {
		p.zeros.Add(int32(p.filter.zerosOfTap(p.slots, index)))
	}
}

// zerosOfTap reads a few channels of every output. So the taps together find each output that lacks a tap or has few
// weights. Only those can have exact zeros beside pixels that are not.
func (c *convolver) zerosOfTap(slots kernel.Slots, tap int) (zeros int) {
	term := &c.terms[0]
	base, channels := address(slots[term.B.Slot], term.B.Type, term.B.Layout.Offset), c.windows.channels
	for batch := range c.batch {
		for i := tap * channelProbes; i < (tap+1)*channelProbes; i++ {
			at := term.bBatch.At(batch)*term.b.size + tap/3*c.taps.Down + tap%3*c.taps.Across + probe(i, channels)*c.filterPitch
			zeros += countZeros(advance(base, at), c.n, term.B.Type)
		}
	}
	return zeros
}

// countZeros takes so many neighbouring elements, and ignores their signs.
func countZeros(at *byte, count int, t mem.Type) int {
	if t == mem.F32 {
		return countZeroBits[uint32](at, count)
	}
	return countZeroBits[uint16](at, count)
}

func countZeroBits[T uint16 | uint32](at *byte, count int) (zeros int) {
	for _, x := range unsafe.Slice((*T)(unsafe.Pointer(at)), count) {
		if x<<1 == 0 {
			zeros++
		}
	}
	return zeros
}

// probedImages is the places at which a run looks at an operand.
type probedImages struct {
	images
	operand kernel.Operand
	places  []int
	// hasRows and hasColumns say that a place has pixels on both sides, along that axis.
	hasRows, hasColumns bool
}

// probeImages takes where the batch elements start, and the padding around the pixels.
func (t *transformed) probeImages(m images, o kernel.Operand, batches mem.Layout, margin int) probedImages {
	p := probedImages{images: m, operand: o, hasRows: t.height > 2, hasColumns: t.width > 2}
	top, left := min(1, (t.height-1)/2), min(1, (t.width-1)/2) // the outermost pixels may be padding too
	inner := mem.Layout{Shape: []int{t.height - 2*top, t.width - 2*left}, Strides: []int{m.row, m.pixel}}
	pixels := mem.Join((top+margin)*m.row+(left+margin)*m.pixel, batches, m.starts, inner)
	for i := range pixelProbes {
		p.places = append(p.places, pixels.At(probe(i, pixels.Count())))
	}
	return p
}

// countFlat counts the pixels of a task that are empty, one-hot, or like those on both sides.
func (p *probedImages) countFlat(slots kernel.Slots, first int) (flat int) {
	m := &p.images
	size, base := m.typ.Size(), address(slots[p.operand.Slot], m.typ, p.operand.Layout.Offset)
	pixel := func(at int) []byte { return unsafe.Slice(advance(base, at*size), m.channels*size) }
	for _, at := range p.places[first:][:probesInTask] {
		repeats := func(stride int) bool {
			return bytes.Equal(pixel(at), pixel(at-stride)) && bytes.Equal(pixel(at), pixel(at+stride))
		}
		if isOneHot(advance(base, at*size), m.channels, m.typ) || p.hasRows && repeats(m.row) || p.hasColumns && repeats(m.pixel) {
			flat++
		}
	}
	return flat
}

// isOneHot reports whether at most one of so many neighbouring elements is not zero.
func isOneHot(at *byte, count int, t mem.Type) bool {
	for i := range count - 1 {
		if !isZero(advance(at, i*t.Size()), 1, t) {
			return isZero(advance(at, (i+1)*t.Size()), count-i-1, t)
		}
	}
	return true
}

// clearEmptyWindows sets the results of a strip to zero where all pixels of their window are.
func (c *convolver) clearEmptyWindows(results []float32, images *byte, st strip, isFinite bool) {
	const maxSide = 6
	m, side, pitch := &c.windows, c.scheme.Side, c.block.outputs
	size := m.typ.Size()
	first, rows := advance(images, size*(m.starts.At(st.image)+st.y*m.row+st.x*m.pixel)), min(side, c.height-st.y)
	for x := 0; x < st.count*side; x += side {
		isEmpty := func(row, col int) bool {
			return isZero(advance(first, size*(row*m.row+(x+col)*m.pixel)), m.channels, m.typ)
		}
		// Every window of the tile has one of these four.
		cols := min(side, c.width-st.x-x)
		if !isEmpty(2, 2) && !isEmpty(2, cols-1) && !isEmpty(rows-1, 2) && !isEmpty(rows-1, cols-1) {
			continue
		}
		var filled [maxSide]uint // a bit for each pixel
		for row := range rows + 2 {
			for col := range cols + 2 {
				if !isEmpty(row, col) {
					filled[row] |= 1 << col
				}
			}
		}
		for row := range rows {
			for col := range cols {
				if (filled[row]|filled[row+1]|filled[row+2])>>col&7 == 0 {
					clearFinite(results[row*c.rowPitch+(x+col)*pitch:][:pitch], isFinite)
				}
			}
		}
	}
}

// clearFinite leaves any other result to be mended, since zero times a weight that is not finite is NaN.
func clearFinite(results []float32, areAll bool) {
	if areAll {
		clear(results)
		return
	}
	for i, x := range results {
		results[i] = x - x
	}
}
