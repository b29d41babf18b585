//go:build !purego

package simd

import (
	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/mem"
)

// quad is the elements in a word of BFMMLA's, and the lanes of a panel.
const quad = 4

// withBFMMLA multiplies bf16 operands with that instruction, which reads subnormals as zero and rounds its sums to odd.
func withBFMMLA(s *Set) *Set {
	s.Name = "neonbf16"
	s.Gemm[mem.BF16] = Gemm{
		Rows: quad, Lanes: quad, PerWord: quad, Native: mem.BF16, Left: InPanels, Blocks: vectorBlocks,
		Along:  [mem.Bytes]Pack{mem.F32: alongBy(s.Narrow[mem.BF16]), mem.BF16: alongBy(copyBF16)},
		Across: [mem.Bytes]Pack{mem.F32: acrossBy(quadsF32, 4, half.ToBF16), mem.BF16: acrossBy(quadsBF16, 2, func(x uint16) uint16 { return x })},
		Turn:   turnQuads,
		Tiles:  []Tile{tile1x1BFMMLA, tile1x2BFMMLA, tile1x3BFMMLA},
		Tall:   []Tile{tile2x1BFMMLA, tile2x2BFMMLA, tile2x3BFMMLA},
		Peak:   peakBFMMLA, PeakFlops: 24 * 32,
	}
	s.Gemm[mem.BF16].Blocks.Depth /= 2 // since a word is twice as long
	return s
}

func copyBF16(dst, src *byte, rows, width, dstPitch, srcPitch int) {
	for r := range rows {
		copy(run[uint16](dst, r*dstPitch, width), run[uint16](src, r*srcPitch, width))
	}
}

func alongBy(convert Convert) Pack {
	return func(dst, src *byte, rows, width, dstPitch, srcPitch, _ int) {
		convert(dst, src, rows, width, dstPitch, srcPitch)
		for r := 0; r < rows && width%quad != 0; r++ {
			clear(run[uint16](dst, r*dstPitch+2*width, quad-width%quad))
		}
	}
}

// acrossBy leaves the last rows and columns, which fill no whole word or group, to round.
func acrossBy[From any](quads func(dst, src *byte, groups, srcPitch, groupPitch int), size int, round func(From) uint16) Pack {
	return func(dst, src *byte, rows, width, dstPitch, srcPitch, groupPitch int) {
		for r := 0; r < rows; r += quad {
			out, whole := after(dst, r/quad*dstPitch), 0
			if r+quad <= rows && width >= quad {
				whole = width / quad
				quads(out, after(src, r*srcPitch), whole, srcPitch, groupPitch)
			}
			for col := whole * quad; col < width; col += quad {
				words := run[[quad]uint16](out, col/quad*groupPitch, quad)
				clear(words)
				for k := range min(quad, rows-r) {
					for lane, x := range run[From](src, (r+k)*srcPitch+col*size, min(quad, width-col)) {
						words[lane][k] = round(x)
					}
				}
			}
		}
	}
}

func turnQuads(panel, rows *byte, words, pitch int) {
	first, second, third, fourth := run[uint64](rows, 0, words), run[uint64](rows, pitch, words), run[uint64](rows, 2*pitch, words), run[uint64](rows, 3*pitch, words)
	vectors := run[[quad]uint64](panel, 0, words)
	for k := range vectors {
		vectors[k] = [quad]uint64{first[k], second[k], third[k], fourth[k]}
	}
}
