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
		load := func(c cursor, p reg.Register) Op { return round.round(v, from.load(c, p)) }
		name := from.name + "As" + round.name
		field := fmt.Sprintf("Streams[mem.%s][mem.%s]", round.name, from.name)
		v.routine(field+".Axpy", "axpy"+name, streamSignature)
		v.axpy(load)
		v.routine(field+".Dot", "dot"+name, streamSignature)
		v.dot(uint8(from.size), load)
		if from.size == 2 {
			v.set("Streams[mem.%s][mem.%[1]s] = s.%s", from.name, field)
		}
	}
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

func (v *isa) axpy(load func(cursor, reg.Register) Op) {
	out, a, row := base("c"), base("a"), v.span(length("c"))
	matrixRows(length("a"), a, func(rows []reg.Register) {
		factors := make([]Op, len(rows))
		for r := range rows {
			factors[r] = v.broadcast(Mem{Base: a, Disp: 4 * r})
		}
		row.each(func(c cursor) {
			sum := c.load(out)
			for r, p := range rows {
				VFMADD231PS(load(c, p), factors[r], sum)
			}
			c.store(out, sum)
		})
	})
}

func (v *isa) dot(size uint8, load func(cursor, reg.Register) Op) {
	out, a, row := base("c"), base("a"), v.span(length("a"))
	matrixRows(length("c"), out, func(rows []reg.Register) {
		sums := make([]Op, len(rows))
		for r := range rows {
			sums[r] = v.zero()
		}
		// The next rows mostly follow without a gap. The hardware's prefetcher would stop at each page.
		ahead, step := param("pitch"), len(rows)*v.lanes*int(size)
		LEAQ(Mem{Base: rows[0], Index: ahead, Scale: uint8(len(rows))}, ahead)
		row.each(func(c cursor) {
			x := c.load(a)
			for line := 0; line < step; line += 64 {
				PREFETCHT1(Mem{Base: ahead, Disp: line})
			}
			ADDQ(I32(step), ahead)
			for r, p := range rows {
				VFMADD231PS(load(c, p), x, sums[r])
			}
		})
		for r, sum := range sums {
			total, at := v.acrossLanes(sum, v.add).AsX(), Mem{Base: out, Disp: 4 * r}
			VADDSS(at, total, total)
			VMOVSS(total, at)
		}
	})
}
