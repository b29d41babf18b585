package cpu

import (
	"math"
	"slices"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// chainSize is the number of elements in one task of a chain.
const chainSize = 4 * tileSize

// chain runs a step that is one of simd.Chains, between dense loads and stores. That is how the
// solvers' updates keep up with the memory, where the interpreter would take three times as long.
type chain struct {
	*backend
	routine func(addresses **float32, n int)
	count   int
	// inputs is the load or the constant for each term that has no arguments.
	inputs []kernel.Instr
	// outputs is the stores of each output.
	outputs [][]chainStore
	// cleared is what the step sets to zero.
	cleared []kernel.Operand
	slots   kernel.Slots
}

// chainStore writes an output. noise is nil, or else the Uniform by which it is dithered first.
type chainStore struct {
	kernel.Instr
	noise *kernel.Instr
}

// newChain returns nil if the set has no routine for the step.
func newChain(b *backend, f *kernel.Fused) *chain {
	root := -1
	for i, in := range f.Code {
		if in.PerRow {
			return nil
		}
		if in.Op == kernel.Map && in.Fn != pointwise.Dither {
			root = i
		}
	}
	for i, formula := range simd.Chains {
		m := matcher{f.Code, formula.Terms, slices.Repeat([]int{-1}, len(formula.Terms))}
		if b.set.Chains[i] == nil || root < 0 || !m.match(len(formula.Terms)-1, root) {
			continue
		}
		c := &chain{backend: b, routine: b.set.Chains[i], count: f.Rows * f.Cols}
		for term, instr := range m.found {
			if formula.Terms[term].Kind != simd.Applied {
				c.inputs = append(c.inputs, f.Code[instr])
			}
		}
		if c.findStores(f.Code, mem.Permute(m.found, formula.Outputs)) {
			return c
		}
	}
	return nil
}

// matcher finds the instruction that stands for each term of a formula.
type matcher struct {
	code  []kernel.Instr
	terms []simd.Term
	found []int
}

func (m matcher) match(term, instr int) bool {
	if m.found[term] >= 0 {
		return m.found[term] == instr
	}
	m.found[term] = instr
	t, in := m.terms[term], m.code[instr]
	switch t.Kind {
	case simd.Elements:
		return in.Op == kernel.Load && in.At.Layout.IsDense() && in.At.Type.IsFloat()
	case simd.Number:
		return isNumber(in)
	}
	return in.Op == kernel.Map && in.Fn == t.Fn && slices.EqualFunc(t.Args, in.Args(), m.match)
}

func isNumber(in kernel.Instr) bool {
	l := in.At.Layout
	repeats := !slices.ContainsFunc(l.Strides, func(stride int) bool { return stride != 0 })
	return in.Op == kernel.Constant || in.Op == kernel.Load && in.At.Type == mem.F32 && repeats
}

// findStores reports whether the code does nothing but store the outputs, and zeros.
func (c *chain) findStores(code []kernel.Instr, outputs []int) bool {
	c.outputs = make([][]chainStore, len(outputs))
	for _, in := range code {
		if in.Op == kernel.Load || in.Op == kernel.Constant || in.Op == kernel.Uniform || in.Op == kernel.Map {
			continue
		}
		if in.Op != kernel.Store && in.Op != kernel.AddTo || !in.At.Layout.IsDense() || !in.At.Type.IsFloat() {
			return false
		}
		store, source := chainStore{Instr: in}, code[in.X]
		if source.Op == kernel.Map && source.Fn == pointwise.Dither && code[source.Y].Op == kernel.Uniform && in.At.Type == mem.BF16 {
			store.X, store.noise = source.X, &code[source.Y]
		}
		switch output := slices.Index(outputs, store.X); {
		case output >= 0:
			c.outputs[output] = append(c.outputs[output], store)
		case in.Op == kernel.Store && source.Op == kernel.Constant && math.Float32bits(source.Value) == 0:
			c.cleared = append(c.cleared, in.At)
		default:
			return false
		}
	}
	return !slices.ContainsFunc(c.outputs, func(stores []chainStore) bool { return stores == nil })
}

func (c *chain) run(slots kernel.Slots) error {
	c.slots = slots
	c.parallel(c, ceilDiv(c.count, chainSize))
	return nil
}

func (c *chain) task(s *scratch, index int) {
	first := index * chainSize
	n := min(chainSize, c.count-first)
	part := func(o *kernel.Operand) mem.Buffer {
		return mem.Buffer{Data: c.slots[o.Slot], Type: o.Type}.Slice(o.Layout.Offset+first, n)
	}
	// What is not fp32, or ends inside a vector, goes through a register.
	inPlace := func(in *kernel.Instr) bool { return in.At.Type == mem.F32 && n%simd.ChainGroup == 0 }
	const pitch = chainSize + simd.ChainGroup // which keeps the registers in different cache sets
	registers := s.registers.floats((len(c.inputs) + len(c.outputs) + 1) * pitch)
	register := func(i int) []float32 { return registers[i*pitch:][:n] }

	s.addresses = s.addresses[:0]
	for i := range c.inputs {
		in := &c.inputs[i]
		at := &register(i)[0]
		switch {
		case in.Op == kernel.Constant:
			at = &in.Value
		case !in.At.Layout.IsDense():
			at = (*float32)(unsafe.Add(c.slots[in.At.Slot], 4*in.At.Layout.Offset))
		case inPlace(in):
			at = (*float32)(part(&in.At).Data)
		default:
			copy(register(i), widen(c.set, register(i), part(&in.At)))
		}
		s.addresses = append(s.addresses, at)
	}
	for i, stores := range c.outputs {
		at := &register(len(c.inputs) + i)[0]
		if inPlace(&stores[0].Instr) {
			at = (*float32)(part(&stores[0].At).Data)
		}
		s.addresses = append(s.addresses, at)
	}
	c.routine(&s.addresses[0], roundUp(n, simd.ChainGroup))

	for i, stores := range c.outputs {
		result := unsafe.Slice(s.addresses[len(c.inputs)+i], n)
		for _, store := range stores {
			stored := result
			if store.noise != nil {
				stored = register(len(c.inputs) + len(c.outputs))
				key0, key1 := streamKeys(c.slots[store.noise.At.Slot], store.noise.Stream)
				c.set.Uniform(stored, uint32(first), key0, key1)
				c.set.Binary[pointwise.Dither](stored, result, stored)
			}
			c.write(store.Op, part(&store.At), stored)
		}
	}
	for _, o := range c.cleared {
		part(&o).Clear()
	}
	clear(s.addresses)
}

func (c *chain) write(op kernel.Op, dst mem.Buffer, result []float32) {
	if op == kernel.AddTo {
		sums := mem.As[float64](dst)[:len(result)]
		for i, x := range result {
			sums[i] += float64(x)
		}
	} else if dst.Data != unsafe.Pointer(&result[0]) {
		narrow(c.set, dst, result)
	}
}
