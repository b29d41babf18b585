package kernel

import "slices"

// LastUses returns, for each instruction, the last one that reads its value, or 0.
func LastUses(code []Instr) []int {
	last := make([]int, len(code))
	for i, in := range code {
		for _, arg := range in.Args() {
			last[arg] = i
		}
	}
	return last
}

// Registers gives each instruction a register for its value, and returns how many there are. An
// instruction that is kept has one to itself. Only a Map may share that of an argument.
func Registers(code []Instr, kept func(i int) bool) (of []int, count int) {
	of, lastUse := make([]int, len(code)), LastUses(code)
	var free []int
	release := func(i int) {
		for _, arg := range slices.Compact(code[i].Args()) {
			if lastUse[arg] == i && !kept(arg) {
				free = append(free, of[arg])
			}
		}
	}
	for i, in := range code {
		if in.Op == Map {
			release(i)
		}
		if len(free) == 0 || kept(i) {
			of[i] = count
			count++
		} else {
			of[i], free = free[len(free)-1], free[:len(free)-1]
		}
		if in.Op != Map {
			release(i)
		}
		if lastUse[i] == 0 && !kept(i) {
			free = append(free, of[i])
		}
	}
	return of, count
}
