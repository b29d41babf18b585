package cuda

import (
	"reflect"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/source"
)

// WorkspaceSize is 0, since a tile lies in the device's own workspace.
func (d *device) WorkspaceSize(*kernel.Tiled) int { return 0 }

// tiler plans a Tiled step. For each tile it makes the sources' GEMMs, one kernel, and the sinks' GEMMs.
type tiler struct {
	*planner
	*kernel.Tiled
	// These are whole: the operands of each source, and the other operand and the result of each sink.
	lefts, rights, others, results []matrix
	lookups                        []source.Sorted
}

// tile is the same rows of some members of the batch.
type tile struct{ first, batch, row, rows int }

func (p *planner) tiled(step *kernel.Tiled) error {
	t := &tiler{planner: p, Tiled: step}
	if err := t.findOperands(); err != nil {
		return err
	}
	for _, each := range t.tiles() {
		if err := t.compute(each); err != nil {
			return err
		}
	}
	for i, s := range t.Sinks {
		if t.results[i].Slot == s.Result.Slot {
			continue
		}
		if err := p.launch(source.Fused(conversion(s.Result, t.results[i].Operand), p)); err != nil {
			return err
		}
	}
	return nil
}

func (t *tiler) findOperands() (err error) {
	find := func(into *[]matrix, o kernel.Operand, rows, cols, summed int, round mem.Type) {
		if err == nil {
			var m matrix
			m, err = t.joined(sideOf(o, [3]int{t.Batch, rows, cols}, summed, round))
			*into = append(*into, m)
		}
	}
	for _, s := range t.Sources {
		find(&t.lefts, s.A, t.M, s.K, 2, s.Round)
		find(&t.rights, s.B, s.K, t.N, 1, s.Round)
	}
	for _, s := range t.Sinks {
		if round := t.Kept[s.Kept]; s.SumsRows {
			find(&t.others, s.Other, s.Width, t.M, 2, round)
			t.addResult(s, s.Width, t.N)
		} else {
			find(&t.others, s.Other, t.N, s.Width, 1, round)
			t.addResult(s, t.M, s.Width)
		}
	}
	for _, l := range t.Lookups {
		t.addLookup(l.Indices)
	}
	return err
}

func (t *tiler) addResult(s kernel.Sink, rows, cols int) {
	c, fits := t.asResult(s.Result, t.Kept[s.Kept], t.Batch, rows, cols)
	if !fits {
		c = t.newMatrix(mem.F32, t.Batch, rows, cols, false)
	}
	t.results = append(t.results, c)
}

func (t *tiler) addLookup(indices kernel.Operand) {
	if i := slices.IndexFunc(t.lookups, func(s source.Sorted) bool { return reflect.DeepEqual(s.Indices, indices) }); i >= 0 {
		t.lookups = append(t.lookups, t.lookups[i])
		return
	}
	sorted, kernels := source.Sort(indices, t.Batch*t.M, t.N, t.badWord(), t.planner)
	t.addKernels(kernels)
	t.lookups = append(t.lookups, sorted)
}

// tiles are whole members of the batch if those fit. Otherwise each starts at a row that keeps its operands aligned.
func (t *tiler) tiles() (all []tile) {
	const alignedRows = tensorCoreBytes / 2
	batch := evenShare(t.Batch, max(1, t.tileSize/(t.M*t.N)))
	rows := alignedRows * evenShare(ceilDiv(t.M, alignedRows), max(1, t.tileSize/(alignedRows*t.N)))
	if batch > 1 {
		rows = t.M
	}
	for first := 0; first < t.Batch; first += batch {
		for row := 0; row < t.M; row += rows {
			all = append(all, tile{first, min(batch, t.Batch-first), row, min(rows, t.M-row)})
		}
	}
	return all
}

func (t *tiler) compute(at tile) error {
	code := source.Tile{Step: t.Tiled, FirstRow: at.first*t.M + at.row, Rows: at.batch * at.rows, Lookups: t.lookups}
	for i, s := range t.Sources {
		product := t.newMatrix(mem.F32, at.batch, at.rows, t.N, false)
		t.multiply(gemm{a: t.lefts[i].from(at.first, at.row, 0), b: t.rights[i].from(at.first, 0, 0), c: product, batch: at.batch, m: at.rows, n: t.N, k: s.K})
		code.Products = append(code.Products, product.Operand)
	}
	kept := make([]matrix, len(t.Kept))
	for i, format := range t.Kept {
		kept[i] = t.newMatrix(format, at.batch, at.rows, t.N, false)
		code.Kept = append(code.Kept, kept[i].Operand)
	}
	if err := t.launch(code.Kernels(t.planner)); err != nil {
		return err
	}
	for i, s := range t.Sinks {
		other, result := t.others[i].from(at.first, 0, 0), t.results[i].from(at.first, 0, 0)
		if s.SumsRows {
			t.multiply(gemm{a: other.from(0, 0, at.row), b: kept[s.Kept], c: result, batch: at.batch, m: s.Width, n: t.N, k: at.rows, adds: at.row > 0})
		} else {
			t.multiply(gemm{a: kept[s.Kept], b: other, c: result.from(0, at.row, 0), batch: at.batch, m: at.rows, n: s.Width, k: t.N})
		}
	}
	return nil
}
