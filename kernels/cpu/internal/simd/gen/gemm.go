package main

import (
	"fmt"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const maxPanels = 3

func (v *isa) gemm() {
	v.set("Name, s.Transpose = %q, transposeAVX", strings.ToLower(v.name))
	pack := func(from, round element) string {
		name := "pack" + from.name + "As" + round.name + v.name
		v.pack(name, from, func(c cursor, src reg.Register) Op { return round.round(v, from.load(c, src)) })
		return name
	}
	exact := map[string]string{f32.name: pack(f32, f32), bf16.name: pack(bf16, f32), f16.name: pack(f16, f32)}
	sources := [][2]string{
		{f32.name, fmt.Sprintf("mem.F32: %s, mem.BF16: %s, mem.F16: %s", exact[f32.name], exact[bf16.name], exact[f16.name])},
	}
	for _, half := range []element{bf16, f16} {
		sources = append(sources, [2]string{half.name, fmt.Sprintf("mem.F32: %s, mem.%s: %s", pack(f32, half), half.name, exact[half.name])})
	}
	var tiles []string
	for panels := 1; panels <= maxPanels; panels++ {
		tiles = append(tiles, fmt.Sprintf("tile%d%s", panels, v.name))
		v.tile(tiles[panels-1], v.rows, panels, fma, nil)
	}
	stored := []element{f32, bf16, f16}
	for i, s := range sources {
		v.set("Gemm[mem.%s] = Gemm{\nRows: %d, Lanes: %d, PerWord: 1, Native: mem.F32, Blocks: vectorBlocks,\nAlong: [mem.Bytes]Pack{%s},\nAcross: [mem.Bytes]Pack{%[4]s},\nTiles: []Tile{%s},\nFetching: []FetchingTile{%s},\nOneRow: []FetchingTile{%s},\n}",
			s[0], v.rows, v.lanes, s[1], strings.Join(tiles, ", "), v.fetchingTiles(stored[i].name+v.name, v.rows, fma, stored[i]),
			v.fetchingTiles(stored[i].name+"Row"+v.name, 1, fma, stored[i]))
	}
	v.peak("peak"+v.name, fma)
	v.set("Peak, s.PeakFlops = peak%s, %d", v.name, 2*peakSums*v.lanes)
	if v.wide() {
		v.gemmBF16()
	}
}

// packer walks the source and the destination of a Pack.
type packer struct {
	dst, src, dstPitch, srcPitch, groupPitch reg.Register
	row                                      span
	element                                  element
}

func (v *isa) newPacker(name string, from element) packer {
	function(name, "func(dst, src *byte, rows, width, dstPitch, srcPitch, groupPitch int)", "is a Pack.")
	return packer{param("dst"), param("src"), param("dstPitch"), param("srcPitch"), param("groupPitch"), v.span(param("width")), from}
}

// packRow writes one row of the destination, made of the given number of source rows.
func (p packer) packRow(sourceRows int, group func(cursor) Op) {
	out := clone(p.dst)
	// Rows are short and far apart, so the hardware's prefetcher starts too late.
	ahead := GP64()
	LEAQ(Mem{Base: p.src, Index: p.srcPitch, Scale: 4}, ahead)
	var second reg.Register
	if sourceRows == 2 {
		second = GP64()
		LEAQ(Mem{Base: ahead, Index: p.srcPitch, Scale: 1}, second)
	}
	p.row.each(func(c cursor) {
		for _, row := range []reg.Register{ahead, second}[:sourceRows] {
			PREFETCHT0(c.at(row, uint8(p.element.size)))
		}
		VMOVUPS(group(c), Mem{Base: out})
		ADDQ(p.groupPitch, out)
	})
	ADDQ(p.dstPitch, p.dst)
	LEAQ(Mem{Base: p.src, Index: p.srcPitch, Scale: uint8(sourceRows)}, p.src)
}

func (v *isa) pack(name string, from element, group func(c cursor, src reg.Register) Op) {
	p := v.newPacker(name, from)
	repeat(param("rows"), func() { p.packRow(1, func(c cursor) Op { return group(c, p.src) }) })
	done()
}

// physical returns vector register i. Tiles use all there are, so they assign them by hand.
func (v *isa) physical(i int) reg.VecPhysical {
	spec := reg.S256
	if v.wide() {
		spec = reg.S512
	}
	return reg.Vector.Lookup(reg.Index(i), spec).(reg.VecPhysical)
}

func fma(sum, x, y reg.VecPhysical) { VFMADD231PS(y, x, sum) }

// fetchingTiles writes one for each width, and returns their names.
func (v *isa) fetchingTiles(suffix string, rows int, multiplyAdd func(sum, x, y reg.VecPhysical), stored element) string {
	var names []string
	for panels := 1; panels <= maxPanels; panels++ {
		names = append(names, fmt.Sprintf("fetchingTile%d%s", panels, suffix))
		v.tile(names[panels-1], rows, panels, multiplyAdd, &stored)
	}
	return strings.Join(names, ", ")
}

// loadColumn reads a vector of a panel.
func loadColumn(stored element, at Mem, to reg.VecPhysical) {
	switch stored.name {
	case bf16.name:
		VPMOVZXWD(at, to)
		VPSLLD(U8(16), to, to)
	case f16.name:
		VCVTPH2PS(at, to)
	default:
		VMOVUPS(at, to)
	}
}

// tile writes a Tile, or else a FetchingTile whose panels hold the given type.
func (v *isa) tile(name string, rows, panels int, multiplyAdd func(sum, x, y reg.VecPhysical), fetched *element) {
	stored := f32
	var ahead, aheadStep reg.Register
	if fetched == nil {
		function(name, "func(c, a, b *byte, depth, cPitch, aPitch, aStep, panelPitch int, accumulate bool)", "is a Tile.")
	} else {
		function(name, "func(c, a, b *byte, depth, cPitch, aPitch, aStep, panelPitch, ahead, aheadStep int, accumulate bool)", "is a FetchingTile.")
		stored, ahead, aheadStep = *fetched, param("ahead"), param("aheadStep")
		ADDQ(param("b"), ahead)
	}
	sum := func(r, p int) reg.VecPhysical { return v.physical(r*panels + p) }
	column := func(p int) reg.VecPhysical { return v.physical(v.rows*maxPanels + p) }
	eachSum := func(f func(s reg.VecPhysical, at Mem)) {
		c, pitch := param("c"), param("cPitch")
		for r := range rows {
			for p := range panels {
				f(sum(r, p), Mem{Base: c, Disp: p * v.lanes * 4})
			}
			ADDQ(pitch, c)
		}
	}
	eachSum(func(s reg.VecPhysical, at Mem) {
		VXORPS(s, s, s)
		PREFETCHT0(at)
	})

	a, b, step, panelPitch := param("a"), param("b"), param("aStep"), param("panelPitch")
	rowAt := rowAddresses(a, param("aPitch"), rows)
	depth := param("depth")
	inPanel := func(first reg.Register, p int) Mem {
		if p == 0 {
			return Mem{Base: first}
		}
		return Mem{Base: first, Index: panelPitch, Scale: uint8(p)}
	}
	raw("PCALIGN", nil, nil, U8(32))
	repeat(depth, func() {
		for p := range panels {
			loadColumn(stored, inPanel(b, p), column(p))
		}
		if fetched != nil {
			for p := range panels {
				PREFETCHT1(inPanel(ahead, p))
			}
			ADDQ(aheadStep, ahead)
		}
		for r := range rows {
			x := column(maxPanels)
			VBROADCASTSS(rowAt[r], x)
			for p := range panels {
				multiplyAdd(sum(r, p), x, column(p))
			}
		}
		ADDQ(step, a)
		ADDQ(I8(v.lanes*stored.size), b)
	})

	accumulate, store := Load(Param("accumulate"), GP8()), newLabel("store")
	TESTB(accumulate, accumulate)
	JZ(LabelRef(store))
	eachSum(func(s reg.VecPhysical, at Mem) { VADDPS(at, s, s) })
	Label(store)
	eachSum(func(s reg.VecPhysical, at Mem) { VMOVUPS(s, at) })
	done()
}

// rowAddresses reaches up to eight rows from one base register, through odd multiples of the pitch.
func rowAddresses(first, pitch reg.Register, rows int) []Mem {
	times := map[int]reg.Register{1: pitch}
	at := []Mem{{Base: first}}
	for r := 1; r < rows; r++ {
		scale := r & -r
		if times[r/scale] == nil {
			times[r] = GP64()
			LEAQ(Mem{Base: times[r-2], Index: pitch, Scale: 2}, times[r])
		}
		at = append(at, Mem{Base: first, Index: times[r/scale], Scale: uint8(scale)})
	}
	return at
}

// peakSums is enough to hide the latency of a multiply-add.
const peakSums = 12

func (v *isa) peak(name string, multiplyAdd func(sum, x, y reg.VecPhysical)) {
	TEXT(name, NOSPLIT, "func(rounds int)")
	Doc(name + " keeps the multiply-add units busy.")
	x, y := v.physical(peakSums), v.physical(peakSums+1)
	for i := range peakSums + 2 {
		VMOVUPS(number(0.25), v.physical(i))
	}
	repeat(param("rounds"), func() {
		for i := range peakSums {
			multiplyAdd(v.physical(i), x, y)
		}
	})
	done()
}

// transpose turns 8x8 blocks of words. Loading the halves of two rows into one register does the
// step that would cross 128-bit lanes.
func transpose() {
	function("transposeAVX", "func(dst, src *byte, columns, dstPitch, srcPitch int)", "equals Transpose of the portable set, for eight rows.")
	v := &isa{lanes: 8}
	dst, src, dstPitch, blocks := param("dst"), param("src"), param("dstPitch"), param("columns")
	rowAt := rowAddresses(src, param("srcPitch"), 8)
	SHRQ(U8(3), blocks)
	repeat(blocks, func() {
		for half := range 2 {
			var rows [4]Op
			for r := range rows {
				row := YMM()
				VMOVUPS(rowAt[r].Offset(16*half), row.AsX())
				VINSERTF128(U8(1), rowAt[r+4].Offset(16*half), row, row)
				rows[r] = row
			}
			for _, interleave := range []func(...Op){VUNPCKLPS, VUNPCKHPS} {
				top, bottom := v.op2(interleave, rows[0], rows[1]), v.op2(interleave, rows[2], rows[3])
				for _, join := range []func(...Op){VUNPCKLPD, VUNPCKHPD} {
					VMOVUPS(v.op2(join, top, bottom), Mem{Base: dst})
					ADDQ(dstPitch, dst)
				}
			}
		}
		ADDQ(I8(32), src)
	})
	done()
}
