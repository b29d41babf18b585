package kernel

import "github.com/ampgorgonia/amp/internal/mem"

// Tiler is a device that runs Tiled steps.
type Tiler interface {
	// WorkspaceSize is the number of bytes that the step needs in its Workspace.
	WorkspaceSize(*Tiled) int
}

// Tiled chains products through work on whole rows, as attention does. Its grid has Batch×M rows of
// N columns, of which only a tile of rows exists at a time.
type Tiled struct {
	Batch, M, N int
	// The instructions of Code refer to the members of these lists by Index.
	Sources []Source
	Lookups []Lookup
	// Kept is the type of each tile that sinks read.
	Kept []mem.Type
	Code []Instr

	Sinks     []Sink
	Workspace Operand
}

// Source is a product that fills the grid: A (Batch×M×K) times B (Batch×K×N).
type Source struct {
	K     int
	Round mem.Type
	A, B  Operand
}

// Lookup is places in the grid, counted row after row, and a value for each. Both are dense.
type Lookup struct{ Indices, Values Operand }

// Sink is a product of a kept grid, rounded as that is. Result is dense.
type Sink struct {
	Kept, Width int
	// SumsRows says that Result, which is fp32, is Other (Batch×Width×M) times the grid. Otherwise
	// it is the grid times Other (Batch×N×Width).
	SumsRows      bool
	Other, Result Operand
}

// Operands implements Step.
func (t *Tiled) Operands() []Operand {
	all := append((&Fused{Code: t.Code}).Operands(), t.Workspace)
	for _, s := range t.Sources {
		all = append(all, s.A, s.B)
	}
	for _, l := range t.Lookups {
		all = append(all, l.Indices, l.Values)
	}
	for _, s := range t.Sinks {
		all = append(all, s.Other, s.Result)
	}
	return all
}
