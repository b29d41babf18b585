package loop

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/guard"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

func eachVectorSet(t *testing.T, test func(*testing.T, *simd.Set)) {
	for _, set := range simd.Available() {
		if set.Assembler != nil {
			t.Run(set.Name, func(t *testing.T) { test(t, set) })
		}
	}
}

var awkward = []float64{0, math.Copysign(0, -1), 1, -1, 1e-40, -1e-40, 88.8, -105, 7e4, 3e38, math.Inf(1), math.Inf(-1), math.NaN()}

// operand is memory between guard pages.
type operand struct {
	typ           mem.Type
	data, initial []byte
	pitch         int
}

// sample is a random loop with its operands.
type sample struct {
	Spec
	t        *rapid.T
	rng      *rand.Rand
	set      *simd.Set
	operands []operand
	// values is the instructions that have one, and flushed says which are results of arithmetic.
	values  []int
	flushed map[int]bool
	// dense says that no operand has room between its rows.
	dense bool
}

// operand returns the number of new rows of random elements.
func (s *sample) operand(t mem.Type, cols int, steady bool) (number int, offset int32) {
	skipped, pitch := s.rng.IntN(2)*s.rng.IntN(3000), cols+s.rng.IntN(2)*s.rng.IntN(9)
	if s.dense {
		pitch = cols
	}
	if steady {
		pitch = 0
	}
	numbers := make([]float32, skipped+(s.Rows-1)*pitch+cols)
	for i, rare := 0, s.rng.IntN(3) == 0; i < len(numbers); i++ {
		if numbers[i] = float32(2 * s.rng.NormFloat64()); rare && s.rng.IntN(20) == 0 {
			numbers[i] = float32(awkward[s.rng.IntN(len(awkward))])
		}
	}
	initial := make([]byte, len(numbers)*t.Size())
	s.set.Narrow[t](&initial[0], start(numbers), 1, len(numbers), 0, 0)
	s.operands = append(s.operands, operand{t, guard.Slice[byte](s.t, len(initial), s.rng.IntN(4) > 0), initial, pitch * t.Size()})
	return len(s.operands) - 1, int32(skipped * t.Size())
}

func (s *sample) value() int {
	return s.values[len(s.values)-1-s.rng.IntN(min(len(s.values), []int{2, 100}[s.rng.IntN(2)]))]
}

func (s *sample) add(op kernel.Op) {
	in := Instr{Op: op}
	if op >= kernel.Map {
		in.X = s.value()
	}
	switch op {
	case kernel.Load:
		in.Type, in.Single, in.Steady = mem.Type(s.rng.IntN(3)), s.rng.IntN(4) == 0, s.rng.IntN(4) == 0
		in.Ahead = s.rng.Int32N(2) * (s.rng.Int32N(1<<20) - 1<<19)
		cols := s.Cols
		if in.Single {
			cols = 1
		}
		in.Operand, in.Offset = s.operand(in.Type, cols, in.Steady)
	case kernel.Constant:
		in.Value = float32(s.rng.NormFloat64())
	case kernel.Uniform:
		in.Operand = len(s.operands)
		s.operands = append(s.operands, operand{pitch: s.Cols + s.rng.IntN(100)})
		words := []uint32{s.rng.Uint32(), s.rng.Uint32(), s.rng.Uint32()}
		s.operands = append(s.operands, operand{mem.Bytes, guard.Slice[byte](s.t, 12, true), mem.As[byte](mem.Of(mem.F32, words)), 0})
	case kernel.Map:
		for in.Fn = pointwise.Sin; !HasCode(in.Fn); {
			in.Fn = pointwise.Fn(s.rng.IntN(int(pointwise.Count)))
		}
		in.Y = s.value()
		// These two would show the sign and the digits of a NaN, on which nothing relies.
		if in.Fn == pointwise.ReluGrad || in.Fn == pointwise.Dither {
			in.Y = 0
		}
		s.flushed[len(s.Code)] = in.Fn == pointwise.Add || in.Fn == pointwise.Mul
	case kernel.Round:
		in.Type, in.Flushed = mem.Type(1+s.rng.IntN(2)), s.flushed[in.X]
	case kernel.Store:
		in.Type, in.Flushed = mem.Type(s.rng.IntN(3)), s.flushed[in.X]
		in.Operand, in.Offset = s.operand(in.Type, s.Cols, false)
	case kernel.ReduceRows:
		in.Fn = []pointwise.Fn{pointwise.Add, pointwise.Max}[s.rng.IntN(2)]
		in.Operand, in.Offset = s.operand(mem.F32, 1, false)
	case kernel.ReduceColumns:
		in.Fn = []pointwise.Fn{pointwise.Add, pointwise.Max}[s.rng.IntN(2)]
		in.Operand, in.Offset = s.operand(mem.F32, s.Cols, true)
	case kernel.Check:
		in.Operand = len(s.operands)
		s.operands = append(s.operands, operand{mem.Bytes, guard.Slice[byte](s.t, 4, true), []byte{byte(4 * s.rng.IntN(2)), 0, 0, 0}, 0})
	}
	if op <= kernel.Round {
		s.values = append(s.values, len(s.Code))
	}
	s.Code = append(s.Code, in)
}

func newSample(t *rapid.T, set *simd.Set) *sample {
	s := &sample{t: t, rng: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), set: set, flushed: map[int]bool{}}
	s.dense = s.rng.IntN(3) == 0
	s.Unit = []int{1, 1, 16}[s.rng.IntN(3)]
	s.Rows, s.Cols = 1+s.rng.IntN(11), s.Unit*(1+s.rng.IntN([]int{20, 70, 200, 1300}[s.rng.IntN(4)]/s.Unit))
	ops := []kernel.Op{kernel.Load, kernel.Load, kernel.Constant, kernel.Uniform, kernel.Round, kernel.Store, kernel.ReduceColumns, kernel.Check}
	if s.rng.IntN(2) == 0 {
		ops = append(ops, kernel.ReduceRows)
	}
	s.add(kernel.Load)
	for range s.rng.IntN([]int{5, 30, 250}[s.rng.IntN(3)]) {
		if s.rng.IntN(2) == 0 {
			s.add(kernel.Map)
		} else {
			s.add(ops[s.rng.IntN(len(ops))])
		}
	}
	s.add(kernel.Store)
	return s
}

// run returns the bits of all operands afterwards, with one pattern for every NaN.
func (s *sample) run(l *Loop) (all [][]uint32) {
	var f Frame
	for i, o := range s.operands {
		copy(o.data, o.initial)
		f.Bind(i, unsafe.SliceData(o.data), o.pitch)
	}
	simd.FlushSubnormals(func() { l.Run(&f, s.Rows, s.Cols) })
	for _, o := range s.operands {
		var bits []uint32
		if o.typ == mem.Bytes {
			bits = append(bits, *(*uint32)(unsafe.Pointer(&o.data[0])))
		} else if o.data != nil {
			numbers := make([]float32, len(o.data)/o.typ.Size())
			s.set.Widen[o.typ](start(numbers), &o.data[0], 1, len(numbers), 0, 0)
			for _, x := range numbers {
				if x != x {
					x = float32(math.NaN())
				}
				bits = append(bits, math.Float32bits(x))
			}
		}
		all = append(all, bits)
	}
	return all
}

func TestGeneratedCodeHasTheInterpretersBits(t *testing.T) {
	eachVectorSet(t, func(t *testing.T, set *simd.Set) {
		rapid.Check(t, func(t *rapid.T) {
			for range seeded.Size(3, 10) {
				s := newSample(t, set)
				l := New(set, s.Spec)
				want := s.run(l)
				l.Generate()
				require.True(t, l.routine.takes(s.Cols))
				for i, got := range s.run(l) {
					for j := range got {
						if got[j] != want[i][j] {
							t.Fatalf("%d×%d, operand %d, element %d: got %#x, want %#x\n%s", s.Rows, s.Cols, i, j, got[j], want[i][j], listing(s.Code))
						}
					}
				}
			}
		})
	})
}

func listing(code []Instr) (text string) {
	for i, in := range code {
		text += fmt.Sprintf("%d: %+v\n", i, in)
	}
	return text
}
