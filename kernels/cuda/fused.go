package cuda

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// These mirror kernels.cu.
const maxRank, sharedFloats = 10, 10 * 1024

const (
	tileSize = 1024
	// maxBands bounds the partial results of a column reduction, which one thread sums.
	maxBands = 256
)

func (s *sequence) appendWords(values ...int) {
	for _, v := range values {
		s.words = append(s.words, int32(v))
	}
}

func (s *sequence) convert(dst, src kernel.Operand) error {
	return s.fused(&kernel.Fused{Rows: 1, Cols: src.Layout.Count(), Code: []kernel.Instr{{Op: kernel.Load, At: src}, {Op: kernel.Store, At: dst}}})
}

// fused prepares a step that has no product.
func (s *sequence) fused(f *kernel.Fused) error {
	if f.Rows*f.Cols > math.MaxInt32 {
		return fmt.Errorf("cuda: a tensor has %d elements, past the limit of 2³¹-1", f.Rows*f.Cols)
	}
	register, registers := kernel.Registers(f.Code, func(int) bool { return false })
	wholeRows := slices.ContainsFunc(f.Code, func(in kernel.Instr) bool { return in.PerRow })
	rows, cols := f.Rows, f.Cols
	if !wholeRows && f.Segment == 0 {
		rows, cols = 1, rows*cols
	}
	tile := max(maxThreads, min(tileSize, sharedFloats/registers/maxThreads*maxThreads))
	segment, tileCols := cmp.Or(f.Segment, rows), min(cols, tile)
	if wholeRows {
		tileCols = cols
	}
	tileRows := min(segment, max(1, tile/tileCols))
	band, reductions := tileRows, 0
	if f.Segment != 0 {
		band = max(band, ceilDiv(segment, maxBands))
	}
	segments, bands, strips := rows/segment, ceilDiv(segment, band), ceilDiv(cols, tileCols)

	code := len(s.words)
	for i, in := range f.Code {
		s.appendWords(int(in.Op), int(in.Fn), map[bool]int{true: 1}[in.PerRow], register[i], register[in.X], register[in.Y], reductions, int(in.Stream), int(math.Float32bits(in.Value)))
		if in.Op == kernel.ReduceColumns {
			reductions++
		}
		if err := s.appendOperand(in.At); err != nil {
			return err
		}
	}
	grid := len(s.words)
	s.appendWords(cols, segment, segments, bands, band, strips, tileRows, tileCols, len(f.Code), registers, reductions)

	blocks, floats := min(maxBlocks, segments*bands*strips), registers*tileRows*tileCols
	partials, spills := s.temporary(mem.F32, segments*bands*reductions*cols), floats > sharedFloats
	var spill kernel.Operand
	if spills {
		spill = s.temporary(mem.F32, blocks*floats)
	}
	s.add(func() error {
		words := []uintptr{uintptr(s.code.Data) + uintptr(4*grid), uintptr(s.code.Data) + uintptr(4*code), uintptr(s.table.Data), 0, 0}
		if reductions > 0 {
			words[3] = uintptr(s.addressOf(partials))
		}
		if spills {
			words[4] = uintptr(s.addressOf(spill))
		}
		result := s.launch("fused", blocks, threadsFor(tileRows*tileCols), words...)
		if result == 0 && reductions > 0 {
			result = s.launchOver("joinBands", segments*cols, words[:4]...)
		}
		return s.check("launching a kernel", result)
	})
	return nil
}

func (s *sequence) appendOperand(o kernel.Operand) error {
	l := o.Layout.Simplify()
	if len(l.Shape) > maxRank || !l.Within(math.MaxInt32) {
		return fmt.Errorf("cuda: a view has %d axes or reaches too far; the limits are %d axes and 2³¹-1 elements", len(l.Shape), maxRank)
	}
	padding := make([]int, maxRank-len(l.Shape))
	s.appendWords(slices.Concat([]int{o.Slot, int(o.Type), len(l.Shape), l.Offset}, l.Shape, padding, l.Strides, padding)...)
	return nil
}
