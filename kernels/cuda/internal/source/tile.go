package source

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
)

// Tile is some rows of the grid of a Tiled step.
type Tile struct {
	Step           *kernel.Tiled
	FirstRow, Rows int
	// Products and Kept hold only those rows: of each source, and of each kept grid.
	Products, Kept []kernel.Operand
	Lookups        []Sorted
}

// Kernels returns the one between the sources and the sinks. Tiles of one size have the same source.
func (t *Tile) Kernels(memory Memory) ([]*Kernel, error) {
	code := slices.Clone(t.Step.Code)
	for i, in := range code {
		switch in.Op {
		case kernel.Multiplied:
			code[i] = kernel.Instr{Op: kernel.Load, At: t.Products[in.Index]}
		case kernel.Keep:
			code[i] = kernel.Instr{Op: kernel.Store, X: in.X, At: t.Kept[in.Index]}
		}
	}
	f := &kernel.Fused{Rows: t.Rows, Cols: t.Step.N, Code: code}
	if err := checkSizes(f); err != nil {
		return nil, err
	}
	if err := checkCount(t.largestIndex()); err != nil {
		return nil, err
	}
	return []*Kernel{newFuser(newGrid(f, wholeRows), memory, t).write(code, nil)}, nil
}

// largestIndex is that of a row, unless an operand can be found only by the number of each element.
func (t *Tile) largestIndex() int {
	all := t.allRows() * t.Step.N
	for _, o := range t.Step.Operands() {
		if o.Layout.Count() != all {
			continue
		}
		if _, splits := o.Layout.Split(t.allRows(), t.Step.N); !splits {
			return all
		}
	}
	return t.allRows()
}

func (t *Tile) allRows() int { return t.Step.Batch * t.Step.M }

// holds reports whether o has only the tile's rows. t may be nil, for a step that is not tiled.
func (t *Tile) holds(o kernel.Operand) bool {
	isIt := func(own kernel.Operand) bool { return own.Slot == o.Slot }
	return t == nil || slices.ContainsFunc(t.Products, isIt) || slices.ContainsFunc(t.Kept, isIt)
}

// bytesOf is the tile's share of an operand.
func (t *Tile) bytesOf(o kernel.Operand) int {
	if t.holds(o) {
		return bytesOf(o)
	}
	return min(bytesOf(o), o.Layout.Count()/t.allRows()*t.Rows*o.Type.Size())
}

// pickedSlots returns those that a Pick writes.
func (t *Tile) pickedSlots() (slots []int) {
	for _, in := range t.Step.Code {
		if in.Op == kernel.Pick {
			slots = append(slots, t.Step.Lookups[in.Index].Values.Slot)
		}
	}
	return slots
}

// eachOfLookup runs a statement on the places that a lookup has in the row. It gets the element e, and the pointer to the value.
func (f *fuser) eachOfLookup(lookup int, statement string, args ...any) {
	sorted, values := f.tile.Lookups[lookup], f.tile.Step.Lookups[lookup].Values
	keys, count := f.pointer(sorted.Keys), sorted.Keys.Layout.Count()
	f.line("for (unsigned k = countBelow(%s, %d, (long long)gridRow << 32); live && k < %[2]d && %[1]s[k] >> 32 == gridRow; k++) {", keys, count)
	f.line("  const unsigned position = unsigned(%s[k]), place = %s[position] - (long long)gridRow * COLS;", keys, f.pointer(sorted.Indices))
	f.line("  const auto value = %s + position;", f.pointer(values))
	f.line("  EACH(e, HELD) if (col(e) == place) "+statement, args...)
	f.line("}")
}
