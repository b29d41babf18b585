package asm

import (
	"encoding/binary"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/formula"
)

// What the general registers hold.
const (
	armArgs, armConstants, armRoom = 0, 1, 2
	armRow                         = 3 // and the column after it
	armAddress, armPitch           = 5, 6
	armRest                        = 7 // the elements in the tail
	armAt, armSpare, armLeft       = 8, 9, 10
	armZero                        = 31
)

const neonSpare = 31

// Instructions, with 0 for each register.
const (
	armAdd, armSub, armSubFlags = 0x8b000000, 0xcb000000, 0xeb000000
	armAddSmall, armCountDown   = 0x91000000, 0xf1000400
	armAnd3, armMultiplyAdd     = 0x92400400, 0x9b000000
	armMovz, armMovk, armMovn   = 0xd2800000, 0xf2800000, 0x92800000
	armLoad                     = 0xf9400000
	armLoadHalf, armStoreHalf   = 0x78607800, 0x78207800 // at a base and an index of halves
	armPrefetch, armReturn      = 0xf9800000, 0xd65f03c0
	armBranch                   = 0x54000000
	ifNotEqual, ifGreater       = 1, 12
	ifLessEqual                 = 13

	loadQ, storeQ, loadD, storeD, storeS = 0x3dc00000, 0x3d800000, 0xfd400000, 0xfd000000, 0xbd000000
	ld1rWord, ld1rHalf, dupWord          = 0x4d40c800, 0x0d40c400, 0x4e040c00
	fmla, bsl, fcmeq, fcmgt, fcmge       = 0x4e20cc00, 0x6e601c00, 0x4e20e400, 0x6ea0e400, 0x6e20e400
	shl, ushr, sshr, shrn16, shll16      = 0x4f205400, 0x6f200400, 0x4f200400, 0x0f108400, 0x2e613800
	fcvtl, fcvtn, ext8, rev64            = 0x0e217800, 0x0e216800, 0x6e004000, 0x4ea00800
)

var neonOpcodes = [...]int{
	formula.Add: 0x4e20d400, formula.Sub: 0x4ea0d400, formula.Mul: 0x6e20dc00, formula.Div: 0x6e20fc00,
	formula.AtMost: 0x4ea0f400, formula.AtLeast: 0x4e20f400, formula.Sqrt: 0x6ea1f800,
	formula.Nearest: 0x4e218800, formula.Floor: 0x4e219800, formula.Ceil: 0x4ea18800,
	formula.ToInt: 0x4e21a800, formula.ToFloat: 0x4e21d800,
	formula.And: 0x4e201c00, formula.AndNot: 0x4e601c00, formula.Or: 0x4ea01c00, formula.Xor: 0x6e201c00,
	formula.AddInt: 0x4ea08400, formula.SubInt: 0x6ea08400, formula.MulInt: 0x4ea09c00, formula.MaxUint: 0x6ea06400,
}

type neon struct{ words []uint32 }

// NEON returns an empty assembler.
func NEON() Assembler { return new(neon) }

func (a *neon) Traits() Traits { return Traits{Name: "neon", Lanes: 4, Registers: neonSpare} }

// put writes an instruction with its three usual fields.
func (a *neon) put(opcode, d, n, m int) { a.words = append(a.words, uint32(opcode|d|n<<5|m<<16)) }

// withNumber writes an instruction that has a number of 12 bits in place of its third register.
func (a *neon) withNumber(opcode, d, n, number int) { a.put(opcode|number<<10, d, n, 0) }

func (a *neon) branch(condition, target int) {
	a.put(armBranch|condition|(target-len(a.words))&0x7ffff<<5, 0, 0, 0)
}

// add adds any number to a general register.
func (a *neon) add(d, n int, number int32) {
	switch {
	case number == 0 && d == n:
	case 0 <= number && number < 1<<12:
		a.withNumber(armAddSmall, d, n, int(number))
	default:
		low, high := int(number&0xffff), int(number>>16&0xffff)
		if number < 0 {
			a.put(armMovn|(^low&0xffff)<<5, armSpare, 0, 0)
		} else {
			a.put(armMovz|low<<5, armSpare, 0, 0)
		}
		a.put(armMovk|1<<21|high<<5, armSpare, 0, 0)
		a.put(armAdd, d, n, armSpare)
	}
}

// inTable loads or stores a vector at an offset in bytes.
func (a *neon) inTable(opcode int, v Reg, base, offset int) {
	if offset/16 >= 1<<12 {
		a.add(armAt, base, int32(offset))
		base, offset = armAt, 0
	}
	a.withNumber(opcode, v, base, offset/16)
}

func (a *neon) Begin(tails bool) {
	if !tails {
		return
	}
	a.withNumber(armLoad, armRest, armArgs, limitWord(Column))
	a.put(armAnd3, armRest, armRest, 0)
	a.put(armSub|2<<10, armAt, armConstants, armRest)
	a.withNumber(loadQ, neonSpare, armAt, zerosAt/16)
	a.Spill(neonSpare, maskSlot)
}

func (a *neon) End() (code []byte) {
	a.put(armReturn, 0, 0, 0)
	for _, word := range a.words {
		code = binary.LittleEndian.AppendUint32(code, word)
	}
	return code
}

func (a *neon) Zero(c Counter) { a.put(armMovz, armRow+int(c), 0, 0) }

func (a *neon) While(c Counter, need, step int, body func()) {
	counter := armRow + int(c)
	compare := func() {
		a.withNumber(armAddSmall, armAt, counter, need)
		a.withNumber(armLoad, armSpare, armArgs, limitWord(c))
		a.put(armSubFlags, armZero, armAt, armSpare)
	}
	compare()
	a.branch(ifGreater, len(a.words))
	top := len(a.words)
	body()
	a.withNumber(armAddSmall, counter, counter, step)
	compare()
	a.branch(ifLessEqual, top)
	a.words[top-1] |= uint32(len(a.words)-top+1) << 5
}

func (a *neon) Point(operand int) {
	a.withNumber(armLoad, armAddress, armArgs, addressWord(operand))
	a.withNumber(armLoad, armPitch, armArgs, addressWord(operand)+1)
	a.put(armMultiplyAdd|armAddress<<10, armAddress, armRow, armPitch)
}

func (a *neon) Down() { a.put(armAdd, armAddress, armAddress, armPitch) }

// locate leaves the address of an access in armAt.
func (a *neon) locate(at Access) {
	if at.Single {
		a.add(armAt, armAddress, at.Offset)
		return
	}
	a.put(armAdd|log2Size(at.Type)<<10, armAt, armAddress, armRow+int(Column))
	a.add(armAt, armAt, at.Offset)
}

func (a *neon) Prefetch(at Access) {
	a.locate(at)
	a.put(armPrefetch, 0, armAt, 0)
}

func (a *neon) Load(dst Reg, at Access) {
	a.locate(at)
	switch {
	case at.Single && at.Type == mem.F32:
		a.put(ld1rWord, dst, armAt, 0)
	case at.Single:
		a.put(ld1rHalf, dst, armAt, 0)
	case at.Tail:
		a.put(neonOpcodes[formula.Xor], dst, dst, dst)
		a.Spill(dst, tailSlot)
		a.copyTail(at.Type, true)
		a.Reload(dst, tailSlot)
	case at.Type == mem.F32:
		a.put(loadQ, dst, armAt, 0)
	default:
		a.put(loadD, dst, armAt, 0)
	}
	switch at.Type {
	case mem.BF16:
		a.put(shll16, dst, dst, 0)
	case mem.F16:
		a.put(fcvtl, dst, dst, 0)
	}
}

func (a *neon) Store(x Reg, at Access) {
	if at.Type == mem.F16 {
		a.put(fcvtn, neonSpare, x, 0)
		x = neonSpare
	}
	a.write(x, at)
}

func (a *neon) StoreUpper(x Reg, at Access) {
	a.put(shrn16, neonSpare, x, 0)
	a.write(neonSpare, at)
}

// write stores elements that have their type already.
func (a *neon) write(x Reg, at Access) {
	a.locate(at)
	switch {
	case at.Single:
		a.put(storeS, x, armAt, 0)
	case at.Tail:
		a.Spill(x, tailSlot)
		a.copyTail(at.Type, false)
	case at.Type == mem.F32:
		a.put(storeQ, x, armAt, 0)
	default:
		a.put(storeD, x, armAt, 0)
	}
}

// copyTail copies the tail at armAt to its slot or from it, 16 bits at a time, since NEON has no masks.
func (a *neon) copyTail(t mem.Type, toSlot bool) {
	const element = armLeft + 1
	a.put(armAdd|(log2Size(t)-1)<<10, armLeft, armZero, armRest)
	a.withNumber(armAddSmall, armSpare, armRoom, tailSlot*SlotSize)
	from, to := armSpare, armAt
	if toSlot {
		from, to = to, from
	}
	top := len(a.words)
	a.put(armCountDown, armLeft, armLeft, 0)
	a.put(armLoadHalf, element, from, armLeft)
	a.put(armStoreHalf, element, to, armLeft)
	a.branch(ifNotEqual, top)
}

func (a *neon) Position(dst Reg, offset int32) {
	a.put(armAdd, armAt, armAddress, armRow+int(Column))
	a.add(armAt, armAt, offset)
	a.put(dupWord, dst, armAt, 0)
	a.inTable(loadQ, neonSpare, armConstants, laneNumbersAt)
	a.put(neonOpcodes[formula.AddInt], dst, dst, neonSpare)
}

func (a *neon) Constant(dst Reg, index int) {
	a.inTable(loadQ, dst, armConstants, firstConstantAt+4*constantWords*index)
}

func (a *neon) Spill(x Reg, slot int)    { a.inTable(storeQ, x, armRoom, slot*SlotSize) }
func (a *neon) Reload(dst Reg, slot int) { a.inTable(loadQ, dst, armRoom, slot*SlotSize) }

func (a *neon) move(dst, x Reg) {
	if dst != x {
		a.put(neonOpcodes[formula.Or], dst, x, x)
	}
}

func (a *neon) Apply(op formula.Op, dst Reg, args [3]Reg) {
	x, y := args[0], args[1]
	switch op {
	case formula.FMA:
		sum := dst
		if dst != args[2] && (dst == x || dst == y) {
			sum = neonSpare
		}
		a.move(sum, args[2])
		a.put(fmla, sum, x, y)
		a.move(dst, sum)
	case formula.Sqrt, formula.Nearest, formula.Floor, formula.Ceil, formula.ToInt, formula.ToFloat:
		a.put(neonOpcodes[op], dst, x, 0)
	case formula.AndNot:
		a.put(neonOpcodes[op], dst, y, x)
	default:
		a.put(neonOpcodes[op], dst, x, y)
	}
}

func (a *neon) Shift(op formula.Op, dst, x Reg, n uint8) {
	switch op {
	case formula.Left:
		a.put(shl, dst, x, int(n))
	case formula.Right:
		a.put(ushr, dst, x, 32-int(n))
	default:
		a.put(sshr, dst, x, 32-int(n))
	}
}

func (a *neon) Choose(dst Reg, c formula.Condition[Reg], yes, no Reg) {
	switch c.Relation {
	case formula.Equal:
		a.put(fcmeq, neonSpare, c.X, c.Y)
	case formula.NotEqual:
		a.put(fcmeq, neonSpare, c.X, c.Y)
		yes, no = no, yes
	case formula.Less:
		a.put(fcmgt, neonSpare, c.Y, c.X)
	case formula.LessEqual:
		a.put(fcmge, neonSpare, c.Y, c.X)
	case formula.Greater:
		a.put(fcmgt, neonSpare, c.X, c.Y)
	case formula.GreaterEqual:
		a.put(fcmge, neonSpare, c.X, c.Y)
	}
	a.blend(dst, yes, no)
}

// blend chooses by the mask in the spare register.
func (a *neon) blend(dst, yes, no Reg) {
	a.put(bsl, neonSpare, yes, no)
	a.move(dst, neonSpare)
}

func (a *neon) Inside(dst, x, other Reg) {
	a.Reload(neonSpare, maskSlot)
	a.blend(dst, x, other)
}

func (a *neon) Round(_ mem.Type, dst, x Reg) {
	a.put(fcvtn, dst, x, 0)
	a.put(fcvtl, dst, dst, 0)
}

func (a *neon) Swap(dst, x Reg, distance int) {
	if distance == 2 {
		a.put(ext8, dst, x, x)
	} else {
		a.put(rev64, dst, x, 0)
	}
}
