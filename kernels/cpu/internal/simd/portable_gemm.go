package simd

import (
	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/mem"
)

const portableRows, portableLanes = 2, 4

func portableGemm(s *Set) {
	for round := range s.Gemm {
		s.Gemm[round] = Gemm{
			Rows: portableRows, Lanes: portableLanes, PerWord: 1, Native: mem.F32, Blocks: vectorBlocks,
			Tiles: []Tile{tile(1), tile(2), tile(3)},
		}
		// Every format holds these exactly.
		operand(s, mem.Type(round), mem.E4M3, half.FromE4M3)
		operand(s, mem.Type(round), mem.E5M2, half.FromE5M2)
	}
	operand(s, mem.F32, mem.F32, func(x float32) float32 { return x })
	operand(s, mem.F32, mem.BF16, half.FromBF16)
	operand(s, mem.F32, mem.F16, half.FromF16)
	operand(s, mem.BF16, mem.F32, func(x float32) float32 { return half.FromBF16(half.ToBF16(x)) })
	operand(s, mem.BF16, mem.BF16, half.FromBF16)
	operand(s, mem.F16, mem.F32, func(x float32) float32 { return half.FromF16(half.ToF16(x)) })
	operand(s, mem.F16, mem.F16, half.FromF16)
}

// operand adds the routines that read the stored type and round it to a format.
func operand[From any](s *Set, format, stored mem.Type, round func(From) float32) {
	s.Gemm[format].Along[stored], s.Gemm[format].Across[stored] = pack(round), pack(round)
	s.Streams[format][stored] = Stream{
		Axpy: func(c, a []float32, b *byte, pitch int) {
			for k, x := range a {
				for i, y := range run[From](b, k*pitch, len(c)) {
					c[i] += x * round(y)
				}
			}
		},
		Dot: func(c, a []float32, b *byte, pitch int) {
			for i := range c {
				var sum float32
				for k, y := range run[From](b, i*pitch, len(a)) {
					sum += a[k] * round(y)
				}
				c[i] += sum
			}
		},
	}
}

func pack[From any](round func(From) float32) Pack {
	return func(dst, src *byte, rows, width, dstPitch, srcPitch, groupPitch int) {
		for r := range rows {
			row := run[From](src, r*srcPitch, width)
			for at := 0; at < width; at += portableLanes {
				group := run[float32](dst, r*dstPitch+at/portableLanes*groupPitch, portableLanes)
				clear(group)
				for i, x := range row[at:min(width, at+portableLanes)] {
					group[i] = round(x)
				}
			}
		}
	}
}

func tile(panels int) Tile {
	return func(c, a, b *byte, depth, cPitch, aPitch, aStep, panelPitch int, accumulate bool) {
		step := aStep / 4
		top, bottom := run[float32](a, 0, (depth-1)*step+1), run[float32](a, aPitch, (depth-1)*step+1)
		for p := range panels {
			var t0, t1, t2, t3, b0, b1, b2, b3 float32
			for k, v := range run[[portableLanes]float32](b, p*panelPitch, depth) {
				x, y := top[k*step], bottom[k*step]
				t0, t1, t2, t3 = t0+x*v[0], t1+x*v[1], t2+x*v[2], t3+x*v[3]
				b0, b1, b2, b3 = b0+y*v[0], b1+y*v[1], b2+y*v[2], b3+y*v[3]
			}
			for r, sums := range [portableRows][portableLanes]float32{{t0, t1, t2, t3}, {b0, b1, b2, b3}} {
				out := run[float32](c, r*cPitch+p*portableLanes*4, portableLanes)
				if accumulate {
					add(out, out, sums[:])
				} else {
					copy(out, sums[:])
				}
			}
		}
	}
}

func transposer(rows int) func(dst, src *byte, columns, dstPitch, srcPitch int) {
	return func(dst, src *byte, columns, dstPitch, srcPitch int) {
		for r := range rows {
			for c, word := range run[uint32](src, r*srcPitch, columns) {
				run[uint32](dst, c*dstPitch, rows)[r] = word
			}
		}
	}
}
