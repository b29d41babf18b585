package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const lookupSignature = "func(c, a []float32, b *byte, pitch int, table *[256]byte)"

// lookup widens 64 FP8 elements at a time to bf16, through a table of the low and the high bytes.
// VDPBF16PS needs fixed registers, so this hands them out.
type lookup struct {
	*isa
	used                  int
	table                 [4]reg.VecPhysical
	signs, x, low, hi, to reg.VecPhysical
}

func (v *isa) newLookup(name, doc string) *lookup {
	function(name, lookupSignature, doc)
	l, table := &lookup{isa: v}, param("table")
	for i := range l.table {
		l.table[i] = l.holding(Mem{Base: table, Disp: 64 * i})
	}
	l.signs, l.x, l.low, l.hi, l.to = l.holding(bits(0x80808080)), l.register(), l.register(), l.register(), l.register()
	return l
}

// register starts from the high ones, since the allocator starts from the low.
func (l *lookup) register() reg.VecPhysical {
	l.used++
	return l.physical(32 - l.used)
}

func (l *lookup) holding(constant Op) reg.VecPhysical {
	r := l.register()
	VMOVUPS(constant, r)
	return r
}

// order returns the permutation of bytes after which widen gives the element source(i) as its number i.
// Unpacking works within each 16 bytes: the first 8 go to the first vector, and the rest to the second.
func (l *lookup) order(name string, source func(i int) int) reg.VecPhysical {
	return l.holding(table(name, 16, func(word int) (indices uint32) {
		for i := range 4 {
			at := 4*word + i
			indices |= uint32(source(at%16/8*32+at/16*8+at%8)) << (8 * i)
		}
		return indices
	}))
}

// addProducts widens x, and adds to two sums the products of its halves and two factors.
func (l *lookup) addProducts(sums, factors [2]reg.VecPhysical) {
	const orWithAnd = 0xf8
	for i, bytes := range []reg.VecPhysical{l.low, l.hi} {
		VMOVUPS(l.x, bytes)
		VPERMI2B(l.table[2*i+1], l.table[2*i], bytes)
	}
	VPTERNLOGD(U8(orWithAnd), l.signs, l.x, l.hi)
	for i, unpack := range []func(...Op){VPUNPCKLBW, VPUNPCKHBW} {
		unpack(l.hi, l.low, l.to)
		vdpbf16ps.emit(sums[i], l.to, factors[i])
	}
}

// fourRows calls body on the rows of b, and moves vector along.
func fourRows(count, vector reg.Register, body func(rows []reg.Register, pitch reg.Register)) {
	b, pitch := param("b"), param("pitch")
	SHRQ(U8(2), count)
	repeat(count, func() {
		rows := make([]reg.Register, 4)
		for r := range rows {
			rows[r] = clone(b)
			ADDQ(pitch, b)
		}
		body(rows, pitch)
		ADDQ(I8(16), vector)
	})
	done()
}

// eachByteLine calls body with the index of each 64 elements.
func eachByteLine(count reg.Register, body func(index reg.Register)) {
	index, top := GP64(), newLabel("line")
	XORQ(index, index)
	Label(top)
	body(index)
	ADDQ(I8(64), index)
	CMPQ(index, count)
	JB(LabelRef(top))
}

func (v *isa) axpyByLookup() {
	l := v.newLookup("axpyByLookup", "is a Stream's Axpy for a multiple of 4 rows and of 64 columns.")
	var orders, factors [2]reg.VecPhysical
	for half := range 2 {
		orders[half] = l.order(fmt.Sprint("pairedRows", half), func(i int) int { return i%2*64 + half*32 + i/2 })
		factors[half] = l.register()
	}
	sums, even := [4]reg.VecPhysical{l.register(), l.register(), l.register(), l.register()}, l.register()
	out, a, width := base("c"), base("a"), length("c")
	fourRows(length("a"), a, func(rows []reg.Register, pitch reg.Register) {
		for pair, factor := range factors {
			first, second := v.broadcast(Mem{Base: a, Disp: 8 * pair}), v.broadcast(Mem{Base: a, Disp: 8*pair + 4})
			VMOVUPS(v.or(v.right(first, 16), second), factor)
		}
		eachByteLine(width, func(index reg.Register) {
			ahead := GP64()
			LEAQ(Mem{Base: index, Index: pitch, Scale: 8}, ahead)
			for i, sum := range sums {
				PREFETCHT1(Mem{Base: rows[i], Index: ahead, Scale: 1})
				VMOVUPS(Mem{Base: out, Index: index, Scale: 4, Disp: 64 * i}, sum)
			}
			for pair, factor := range factors {
				VMOVUPS(Mem{Base: rows[2*pair], Index: index, Scale: 1}, even)
				for half, order := range orders {
					VMOVUPS(order, l.x)
					VPERMI2B(Mem{Base: rows[2*pair+1], Index: index, Scale: 1}, even, l.x)
					l.addProducts([2]reg.VecPhysical(sums[2*half:]), [2]reg.VecPhysical{factor, factor})
				}
			}
			for i, sum := range sums {
				VMOVUPS(sum, Mem{Base: out, Index: index, Scale: 4, Disp: 64 * i})
			}
		})
	})
}

func (v *isa) dotByLookup() {
	l := v.newLookup("dotByLookup", "is a Stream's Dot for a multiple of 4 rows and of 64 columns.")
	order, factors := l.order("inOrder", func(i int) int { return i }), [2]reg.VecPhysical{l.register(), l.register()}
	var sums [4][2]reg.VecPhysical
	for r := range sums {
		sums[r] = [2]reg.VecPhysical{l.register(), l.register()}
	}
	out, a, width := base("c"), base("a"), length("a")
	fourRows(length("c"), out, func(rows []reg.Register, pitch reg.Register) {
		for _, pair := range sums {
			VXORPS(pair[0], pair[0], pair[0])
			VXORPS(pair[1], pair[1], pair[1])
		}
		ahead := GP64()
		LEAQ(Mem{Base: rows[0], Index: pitch, Scale: 4}, ahead)
		eachByteLine(width, func(index reg.Register) {
			for half, factor := range factors {
				VMOVUPS(Mem{Base: a, Index: index, Scale: 4, Disp: 128 * half}, factor)
				VMOVUPS(Mem{Base: a, Index: index, Scale: 4, Disp: 128*half + 64}, l.to)
				vcvtne2ps2bf16.emit(factor, l.to, factor)
			}
			for r, row := range rows {
				PREFETCHT1(Mem{Base: ahead, Index: index, Scale: 4, Disp: 64 * r})
				VPERMB(Mem{Base: row, Index: index, Scale: 1}, order, l.x)
				l.addProducts(sums[r], factors)
			}
		})
		for r, pair := range sums {
			v.addTotal(Mem{Base: out, Disp: 4 * r}, v.add(pair[0], pair[1]))
		}
	})
}
