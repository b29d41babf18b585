package cpu

import (
	"encoding/binary"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// A tile leaves out the columns at its ends that look masked. Afterwards, interval arithmetic on the
// step's own code must prove that they would have added only zeros. Else the tile is done again, whole.
const (
	maskCols = 64
	// looksMasked is the score below which a column is left out on trial.
	looksMasked = -1000
)

// mask is what a lane knows of the columns that it leaves out.
type mask struct {
	// values bounds each instruction.
	values []interval
	// measured says that the next two fields are those of the present batch element.
	measured bool
	// factors is the largest element of each source's B, and sinksFinite is true if 0 times any
	// element of a sink's other operand is 0.
	factors     []float32
	sinksFinite bool
}

// masks is the different ones of a batch. Elements have the same if each load up to the maskable instruction starts at one place in both.
type masks struct {
	// maskOf is by batch element, and firstWith by mask.
	maskOf, firstWith []int
	// guesses is by mask and tile, and is nil if no column can be left out.
	guesses []guess
}

// guess is the columns that a tile keeps. skipped bounds each load over all the others.
type guess struct {
	first, end int
	skipped    []interval
}

// findMaskable returns the argument of the first row maximum, or -1 if no column can be left out.
func findMaskable(t *kernel.Tiled) int {
	first := slices.IndexFunc(t.Code, func(in kernel.Instr) bool { return in.Op == kernel.ReduceRows })
	if first < 0 || t.Code[first].Fn != pointwise.Max || len(t.Lookups) > 0 || t.N <= maskCols {
		return -1
	}
	publishes := slices.ContainsFunc(t.Code, func(in kernel.Instr) bool { return in.Op == kernel.Store && !in.PerRow })
	if publishes || !slices.ContainsFunc(t.Code[:first], func(in kernel.Instr) bool { return in.Op == kernel.Load }) {
		return -1
	}
	return t.Code[first].X
}

// noteRows keeps the results of a row reduction, for checkColumns.
func (l *lane) noteRows(in *instr, tile block, results []float32) {
	copy(l.workspace[l.rowValues[in.number]+tile.row-l.firstRow():], results[:tile.rows])
}

// maskStarts returns where each load up to the maskable instruction starts, by batch element.
func (t *tiled) maskStarts() (starts []mem.Layout) {
	for _, in := range t.Code[:t.maskable+1] {
		if in.Op != kernel.Load {
			continue
		}
		axes, ok := in.At.Layout.Split(t.Batch, in.At.Layout.Count()/t.Batch)
		if !ok {
			return []mem.Layout{mem.Dense(t.Batch)}
		}
		starts = append(starts, axes[0])
	}
	return starts
}

func (t *tiled) findMasks() {
	if t.maskable < 0 {
		return
	}
	starts := t.maskStarts()
	numbers := map[string]int{}
	for batch := range t.Batch {
		var key []byte
		for _, l := range starts {
			key = binary.AppendVarint(key, int64(l.At(batch)))
		}
		if _, known := numbers[string(key)]; !known {
			numbers[string(key)], t.firstWith = len(t.firstWith), append(t.firstWith, batch)
		}
		t.maskOf = append(t.maskOf, numbers[string(key)])
	}
	t.guesses = make([]guess, len(t.firstWith)*ceilDiv(t.M, t.tileRows))
}

func (t *tiled) guess(batch, tile int) *guess {
	return &t.guesses[t.maskOf[batch]*ceilDiv(t.M, t.tileRows)+tile]
}

// guesser is the job that makes the guesses.
type guesser tiled

func (j *guesser) task(s *scratch, index int) {
	l, tiles := &s.lane, ceilDiv(j.M, j.tileRows)
	l.tiled, l.batch = (*tiled)(j), j.firstWith[index/tiles]
	l.tile = l.wholeTile(index % tiles)
	l.guessColumns(s, &j.guesses[index])
	l.tiled = nil
}

func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

func (l *lane) guessColumns(s *scratch, g *guess) {
	l.mask.values = resized(l.mask.values, len(l.Code))
	g.first, g.end, g.skipped = 0, l.N, resized(g.skipped, l.maskable+1)
	for i := range g.skipped {
		g.skipped[i] = empty
	}
	for last := (l.N - 1) / maskCols * maskCols; g.end > 0 && l.trySkipping(s, g, last, g.end); last -= maskCols {
		g.end = last
	}
	for g.first+maskCols < g.end && l.trySkipping(s, g, g.first, g.first+maskCols) {
		g.first += maskCols
	}
	if g.end == 0 {
		g.end = l.N
	}
}

func (l *lane) trySkipping(s *scratch, g *guess, first, end int) bool {
	m := &l.mask
	for i := range g.skipped {
		switch in := &l.code.instrs[i]; in.Op {
		case kernel.Load:
			m.values[i] = l.loaded(s, in, first, end)
		case kernel.Multiplied:
			m.values[i] = interval{}
		default:
			m.values[i] = m.derived(in)
		}
	}
	masked := m.values[l.maskable].high < looksMasked
	for i := 0; masked && i < len(g.skipped); i++ {
		g.skipped[i] = g.skipped[i].with(m.values[i])
	}
	return masked
}

// checkColumns widens the tile again unless the columns that it has left out change no result.
func (l *lane) checkColumns(s *scratch, _ int) {
	if !l.skippingIsExact(s) {
		l.tile.col, l.tile.cols = 0, l.N
	}
}

func (l *lane) skippingIsExact(s *scratch) bool {
	m := &l.mask
	l.measure(s)
	m.values = resized(m.values, len(l.Code))
	exact := m.sinksFinite
	for i := range l.code.instrs {
		in := &l.code.instrs[i]
		switch x := m.values[in.X]; {
		case in.Op == kernel.Load && i <= l.maskable:
			m.values[i] = l.guess(l.batch, l.number).skipped[i]
		case in.Op == kernel.Load:
			m.values[i] = l.loaded(s, in, 0, l.tile.col).with(l.loaded(s, in, l.tile.col+l.tile.cols, l.N))
		case in.Op == kernel.Multiplied:
			from, depth := &l.sources[in.Index], l.Sources[in.Index].K
			left := from.bounds(s, &from.a, l.batch, block{l.tile.row, l.tile.rows, 0, depth})
			most := 2 * left.largest() * m.factors[in.Index] * float32(depth) // twice, for the roundings
			if m.values[i] = (interval{-most, most}); !m.values[i].isFinite() {
				return false
			}
		case in.Op == kernel.ReduceRows:
			m.values[i] = empty
			for _, result := range l.workspace[l.rowValues[in.number]:][:l.tile.rows] {
				m.values[i] = m.values[i].with(interval{result, result})
			}
			exact = exact && (in.Fn == pointwise.Max && x.isKnown() && x.high <= m.values[i].low || in.Fn == pointwise.Add && x.isZero())
		case in.Op == kernel.Keep:
			exact = exact && x.isZero()
		default:
			m.values[i] = m.derived(in)
		}
	}
	for i, spec := range l.Sinks {
		if to := &l.sinks[i]; spec.SumsRows {
			exact = exact && to.bounds(s, &to.other, l.batch, block{0, spec.Width, l.tile.row, l.tile.rows}).isFinite()
		}
	}
	return exact
}

// measure looks at the operands that all tiles of a batch element share.
func (l *lane) measure(s *scratch) {
	m := &l.mask
	if m.measured {
		return
	}
	m.measured, m.factors, m.sinksFinite = true, m.factors[:0], true
	for i, spec := range l.Sources {
		from := &l.sources[i]
		m.factors = append(m.factors, from.bounds(s, &from.b, l.batch, block{0, l.N, 0, spec.K}).largest())
	}
	for i, spec := range l.Sinks {
		if to := &l.sinks[i]; !spec.SumsRows {
			m.sinksFinite = m.sinksFinite && to.bounds(s, &to.other, l.batch, block{0, spec.Width, 0, l.N}).isFinite()
		}
	}
}

// derived bounds an instruction that reads no memory.
func (m *mask) derived(in *instr) interval {
	x := m.values[in.X]
	switch in.Op {
	case kernel.Constant:
		return interval{in.Value, in.Value}
	case kernel.Uniform:
		return interval{0, 1}
	case kernel.Spread:
		return x
	case kernel.Round:
		return x.rounded(in.At.Type)
	case kernel.Map:
		return apply(in.Fn, x, m.values[in.Y])
	}
	return unknown
}

// loaded bounds a load over some columns of the tile's rows.
func (l *lane) loaded(s *scratch, in *instr, first, end int) interval {
	if in.PerRow {
		return in.matrix.bounds(s, in.base, block{0, 1, l.firstRow(), l.tile.rows})
	}
	return in.matrix.bounds(s, in.base, block{l.firstRow(), l.tile.rows, first, end - first})
}

// bounds is those of a part of an operand, once it is rounded.
func (p packer) bounds(s *scratch, m *batched, batch int, b block) interval {
	bounds := m.bounds(s, m.of(batch), b)
	if p.round.IsHalf() {
		return bounds.rounded(p.round)
	}
	return bounds
}

func (m *matrix) bounds(s *scratch, base *byte, b block) interval {
	if m.isTurned() {
		turned := m.transposed()
		return turned.bounds(s, base, b.transposed())
	}
	bounds := empty
	if b.cols == 0 {
		return bounds
	}
	for r, step := 0, ceilDiv(2*tileSize, b.cols); r < b.rows; r += step {
		part := block{b.row + r, min(step, b.rows-r), b.col, b.cols}
		room := s.gathered.floats(part.count() + 2)
		ends, x := room[part.count():], m.read(s, room, base, part)
		if largest := m.set.Largest(x); largest != largest {
			return unknown
		}
		m.set.RowMax(ends[:1], x, len(x))
		m.set.Unary[pointwise.Neg](room[:len(x)], x)
		m.set.RowMax(ends[1:], room, len(x))
		bounds = bounds.with(interval{-ends[1], ends[0]})
	}
	return bounds
}
