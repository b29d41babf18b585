package source

import (
	"math"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Gather returns the kernels of a step, apart from the clearing of a table. They leave in the word bad
// one more than the last position whose index is out of range.
func Gather(g *kernel.Gather, bad kernel.Operand, memory Memory) ([]*Kernel, error) {
	if err := checkCount(max(g.Table.Layout.Count(), g.Picked.Layout.Count())); err != nil {
		return nil, err
	}
	if !g.Reversed {
		return []*Kernel{gather(g, bad)}, nil
	}
	const leastStretch = 32
	sorted, kernels := Sort(g.Indices, g.Size, 1, bad, memory)
	count := g.Indices.Layout.Count()
	s := scatter{Gather: g, keys: sorted.Keys, stretch: max(leastStretch, powerOfTwo(int(math.Sqrt(float64(count)))))}
	if s.further = (count - 1) / s.stretch; s.further > 0 {
		s.partials = memory.Temporary(mem.F32, g.Outer*s.further*g.Inner)
		kernels = append(kernels, s.sumStretches())
	}
	return append(kernels, s.addToTable()), nil
}

func gather(g *kernel.Gather, bad kernel.Operand) *Kernel {
	items := g.Picked.Layout.Count()
	w := overItems(items, g.Picked.Slot, bad.Slot)
	w.bytes = items * (g.Table.Type.Size() + g.Picked.Type.Size())
	w.line("constexpr unsigned SIZE = %d, COUNT = %d, INNER = %d;", g.Size, g.Indices.Layout.Count(), g.Inner)
	w.line("const unsigned which = i / INNER %% COUNT;")
	w.line("const long long index = %s[which];", w.pointer(g.Indices))
	w.line("const bool outside = index < 0 || index >= SIZE;")
	w.line("if (outside) atomicMax((unsigned *)%s, which + 1);", w.pointer(bad))
	w.line("narrow(%s[i], outside ? 0 : widen(%s[(i / INNER / COUNT * SIZE + index) * INNER + i %% INNER]));", w.pointer(g.Picked), w.pointer(g.Table))
	return w.itemKernel(items)
}

// scatter cuts the sorted indices into stretches, of about the root of their count. Equal ones that go on past a
// stretch have a partial sum for each further one, so no thread adds more than two stretches' worth.
type scatter struct {
	*kernel.Gather
	keys, partials kernel.Operand
	// further is the number of stretches after the first.
	stretch, further int
}

// start gives each of some places a thread for each element of a row.
func (s scatter) start(places, written int) *writer {
	w := overItems(s.Outer*places*s.Inner, written)
	w.line("constexpr unsigned SIZE = %d, COUNT = %d, INNER = %d, STRETCH = %d;", s.Size, s.Indices.Layout.Count(), s.Inner, s.stretch)
	w.line("const unsigned inner = i %% INNER, place = i / INNER %% %du, outer = i / INNER / %[1]du;", places)
	w.line("const auto index = [=](unsigned at) { return unsigned(%s[at] >> 32); };", w.pointer(s.keys))
	w.line("const auto addEqual = [=](float sum, unsigned first) {")
	w.line("  const unsigned end = lesser((first / STRETCH + 1) * STRETCH, COUNT);")
	w.line("  for (unsigned at = first; at < end && index(at) == index(first); at++) sum += widen(%s[(outer * COUNT + unsigned(%s[at])) * INNER + inner]);",
		w.pointer(s.Picked), w.pointer(s.keys))
	w.line("  return sum;")
	w.line("};")
	return w
}

func (s scatter) sumStretches() *Kernel {
	w := s.start(s.further, s.partials.Slot)
	w.line("const unsigned first = (place + 1) * STRETCH;")
	w.line("if (index(first) == index(first - 1)) %s[i] = addEqual(-0.0f, first);", w.pointer(s.partials))
	return w.itemKernel(s.partials.Layout.Count())
}

func (s scatter) addToTable() *Kernel {
	count := s.Indices.Layout.Count()
	w := s.start(count, s.Table.Slot)
	w.bytes = bytesOf(s.Picked) + 2*min(bytesOf(s.Table), s.Picked.Layout.Count()*s.Table.Type.Size())
	w.line("const unsigned own = index(place);")
	w.line("if (own == SIZE || (place > 0 && index(place - 1) == own)) return;")
	w.line("float *to = &%s[(outer * SIZE + own) * INNER + inner], sum = addEqual(*to, place);", w.pointer(s.Table))
	if s.further > 0 {
		w.line("for (unsigned at = place / STRETCH; at < %d && index((at + 1) * STRETCH) == own; at++) sum += %s[(outer * %[1]d + at) * INNER + inner];",
			s.further, w.pointer(s.partials))
	}
	w.line("*to = sum;")
	return w.itemKernel(s.Outer * count * s.Inner)
}
