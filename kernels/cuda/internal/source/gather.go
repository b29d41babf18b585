package source

import (
	"fmt"
	"math"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// chunk is the number of indices among which a scatter looks for equal ones. Chunks take turns.
const chunk = 2048

// Gather returns the kernels of a step, apart from the clearing of a table. They leave in the word bad
// one more than the last position whose index is out of range.
func Gather(g *kernel.Gather, bad kernel.Operand, memory Memory) ([]*Kernel, error) {
	if largest := max(g.Table.Layout.Count(), g.Picked.Layout.Count()); largest > math.MaxInt32 {
		return nil, fmt.Errorf("a tensor has %d elements, past the limit of 2³¹-1", largest)
	}
	if !g.Reversed {
		return []*Kernel{gather(g, bad)}, nil
	}
	count := g.Indices.Layout.Count()
	links := memory.Temporary(mem.Int, count)
	kernels := []*Kernel{link(g, bad, links)}
	for first := 0; first < count; first += chunk {
		kernels = append(kernels, scatter(g, links, first, min(chunk, count-first)))
	}
	return kernels, nil
}

// overItems starts a kernel that has a thread i for each item.
func overItems(g *kernel.Gather, items int, written ...int) *writer {
	w := &writer{written: written}
	w.line("constexpr unsigned SIZE = %d, COUNT = %d, INNER = %d, CHUNK = %d;", g.Size, g.Indices.Layout.Count(), g.Inner, chunk)
	w.line("const unsigned i = block * %d + threadIdx.x;", usualThreads)
	w.line("if (i >= %du) return;", items)
	return w
}

func (w *writer) readIndex(g *kernel.Gather, bad kernel.Operand) {
	w.line("const long long index = %s[which];", w.pointer(g.Indices))
	w.line("const bool outside = index < 0 || index >= SIZE;")
	w.line("if (outside) atomicMax((unsigned *)%s, which + 1);", w.pointer(bad))
}

func gather(g *kernel.Gather, bad kernel.Operand) *Kernel {
	items := g.Picked.Layout.Count()
	w := overItems(g, items, g.Picked.Slot, bad.Slot)
	w.line("const unsigned which = i / INNER %% COUNT;")
	w.readIndex(g, bad)
	w.line("narrow(%s[i], outside ? 0 : widen(%s[(i / INNER / COUNT * SIZE + index) * INNER + i %% INNER]));", w.pointer(g.Picked), w.pointer(g.Table))
	return w.kernel(ceilDiv(items, usualThreads), usualThreads)
}

// link chains the equal indices of each chunk. A link is twice the distance to the next, or 0 for the
// last, plus 1 for the first.
func link(g *kernel.Gather, bad, links kernel.Operand) *Kernel {
	items := g.Indices.Layout.Count()
	w := overItems(g, items, links.Slot, bad.Slot)
	w.line("const unsigned which = i, start = i / CHUNK * CHUNK;")
	w.readIndex(g, bad)
	w.line("unsigned distance = 0, first = !outside;")
	w.line("for (unsigned other = start + CHUNK < COUNT ? start + CHUNK : COUNT; other-- > start;) {")
	w.line("  const bool equal = %s[other] == index;", w.pointer(g.Indices))
	w.line("  if (equal && other > i) distance = other - i;")
	w.line("  if (equal && other < i) first = 0;")
	w.line("}")
	w.line("%s[i] = 2 * distance + first;", w.pointer(links))
	return w.kernel(ceilDiv(items, usualThreads), usualThreads)
}

// scatter lets the first thread of each chain add all of it to the table, in the order of the positions.
func scatter(g *kernel.Gather, links kernel.Operand, first, count int) *Kernel {
	indices, picked := g.Indices, g.Picked
	indices.Layout.Offset += first
	links.Layout.Offset += first
	picked.Layout.Offset += first * g.Inner
	items := g.Outer * count * g.Inner
	w := overItems(g, items, g.Table.Slot)
	w.line("unsigned which = i / INNER %% %du;", count)
	w.line("if (%s[which] %% 2 == 0) return;", w.pointer(links))
	w.line("const unsigned outer = i / INNER / %du;", count)
	w.line("float *to = &%s[(outer * SIZE + %s[which]) * INNER + i %% INNER], sum = *to;", w.pointer(g.Table), w.pointer(indices))
	w.line("for (unsigned distance = 1; distance > 0; which += distance) {")
	w.line("  sum += widen(%s[(outer * COUNT + which) * INNER + i %% INNER]);", w.pointer(picked))
	w.line("  distance = %s[which] / 2;", w.pointer(links))
	w.line("}")
	w.line("*to = sum;")
	return w.kernel(ceilDiv(items, usualThreads), usualThreads)
}
