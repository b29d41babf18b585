package simd

import (
	"math"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Double is the routines that compute in float64.
type Double struct {
	// Map computes len(dst) elements. dst may be an argument. A function of one argument takes x twice.
	Map [pointwise.Count]func(dst, x, y []float64)
	// Tiles[i] takes Rows rows, and i+1 vectors of Lanes columns.
	Rows, Lanes int
	Tiles       [MaxPanels]DoubleTile
}

// DoubleTile adds a product to c. Row r starts rows[r] elements after a, and b is dense. cPitch and aStep are in bytes.
type DoubleTile func(c, a, b *float64, rows *int, depth, cPitch, aStep int)

// doubleLoop computes whole vectors.
type doubleLoop func(dst, x, y *float64, vectors int)

// setLoop leaves the last few elements to the portable routine.
func (d *Double) setLoop(fn pointwise.Fn, loop doubleLoop) {
	rest, lanes := d.Map[fn], d.Lanes
	d.Map[fn] = func(dst, x, y []float64) {
		whole := len(dst) &^ (lanes - 1)
		if whole > 0 {
			loop(&dst[0], &x[0], &y[0], whole/lanes)
		}
		if whole < len(dst) {
			rest(dst[whole:], x[whole:], y[whole:])
		}
	}
}

func portableDouble() Double {
	d := Double{Rows: 4, Lanes: 4}
	for fn := range pointwise.Count {
		d.Map[fn] = func(dst, x, y []float64) {
			for i := range dst {
				dst[i] = fn.Eval(x[i], y[i])
			}
		}
	}
	d.Map[pointwise.Add] = func(dst, x, y []float64) {
		for i := range dst {
			dst[i] = x[i] + y[i]
		}
	}
	d.Map[pointwise.Mul] = func(dst, x, y []float64) {
		for i := range dst {
			dst[i] = x[i] * y[i]
		}
	}
	for i := range d.Tiles {
		d.Tiles[i] = portableDoubleTile(d.Rows, (i+1)*d.Lanes)
	}
	return d
}

func portableDoubleTile(height, width int) DoubleTile {
	return func(c, a, b *float64, rows *int, depth, cPitch, aStep int) {
		matrix := unsafe.Slice(b, depth*width)
		for r, start := range unsafe.Slice(rows, height) {
			sums := unsafe.Slice((*float64)(unsafe.Add(unsafe.Pointer(c), r*cPitch)), width)
			for k := range depth {
				factor := *(*float64)(unsafe.Add(unsafe.Pointer(a), 8*start+k*aStep))
				for j, x := range matrix[k*width:][:width] {
					sums[j] = math.FMA(factor, x, sums[j])
				}
			}
		}
	}
}
