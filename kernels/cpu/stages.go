package cpu

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/loop"
)

// stage is a loop, or else one instruction alone.
type stage struct {
	loop     *loop.Loop
	operands []operand
	alone    *instr
	// perRow says that it works on a single row, which has an element for each row of the tile.
	perRow        bool
	rowReductions []*instr
}

// Stages run in rounds. Each has the instructions that run alone, a loop over the values of the rows,
// and a loop over the elements. A turn counts those three through all rounds.
const aloneTurn, rowTurn, elementTurn, turnsInRound = 0, 1, 2, 3

// planner puts each instruction in the first turn that its arguments and its memory allow.
type planner struct {
	*code
	turns []int
	// repeatable marks the values that each loop gets for itself, where it needs them.
	repeatable []bool
	// lastRead is the last turn that needs a value in a buffer, or none.
	lastRead []int
}

func (c *code) plan(f *kernel.Fused, largest block) {
	n := len(c.instrs)
	p := planner{c, make([]int, n), make([]bool, n), slices.Repeat([]int{none}, n)}
	for i := range c.instrs {
		p.schedule(i)
	}
	p.giveBuffers()
	for turn := range slices.Max(p.turns) + 1 {
		b := loopBuilder{planner: p, turn: turn, made: map[int]int{}, largest: largest, followsProduct: f.Product != nil}
		for i := range c.instrs {
			switch in := &c.instrs[i]; {
			case p.turns[i] != turn || p.repeatable[i] && p.lastRead[i] == none:
			case turn%turnsInRound == aloneTurn:
				c.stages = append(c.stages, stage{alone: in, perRow: in.PerRow})
			default:
				b.member(i)
			}
		}
		if b.instrs != nil {
			c.stages = append(c.stages, b.finish(f))
		}
	}
}

func touchesMemory(in *instr) bool {
	return in.Op == kernel.Load || in.Op == kernel.Store || in.Op == kernel.AddTo
}

// conflict reports whether two instructions must keep their order.
func conflict(x, y *instr) bool {
	return touchesMemory(x) && touchesMemory(y) && x.At.Slot == y.At.Slot && (x.Op != kernel.Load || y.Op != kernel.Load)
}

func (p planner) schedule(i int) {
	in, earliest := &p.instrs[i], 0
	follows, overwritten := false, false
	for j := range p.instrs {
		switch {
		case j == i || !conflict(in, &p.instrs[j]):
		case j < i:
			earliest, follows = max(earliest, p.turns[j]), true
		default:
			overwritten = true
		}
	}
	if in.Op == kernel.Load || in.Op == kernel.Store {
		in.reach = reachOf(&in.matrix, in.Op == kernel.Load && !follows && !overwritten, p.perRow && !in.PerRow)
	}
	for _, arg := range in.Args() {
		earliest = max(earliest, p.turns[arg])
		if p.instrs[arg].Op == kernel.ReduceRows {
			earliest = max(earliest, p.turns[arg]+1)
		}
	}
	kind := kindOfTurn(in)
	p.turns[i] = earliest + (kind-earliest%turnsInRound+turnsInRound)%turnsInRound
	switch in.Op {
	case kernel.Load:
		p.repeatable[i] = kind != aloneTurn && !overwritten
	case kernel.Constant, kernel.Result, kernel.Multiplied, kernel.Spread:
		p.repeatable[i] = true
	}
	for _, arg := range in.Args() {
		if kind == aloneTurn || in.Op == kernel.Spread || !p.repeatable[arg] && p.turns[arg] != p.turns[i] {
			p.lastRead[arg] = max(p.lastRead[arg], p.turns[i])
		}
		if source := &p.instrs[arg]; source.Op == kernel.Spread {
			p.lastRead[source.X] = max(p.lastRead[source.X], p.turns[i])
		}
		if source := &p.instrs[arg]; source.reach == byRow && kind == aloneTurn {
			source.reach, p.turns[arg], p.repeatable[arg] = byElement, aloneTurn, false
			p.lastRead[arg] = len(p.instrs) * turnsInRound // whoever has read it so far
		}
	}
	if in.Op == kernel.ReduceRows || kind == aloneTurn && (in.Op == kernel.Load || in.Op == kernel.Map || in.Op == kernel.Scattered) {
		p.lastRead[i] = p.turns[i]
	}
}

// A loop takes runs of at least so many columns where they lie, and a row that so many elements repeat.
const minColumnRun, minRepeated = 32, 512

// reachOf takes whether the matrix is only read, and whether its rows must not be cut.
func reachOf(m *matrix, constant, wholeRows bool) reach {
	isEven := m.cols.stride == m.size || m.cols.stride == 0
	isOneRun := len(m.cols.starts.Shape) == 0
	switch {
	case m.folded != 0:
		return byElement
	case m.typ <= mem.F16 && isEven && (isOneRun || !wholeRows && m.cols.run >= minColumnRun):
		return inPlace
	case constant && m.rows.stride == 0 && m.rows.run*m.cols.run*m.cols.starts.Count() >= minRepeated:
		return byRow
	}
	return byElement
}

func kindOfTurn(in *instr) int {
	switch {
	case in.reach == byElement, in.Op == kernel.AddTo, in.Op == kernel.Scattered, in.Op == kernel.Pick, in.Op == kernel.Map && !loop.HasCode(in.Fn):
		return aloneTurn
	case in.PerRow && in.Op != kernel.ReduceRows:
		return rowTurn
	}
	return elementTurn
}

// giveBuffers lets values share one whose turns do not meet.
func (p planner) giveBuffers() {
	var busyUntil []int
	for turn := range slices.Max(p.turns) + 1 {
		for i := range p.instrs {
			if in := &p.instrs[i]; p.turns[i] == turn && p.lastRead[i] != none {
				in.buffer = slices.IndexFunc(busyUntil, func(last int) bool { return last < turn })
				if in.buffer == none {
					in.buffer, busyUntil = len(busyUntil), append(busyUntil, 0)
				}
				busyUntil[in.buffer] = p.lastRead[i]
			}
		}
	}
	p.buffers = len(busyUntil)
	for i := range p.instrs {
		if in := &p.instrs[i]; in.reach == byRow {
			in.buffer, p.rowLoads = p.buffers, append(p.rowLoads, in)
			p.buffers++
		}
	}
}
