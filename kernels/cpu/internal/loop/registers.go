package loop

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/kernels/cpu/internal/asm"
)

const never = math.MaxInt32

// nextUses returns where the value of each node is first read, and where each argument is read next.
func nextUses(nodes []node) (first []int32, next [][4]int32) {
	first, next = slices.Repeat([]int32{never}, len(nodes)), make([][4]int32, len(nodes))
	for i, n := range slices.Backward(nodes) {
		for j, arg := range n.args[:n.arity] {
			next[i][j] = first[arg]
		}
		for _, arg := range n.args[:n.arity] {
			first[arg] = int32(i)
		}
	}
	return first, next
}

// pressure is the most values that are alive at once.
func pressure(nodes []node) (most int) {
	first, next := nextUses(nodes)
	alive := 0
	for i, n := range nodes {
		for j, arg := range n.args[:n.arity] {
			if next[i][j] == never && !slices.Contains(n.args[:j], arg) {
				alive--
			}
		}
		if first[i] != never {
			alive++
		}
		most = max(most, alive)
	}
	return most
}

// allocator gives registers to the nodes of a block. When it runs out, it spills the value that is
// needed last.
type allocator struct {
	out asm.Assembler
	// holds is the node in each register, or none.
	holds []int32
	// By node: where its value is needed next, its register or none, and its slot or none.
	needed         []int32
	register, slot []int
	slots          int
}

// emit writes the nodes, with spills from a slot on. It returns the first slot that it has not used.
func emit(out asm.Assembler, nodes []node, firstSlot int) int {
	first, next := nextUses(nodes)
	a := allocator{
		out: out, holds: slices.Repeat([]int32{none}, out.Traits().Registers), needed: first,
		register: slices.Repeat([]int{none}, len(nodes)), slot: slices.Repeat([]int{none}, len(nodes)), slots: firstSlot,
	}
	for i, n := range nodes {
		var args [4]asm.Reg
		for j, arg := range n.args[:n.arity] {
			if a.register[arg] == none {
				a.out.Reload(a.give(arg, none), a.slot[arg])
			}
			args[j] = a.register[arg]
		}
		// Taking the register of an argument spares a move where an instruction overwrites one.
		freed := none
		for j, arg := range n.args[:n.arity] {
			if a.needed[arg] = next[i][j]; a.needed[arg] == never {
				freed = args[j]
				a.holds[freed] = none
			}
		}
		dst := none
		if n.gives {
			dst = a.give(int32(i), freed)
		}
		n.emit(dst, args)
	}
	return a.slots
}

// give finds a node a register: the one named, unless that is none.
func (a *allocator) give(id int32, r asm.Reg) asm.Reg {
	if r == none {
		r = slices.Index(a.holds, none)
	}
	if r == none {
		r = a.spill()
	}
	a.holds[r], a.register[id] = id, r
	return r
}

func (a *allocator) spill() asm.Reg {
	id := slices.MaxFunc(a.holds, func(x, y int32) int { return int(a.needed[x]) - int(a.needed[y]) })
	r := a.register[id]
	if a.slot[id] == none && a.needed[id] != never {
		a.slot[id] = a.slots
		a.slots++
		a.out.Spill(r, a.slot[id])
	}
	a.register[id] = none
	return r
}
