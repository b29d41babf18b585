// Package asm encodes the instructions of generated loops, for AVX2, AVX-512 and NEON. It only makes
// bytes, so any processor can test all three.
//
// A routine takes three addresses: its Args, its Constants, and room for vectors. It has two counters,
// the row and the column, and one address that Point sets. It uses no stack, and leaves alone the
// registers that Go and the system keep for themselves.
package asm

import (
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/formula"
)

// Reg is the number of a vector register.
type Reg = int

// Counter is the row or the column.
type Counter int

// The counters.
const (
	Row Counter = iota
	Column
)

// Operand is rows in memory, a pitch of bytes apart.
type Operand struct {
	Address *byte
	Pitch   int
}

// Args has the limit of each counter in the place of a pitch, and then the operands.
type Args []Operand

// FirstOperand is where those start.
const FirstOperand = 2

func limitWord(c Counter) int     { return 2*int(c) + 1 }
func addressWord(operand int) int { return 2 * (FirstOperand + operand) }

// constantWords is how often the table repeats each constant.
const constantWords = 4

// The table of constants starts with the numbers of 16 lanes, and with as many words of ones and of zeros.
const laneNumbersAt, zerosAt, firstConstantAt = 0, 128, 192

// Constants returns the table for some numbers.
func Constants(numbers []uint32) []uint32 {
	table := make([]uint32, firstConstantAt/4, firstConstantAt/4+constantWords*len(numbers))
	for i := range 16 {
		table[i], table[16+i] = uint32(i), ^uint32(0)
	}
	for _, x := range numbers {
		table = append(table, x, x, x, x)
	}
	return table
}

// SlotSize is that of the places in the room, in bytes.
const SlotSize = 64

// FirstSlot follows those that are the assembler's own.
const FirstSlot = 2

const maskSlot, tailSlot = 0, 1

// Traits is what differs between instruction sets.
type Traits struct {
	Name             string
	Lanes, Registers int
	// Scales says that Apply takes formula.Scale, and RoundsBF16 that Round and Store take mem.BF16
	// for any number that is not subnormal.
	Scales, RoundsBF16 bool
}

// Access is elements in memory: those from the present column on, after the address that Point has set.
type Access struct {
	// Type is fp32, bf16 or fp16.
	Type mem.Type
	// Offset is in bytes.
	Offset int32
	// Tail leaves out the lanes past the last column. They are read as zeros.
	Tail bool
	// Single is one element, whatever the column. It is read into every lane.
	Single bool
}

// Assembler appends instructions. A result may have the register of any argument.
type Assembler interface {
	Traits() Traits
	// Begin starts a routine. Only with tails may it access one.
	Begin(tails bool)
	// End returns the finished routine.
	End() []byte

	Zero(c Counter)
	// While runs body and adds step to a counter, for as long as that is at least need below its limit.
	While(c Counter, need, step int, body func())
	// Point sets the address to the present row of an operand, and Down moves it to the next.
	Point(operand int)
	Down()

	Load(dst Reg, at Access)
	// Store rounds x, but see StoreUpper.
	Store(x Reg, at Access)
	// StoreUpper writes the upper 16 bits of each lane.
	StoreUpper(x Reg, at Access)
	Prefetch(at Access)
	// Position gives each lane the sum of its column, the offset and the address, as an integer.
	Position(dst Reg, offset int32)
	Constant(dst Reg, index int)
	Spill(x Reg, slot int)
	Reload(dst Reg, slot int)

	Apply(op formula.Op, dst Reg, args [3]Reg)
	Shift(op formula.Op, dst, x Reg, n uint8)
	Choose(dst Reg, c formula.Condition[Reg], yes, no Reg)
	// Round rounds x to a half type, and widens it again.
	Round(t mem.Type, dst, x Reg)
	// Inside takes x in the lanes of the tail, and other in those past it.
	Inside(dst, x, other Reg)
	// Swap exchanges the lanes that lie a distance apart, which is a power of two.
	Swap(dst, x Reg, distance int)
}
