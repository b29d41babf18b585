package cpu

import (
	"encoding/binary"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Winograd's transforms would leave rounding errors where a convolution has only zeros to add. Programs
// can tell: a rectifier's slope changes at zero, and a masked filter is to keep pixels out altogether.

// isZero reports whether so many neighbouring elements are, whatever their signs.
func isZero(at *byte, count int, t mem.Type) bool {
	sizes := uint64(0x7fff_7fff_7fff_7fff)
	if t == mem.F32 {
		sizes = 0x7fffffff_7fffffff
	}
	bytes := unsafe.Slice(at, count*t.Size())
	for ; len(bytes) >= 8; bytes = bytes[8:] {
		if binary.LittleEndian.Uint64(bytes)&sizes != 0 {
			return false
		}
	}
	var last [8]byte
	copy(last[:], bytes)
	return binary.LittleEndian.Uint64(last[:])&sizes == 0
}

// hasEmptyTap reports whether a filter is zero at one place of its window, for all channels and outputs.
func (c *convolver) hasEmptyTap(filters *byte) bool {
	t := &c.terms[0]
	for i := range c.batch * 9 {
		tap, isEmpty := advance(filters, t.bBatch.At(i/9)*t.b.size+i%9/3*c.taps.Down+i%3*c.taps.Across), true
		for channel := 0; isEmpty && channel < c.windows.channels; channel++ {
			isEmpty = isZero(advance(tap, channel*c.filterPitch), c.n, c.taps.Type)
		}
		if isEmpty {
			return true
		}
	}
	return false
}

// clearEmptyWindows sets the results of a strip to zero where all pixels of their window are.
func (c *convolver) clearEmptyWindows(results []float32, images *byte, st strip) {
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
					clear(results[row*c.rowPitch+(x+col)*pitch:][:pitch])
				}
			}
		}
	}
}
