package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const streamSignature = "func(c, a []float32, b *byte, pitch int)"

func (v *isa) streams() {
	for _, pair := range [][2]element{{f32, f32}, {bf16, f32}, {f16, f32}, {f32, bf16}, {f32, f16}} {
		from, round := pair[0], pair[1]
		v.stream(from, round)
		if from.size == 2 {
			v.set("Streams[mem.%s][mem.%[1]s] = s.%s", from.name, streamField(from, round))
		}
	}
}

func streamField(from, round element) string {
	return fmt.Sprintf("Streams[mem.%s][mem.%s]", round.name, from.name)
}

// reader loads the elements of a matrix, divided by a factor.
type reader struct {
	size   int
	factor float64
	load   func(cursor, reg.Register) Op
}

func (v *isa) reader(from, round element) reader {
	if from.name == e4m3.name {
		return reader{from.size, e4m3Factor, smallE4M3(v.inHalfVec(bits(lastDigits)), v.inHalfVec(bits(highestExponents)))}
	}
	return reader{from.size, 1, func(c cursor, p reg.Register) Op { return round.round(v, from.load(c, p)) }}
}

func (r reader) restore(v *isa, x Op) Op {
	if r.factor == 1 {
		return x
	}
	return v.mul(x, number(r.factor))
}

func (v *isa) stream(from, round element) {
	name, field := from.name+"As"+round.name, streamField(from, round)
	v.routine(field+".Axpy", "axpy"+name, streamSignature)
	v.axpy(v.reader(from, round))
	v.routine(field+".Dot", "dot"+name, streamSignature)
	v.dot(v.reader(from, round))
}

// matrixRows calls body on the rows of b, four at a time and then singly, and moves vector along.
func matrixRows(count, vector reg.Register, body func(rows []reg.Register)) {
	b, pitch := param("b"), param("pitch")
	for _, n := range []int{4, 1} {
		top, end := newLabel("rows"), newLabel("end")
		Label(top)
		CMPQ(count, I8(n))
		JB(LabelRef(end))
		rows := make([]reg.Register, n)
		for r := range rows {
			rows[r] = clone(b)
			ADDQ(pitch, b)
		}
		body(rows)
		ADDQ(I8(4*n), vector)
		SUBQ(I8(n), count)
		JMP(LabelRef(top))
		Label(end)
	}
	done()
}

func (v *isa) axpy(matrix reader) {
	out, a, row := base("c"), base("a"), v.span(length("c"))
	matrixRows(length("a"), a, func(rows []reg.Register) {
		factors := make([]Op, len(rows))
		for r := range rows {
			factors[r] = matrix.restore(v, v.broadcast(Mem{Base: a, Disp: 4 * r}))
		}
		// A block is a short piece of each row, on which the hardware's prefetcher would start too late.
		ahead := param("pitch")
		SHLQ(U8(2), ahead)
		row.eachLine(matrix.size, func(c cursor) {
			at := GP64()
			LEAQ(c.at(ahead, uint8(matrix.size)), at)
			for _, p := range rows {
				PREFETCHT1(Mem{Base: p, Index: at, Scale: 1})
			}
		}, func(c cursor) {
			sum := c.load(out)
			for r, p := range rows {
				VFMADD231PS(matrix.load(c, p), factors[r], sum)
			}
			c.store(out, sum)
		})
	})
}

func (v *isa) dot(matrix reader) {
	out, a, row := base("c"), base("a"), v.span(length("a"))
	matrixRows(length("c"), out, func(rows []reg.Register) {
		sums := make([]Op, len(rows))
		for r := range rows {
			sums[r] = v.zero()
		}
		// The next rows mostly follow without a gap. The hardware's prefetcher would stop at each page.
		ahead := param("pitch")
		LEAQ(Mem{Base: rows[0], Index: ahead, Scale: uint8(len(rows))}, ahead)
		row.eachLine(matrix.size, func(cursor) {
			for r := range rows {
				PREFETCHT1(Mem{Base: ahead, Disp: 64 * r})
			}
			ADDQ(I32(64*len(rows)), ahead)
		}, func(c cursor) {
			x := c.load(a)
			for r, p := range rows {
				VFMADD231PS(matrix.load(c, p), x, sums[r])
			}
		})
		for r, sum := range sums {
			v.addTotal(Mem{Base: out, Disp: 4 * r}, matrix.restore(v, sum))
		}
	})
}

// addTotal adds the sum of the lanes to a number in memory.
func (v *isa) addTotal(at Mem, lanes Op) {
	total := v.acrossLanes(lanes, v.add).AsX()
	VADDSS(at, total, total)
	VMOVSS(total, at)
}
