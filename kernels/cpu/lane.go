package cpu

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// lane takes a batch element of a tiled step through its tiles, and each tile through its phases.
type lane struct {
	*tiled
	workspace []float32
	// alone is the scratch of the one thread that does all the work. If it is nil, the owner's team shares each phase.
	alone   *scratch
	owner   *worker
	threads int

	// The lane has the tiles of this batch element whose numbers leave the remainder part.
	batch, part int
	// tile is counted within the batch element. Its columns are those that no mask wipes out.
	tile block
	mask mask

	// phase is what the threads are doing, to the source, sink or tile with this number.
	phase  func(l *lane, s *scratch, part int)
	number int
}

func (l *lane) task(s *scratch, part int) { l.phase(l, s, part) }

func (l *lane) do(phase func(l *lane, s *scratch, part int), number, parts int) {
	l.phase, l.number = phase, number
	if l.alone == nil {
		l.owner.parallel(l, parts)
		return
	}
	for part := range parts {
		phase(l, l.alone, part)
	}
}

// compute takes some parts of a batch element.
func (l *lane) compute(batch, firstPart, endPart int) {
	l.batch, l.mask.measured = batch, false
	for i, s := range l.Sources {
		l.do((*lane).packSource, i, l.packing(s.K, l.N).count())
	}
	for i, s := range l.Sinks {
		if !s.SumsRows {
			l.do((*lane).packSink, i, l.packing(l.N, s.Width).count())
		}
	}
	for l.part = firstPart; l.part < endPart; l.part++ {
		l.eachRowOfSums((*lane).clearSums)
		l.computePart()
		if l.part > 0 && l.wave.sums == nil {
			l.eachRowOfSums((*lane).addSums)
		}
	}
}

func (l *lane) eachRowOfSums(phase func(l *lane, s *scratch, row int)) {
	for i, s := range l.Sinks {
		if s.SumsRows {
			l.do(phase, i, s.Width)
		}
	}
}

// sums returns where the present part adds up a sink that sums rows.
func (l *lane) sums(sink int) []float32 {
	switch {
	case l.part == 0:
		return l.result(sink, l.batch)
	case l.wave.sums != nil:
		return l.wave.partial(sink, l.batch, l.part)
	}
	return l.workspace[l.partSums+l.partStarts[sink]:]
}

func (l *lane) computePart() {
	for number := l.part; number*l.tileRows < l.M; number += l.parts {
		whole := l.wholeTile(number)
		if l.tile = whole; l.guesses != nil {
			g := l.guess(l.batch, number)
			l.tile.col, l.tile.cols = g.first, g.end-g.first
		}
		l.fill()
		if l.tile != whole {
			l.do((*lane).checkColumns, number, 1)
			if l.tile == whole {
				l.fill()
			}
		}
		for i, s := range l.Sinks {
			if s.SumsRows {
				l.do((*lane).sumRows, i, l.strips(l.tile.cols).count)
			} else {
				l.do((*lane).sumColumns, i, l.sinkStrips(s.Width).count*ceilDiv(l.tile.rows, l.sinkRows(s.Width)))
			}
		}
	}
}

func (l *lane) wholeTile(number int) block {
	return block{number * l.tileRows, min(l.tileRows, l.M-number*l.tileRows), 0, l.N}
}

// fill computes the kept tiles.
func (l *lane) fill() {
	for i := range l.Sources {
		l.do((*lane).multiplySource, i, l.strips(l.tile.cols).count)
	}
	l.do((*lane).runCode, 0, ceilDiv(l.tile.rows, l.codeRows()))
}

// strips cuts columns into equal parts of whole vectors.
type strips struct{ cols, width, count int }

func newStrips(cols, count, unit int) strips {
	width := roundUp(ceilDiv(cols, count), unit)
	return strips{cols, width, ceilDiv(cols, width)}
}

func (s strips) part(i int) (col, cols int) { return i * s.width, min(s.width, s.cols-i*s.width) }

func (l *lane) packing(k, n int) parts { return newParts(k, n, partElements(k*n, l.threads)) }

func (l *lane) mostCols() int { return l.sources[0].Blocks.Cols }

// strips has tasks of one width, in whole rounds of the threads.
func (l *lane) strips(cols int) strips {
	const widestTile, widestVector = 48, 16
	count := roundUp(ceilDiv(cols, l.mostCols()), l.threads)
	if byTiles := newStrips(cols, count, widestTile); 16*byTiles.count >= 15*count || l.threads == 1 {
		return byTiles
	}
	return newStrips(cols, count, widestVector)
}

// sinkStrips and sinkRows cut a sink that sums columns. Its blocks are about square, since each reads both operands.
func (l *lane) sinkStrips(cols int) strips {
	count := ceilDiv(cols, l.mostCols())
	for 2*count <= l.threads && cols/count > l.tile.rows*count/l.threads*4 && cols/count > 64 {
		count *= 2
	}
	return newStrips(cols, count, 16)
}

func (l *lane) sinkRows(cols int) int {
	return roundUp(ceilDiv(l.tile.rows, max(1, l.threads/l.sinkStrips(cols).count)), 16)
}

func (l *lane) codeRows() int {
	if l.threads == 1 {
		return l.tile.rows
	}
	return ceilDiv(l.tile.rows, 2*l.threads)
}

func (l *lane) at(words int) *byte { return start(l.workspace[words:]) }

func (l *lane) sourcePacked(i int) packed {
	return packed{l.at(l.sourcePanels[i]), l.sources[i].pitch(l.Sources[i].K)}
}

func (l *lane) sinkPacked(i int) packed { return packed{l.at(l.sinkPanels[i]), l.sinks[i].pitch(l.N)} }

func (l *lane) packSource(s *scratch, part int) {
	from := &l.sources[l.number]
	from.packPart(s, l.sourcePacked(l.number), &from.b.matrix, from.b.of(l.batch), l.packing(l.Sources[l.number].K, l.N).part(part))
}

func (l *lane) packSink(s *scratch, part int) {
	to := &l.sinks[l.number]
	to.packPart(s, l.sinkPacked(l.number), &to.other.matrix, to.other.of(l.batch), l.packing(l.N, l.Sinks[l.number].Width).part(part))
}

func (l *lane) clearSums(_ *scratch, row int) { clear(l.sums(l.number)[row*l.N:][:l.N]) }

func (l *lane) addSums(_ *scratch, row int) {
	total := l.result(l.number, l.batch)[row*l.N:][:l.N]
	l.code.set.Binary[pointwise.Add](total, total, l.sums(l.number)[row*l.N:])
}

func (l *lane) multiplySource(s *scratch, part int) {
	from := &l.sources[l.number]
	col, cols := l.strips(l.tile.cols).part(part)
	col += l.tile.col
	left := block{l.tile.row, l.tile.rows, 0, l.Sources[l.number].K}
	from.times(s, l.workspace[l.sourceTiles[l.number]+col:], l.pitch, &from.a.matrix, from.a.of(l.batch), left, l.sourcePacked(l.number), col, cols)
}

// firstRow is the row of the grid at which the tile starts.
func (l *lane) firstRow() int { return l.batch*l.M + l.tile.row }

func (l *lane) runCode(s *scratch, part int) {
	row := part * l.codeRows()
	l.code.run(frame{scratch: s, lane: l}, block{l.firstRow() + row, min(l.codeRows(), l.tile.rows-row), l.tile.col, l.tile.cols})
}

// locate returns where a piece of the grid starts in the tile of a Multiplied or a Keep, and the pitch.
func (l *lane) locate(in *instr, piece block) (*byte, int) {
	offset := (piece.row-l.firstRow())*l.pitch + piece.col
	if in.Op == kernel.Multiplied {
		return l.at(l.sourceTiles[in.Index] + offset), 4 * l.pitch
	}
	size := l.Kept[in.Index].Size()
	return advance(l.at(l.keptTiles[in.Index]), offset*size), size * l.pitch
}

// sumColumns multiplies a kept tile by the sink's other operand.
func (l *lane) sumColumns(s *scratch, part int) {
	to, spec := &l.sinks[l.number], l.Sinks[l.number]
	across, height := l.sinkStrips(spec.Width), l.sinkRows(spec.Width)
	col, cols := across.part(part % across.count)
	row := part / across.count * height
	rows, pitch := min(height, l.tile.rows-row), roundUp(cols, to.Lanes)
	c := s.c.floats(roundUp(rows, to.Rows) * pitch)
	to.times(s, c, pitch, &l.kept[spec.Kept], l.at(l.keptTiles[spec.Kept]), block{row, rows, l.tile.col, l.tile.cols}, l.sinkPacked(l.number), col, cols)
	result := &to.result
	at, _ := result.whole(result.of(l.batch), block{l.tile.row + row, rows, col, cols})
	l.code.set.Narrow[result.Type](at, start(c), rows, cols, spec.Width*result.size, 4*pitch)
}

// sumRows adds the product of the sink's other operand and a kept tile to the result.
func (l *lane) sumRows(s *scratch, part int) {
	to, spec, depth := &l.sinks[l.number], l.Sinks[l.number], l.tile.rows
	col, cols := l.strips(l.tile.cols).part(part)
	col += l.tile.col
	turned, panels := l.kept[spec.Kept].transposed(), packed{s.b.bytes(to.packedSize(depth, cols)), to.pitch(depth)}
	to.panels(s, panels.data, panels.pitch, &turned, l.at(l.keptTiles[spec.Kept]), block{col, cols, 0, depth})
	for row := 0; row < spec.Width; row += slabRows {
		size, sums := block{rows: min(slabRows, spec.Width-row), cols: cols}, l.sums(l.number)[row*l.N+col:]
		a := to.slabOfA(s, &to.other.matrix, to.other.of(l.batch), block{row, size.rows, l.tile.row, depth})
		if size.rows%to.Rows == 0 && cols%to.Lanes == 0 {
			to.multiply(sums, l.N, a, panels, size, depth, true, nil)
			continue
		}
		// An edge goes through room for whole tiles, where it adds up as it would in place.
		pitch, copyRows := roundUp(cols, to.Lanes), l.code.set.Widen[mem.F32]
		c := s.c.floats(slabRows * pitch)
		clear(c)
		copyRows(start(c), start(sums), size.rows, cols, 4*pitch, 4*l.N)
		to.multiply(c, pitch, a, panels, size, depth, true, nil)
		copyRows(start(sums), start(c), size.rows, cols, 4*l.N, 4*pitch)
	}
}
