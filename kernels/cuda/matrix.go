package cuda

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// matrix is a batch of row-major matrices. cuBLAS is column-major, so it sees their transposes.
type matrix struct {
	kernel.Operand
	// turned says that neighbours in memory run down the columns.
	turned bool
	lead   int
	// batch is how far from the operand's offset each matrix starts. Those before first are left out.
	batch mem.Layout
	first int
}

func (m matrix) op() int32 {
	if m.turned {
		return opT
	}
	return opN
}

func (m matrix) transposed() matrix {
	m.turned = !m.turned
	return m
}

// steps returns the distances to the next row and to the next column.
func (m matrix) steps() (down, across int) {
	if m.turned {
		return 1, m.lead
	}
	return m.lead, 1
}

// from leaves out some matrices at the start, and some rows and columns of each.
func (m matrix) from(first, row, col int) matrix {
	down, across := m.steps()
	m.first += first
	m.Layout.Offset += row*down + col*across
	return m
}

// corner returns the first rows and columns of each matrix.
func (m matrix) corner(rows, cols int) kernel.Operand {
	down, across := m.steps()
	o := m.Operand
	o.Layout = mem.Join(o.Layout.Offset, m.batch, mem.Layout{Shape: []int{rows, cols}, Strides: []int{down, across}})
	return o
}

// start returns the first element of a matrix.
func (m matrix) start(i int) kernel.Operand {
	return kernel.Operand{Slot: m.Slot, Type: m.Type, Layout: mem.Layout{Offset: m.Layout.Offset + m.batch.At(m.first+i)}}
}

// isStrided reports whether one stride leads from each matrix to the next. cuBLAS finds any others by a table.
func (m matrix) isStrided() bool { return len(m.batch.Shape) == 1 && m.batch.Strides[0] >= 0 }

// isInTurn reports whether each matrix also ends before the next begins, which a strided result must.
func (m matrix) isInTurn(rows, cols int) bool {
	down, across := m.steps()
	return m.batch.Count() == 1 || m.isStrided() && m.batch.Strides[0] > (rows-1)*down+(cols-1)*across
}

// tensorCoreBytes is what addresses and leading dimensions must be multiples of, for the fastest kernels.
const tensorCoreBytes = 16

// pitchFor returns how far apart we lay rows of n elements.
func pitchFor(n int, t mem.Type) int {
	unit := tensorCoreBytes / t.Size()
	return ceilDiv(n, unit) * unit
}

func packed(slot, k, n int, t mem.Type) kernel.Operand {
	return kernel.Operand{Slot: slot, Type: t, Layout: mem.Layout{Shape: []int{k, n}, Strides: []int{pitchFor(n, t), 1}}}
}

// asMatrix describes an operand to cuBLAS, if its layout allows.
func asMatrix(o kernel.Operand, batch, rows, cols int) (matrix, bool) {
	axes, splits := o.Layout.Split(batch, rows, cols)
	if !splits || slices.ContainsFunc(axes[1:], func(axis mem.Layout) bool {
		return len(axis.Shape) > 1 || axis.Strides[0] < 0 || axis.Strides[0] > math.MaxInt32
	}) {
		return matrix{}, false
	}
	m, down, across := matrix{Operand: o, batch: axes[0]}, axes[1].Strides[0], axes[2].Strides[0]
	if batch == 1 {
		m.batch.Strides[0] = 0
	}
	switch {
	case rows == 1 && across == 1:
		m.lead = pitchFor(cols, o.Type)
	case cols == 1 && down == 1:
		m.turned, m.lead = true, pitchFor(rows, o.Type)
	case across == 1 && down >= cols:
		m.lead = down
	case down == 1 && across >= rows:
		m.turned, m.lead = true, across
	default:
		return m, false
	}
	return m, true
}

// suits reports whether cuBLAS can take m where it lies, at full speed. fp32 uses no tensor cores, and so may lie
// anywhere, unless a table would have to point there.
func (p *planner) suits(m matrix, round mem.Type) bool {
	if round == mem.F32 {
		return m.isStrided()
	}
	isOdd := func(distance int) bool { return distance*m.Type.Size()%tensorCoreBytes != 0 }
	return p.IsAligned(m.Operand, tensorCoreBytes) && !isOdd(m.lead) && !slices.ContainsFunc(m.batch.Strides, isOdd)
}

// asResult describes an operand that cuBLAS can write.
func (p *planner) asResult(o kernel.Operand, round mem.Type, batch, rows, cols int) (matrix, bool) {
	c, fits := asMatrix(o, batch, rows, cols)
	return c, fits && (o.Type == mem.F32 || o.Type == round) && p.suits(c, round) && (round != mem.F32 || c.isInTurn(rows, cols))
}

// newMatrix returns a temporary.
func (p *planner) newMatrix(t mem.Type, batch, rows, cols int, turned bool) matrix {
	outer, inner := rows, cols
	if turned {
		outer, inner = cols, rows
	}
	lead := pitchFor(inner, t)
	m := matrix{Operand: p.Temporary(t, batch*outer*lead), turned: turned, lead: lead, batch: mem.Layout{Shape: []int{batch}, Strides: []int{outer * lead}}}
	down, across := m.steps()
	m.Layout = mem.Layout{Shape: []int{batch, rows, cols}, Strides: []int{outer * lead, down, across}}
	return m
}
