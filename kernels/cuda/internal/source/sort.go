package source

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// The first pass of a sort orders so many indices at a time, and each later one joins so many ordered runs.
const firstRun, laterRuns = 2048, 16

// Sorted is indices, and a key for each, in ascending order. A key has the row of an index in its upper half, and its
// position in the lower. An index that is out of range has the row after the last.
type Sorted struct{ Indices, Keys kernel.Operand }

// Sort returns the kernels that sort indices into a grid. They leave in the word bad one more than the
// last position whose index is out of range.
func Sort(indices kernel.Operand, rows, cols int, bad kernel.Operand, memory Memory) (Sorted, []*Kernel) {
	count := indices.Layout.Count()
	keys := memory.Temporary(mem.Int, count)
	w := overItems(count, keys.Slot, bad.Slot)
	w.bytes = 2 * bytesOf(keys)
	w.line("constexpr unsigned COUNT = %d, RUN = %d;", count, firstRun)
	w.line("const auto key = [=](unsigned at) { return keyOf<%du, %du>(%s[at], at); };", rows, cols, w.pointer(indices))
	w.line("const long long own = key(i);")
	w.line("if (own >> 32 == %d) atomicMax((unsigned *)%s, i + 1);", rows, w.pointer(bad))
	w.line("unsigned place = i / RUN * RUN;")
	w.line("for (unsigned other = place, end = lesser(place + RUN, COUNT); other < end; other++) place += key(other) < own;")
	w.line("%s[place] = own;", w.pointer(keys))
	kernels := []*Kernel{w.itemKernel(count)}
	for run := firstRun; run < count; run *= laterRuns {
		joined := memory.Temporary(mem.Int, count)
		kernels = append(kernels, joinRuns(joined, keys, run))
		keys = joined
	}
	return Sorted{indices, keys}, kernels
}

// joinRuns puts each key after all lesser ones of the runs that it joins.
func joinRuns(joined, keys kernel.Operand, run int) *Kernel {
	count := keys.Layout.Count()
	w := overItems(count, joined.Slot)
	w.bytes = 2 * bytesOf(keys)
	w.line("constexpr unsigned COUNT = %d, RUN = %d, JOINED = %d;", count, run, min(run*laterRuns, count))
	w.line("const long long own = %s[i];", w.pointer(keys))
	w.line("unsigned place = i / JOINED * JOINED;")
	w.line("for (unsigned first = place, end = lesser(place + JOINED, COUNT); first < end; first += RUN)")
	w.line("  place += countBelow(%s + first, lesser(RUN, end - first), own);", w.pointer(keys))
	w.line("%s[place] = own;", w.pointer(joined))
	return w.itemKernel(count)
}
