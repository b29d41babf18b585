package cpu

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// workspaceLayout says where things start in a workspace, in words.
type workspaceLayout struct {
	// tileRows is the height of a tile, and pitch the distance of its rows in elements.
	tileRows, pitch                     int
	sourceTiles, keptTiles              []int
	sourcePanels, sinkPanels, rowValues []int
	// A batch element is cut into parts. Each after the first adds up its own sums, which start at partSums
	// and have partWords, before they go into the results. partStarts has each sink's place within them.
	parts, partSums, partWords int
	partStarts                 []int
	words                      int
}

func (b *backend) layOut(t *kernel.Tiled) (w workspaceLayout) {
	w.tileRows = minTileRows
	for _, s := range t.Sources {
		w.tileRows = min(max(w.tileRows, s.K/2), maxTileRows)
	}
	w.tileRows = roundUp(ceilDiv(t.M, ceilDiv(t.M, w.tileRows)), 16)
	// An odd number of cache lines, in half precision, spreads the rows over the cache's sets.
	w.pitch = roundUp(t.N, 32) | 32
	take := func(starts *[]int, bytes int) {
		*starts = append(*starts, w.words)
		w.words += roundUp(bytes, mem.Alignment) / 4
	}
	for _, s := range t.Sources {
		take(&w.sourceTiles, 4*w.tileRows*w.pitch)
		take(&w.sourcePanels, b.PackedSize(s.K, t.N, s.Round, false))
	}
	for _, kept := range t.Kept {
		take(&w.keptTiles, kept.Size()*w.tileRows*w.pitch)
	}
	for _, s := range t.Sinks {
		if s.SumsRows {
			take(&w.sinkPanels, 0)
		} else {
			take(&w.sinkPanels, b.PackedSize(t.N, s.Width, t.Kept[s.Kept], false))
		}
	}
	for _, in := range t.Code {
		if in.Op == kernel.ReduceRows {
			take(&w.rowValues, 4*w.tileRows)
		}
	}
	w.parts = max(1, min(ceilDiv(manyTasks, t.Batch), ceilDiv(t.M, w.tileRows)/minPartTiles))
	for _, s := range t.Sinks {
		if w.partStarts = append(w.partStarts, w.partWords); s.SumsRows {
			w.partWords += roundUp(s.Width*t.N, mem.Alignment/4)
		}
	}
	if 4*(w.words+w.partWords) > maxPrivateWorkspace {
		w.parts = 1
	}
	if w.partSums = w.words; w.parts > 1 {
		w.words += w.partWords
	}
	return w
}

func (b *backend) WorkspaceSize(t *kernel.Tiled) int { return 4 * b.layOut(t).words }
