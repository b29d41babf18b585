package cpu

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// lane takes a batch element of a tiled step through its tiles, and each tile through its phases.
type lane struct {
	*tiled
	workspace []float32
	// alone is the scratch of the one thread that does all the work, or nil if threads share each phase.
	alone   *scratch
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
		l.code.parallel(l, parts)
		return
	}
	for part := range parts {
		phase(l, l.alone, part)
	}
}

func (l *lane) compute(batch, part int) {
	l.batch, l.part = batch, part
	for i, s := range l.Sources {
		l.do((*lane).packSource, i, packingParts(s.K, l.N))
	}
	for i, s := range l.Sinks {
		if s.SumsRows {
			l.do((*lane).clearSink, i, s.Width)
		} else {
			l.do((*lane).packSink, i, packingParts(l.N, s.Width))
		}
	}
	if l.maskable >= 0 {
		l.guessTiles()
	}
	for number := l.part; number*l.tileRows < l.M; number += l.parts {
		whole := l.wholeTile(number)
		if l.tile = whole; l.maskable >= 0 {
			g := l.mask.guesses[number]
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

func (l *lane) strips(cols int) strips {
	const widestTile = 48
	return newStrips(cols, roundUp(ceilDiv(cols, maxBlockCols), l.threads), widestTile)
}

func (l *lane) sinkStrips(cols int) strips { return newStrips(cols, ceilDiv(cols, maxBlockCols), 16) }

func (l *lane) sinkRows(cols int) int {
	return roundUp(ceilDiv(l.tile.rows, ceilDiv(l.threads, l.sinkStrips(cols).count)), 16)
}

func (l *lane) codeRows() int { return ceilDiv(l.tile.rows, 2*l.threads-1) }

func (l *lane) at(words int) *byte { return start(l.workspace[words:]) }

func (l *lane) sourcePacked(i int) packed {
	return packed{l.at(l.sourcePanels[i]), l.sources[i].pitch(l.Sources[i].K)}
}

func (l *lane) sinkPacked(i int) packed { return packed{l.at(l.sinkPanels[i]), l.sinks[i].pitch(l.N)} }

func (l *lane) packSource(s *scratch, part int) {
	from := &l.sources[l.number]
	from.packPart(s, l.sourcePacked(l.number), &from.b.matrix, from.b.of(l.batch), packingPart(l.Sources[l.number].K, l.N, part))
}

func (l *lane) packSink(s *scratch, part int) {
	to := &l.sinks[l.number]
	to.packPart(s, l.sinkPacked(l.number), &to.other.matrix, to.other.of(l.batch), packingPart(l.N, l.Sinks[l.number].Width, part))
}

func (l *lane) clearSink(_ *scratch, row int) {
	clear(l.sums(l.number, l.batch, l.part)[row*l.N:][:l.N])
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
		size, sums := block{rows: min(slabRows, spec.Width-row), cols: cols}, l.sums(l.number, l.batch, l.part)[row*l.N+col:]
		a := to.slabOfA(s, &to.other.matrix, to.other.of(l.batch), block{row, size.rows, l.tile.row, depth})
		if size.rows%to.Rows == 0 && cols%to.Lanes == 0 {
			to.multiply(sums, l.N, a, panels, size, depth, true, nil)
			continue
		}
		pitch := roundUp(cols, to.Lanes)
		c := s.c.floats(slabRows * pitch)
		to.multiply(c, pitch, a, panels, size, depth, false, nil)
		for r := range size.rows {
			sum := sums[r*l.N:][:cols]
			l.code.set.Binary[pointwise.Add](sum, sum, c[r*pitch:])
		}
	}
}
