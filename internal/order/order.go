// Package order tells which steps must wait for which: those that share a byte which one of them writes.
// Slots may overlap, as in an arena, so that follows from their addresses.
package order

import (
	"cmp"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
)

// Order is that of some steps.
type Order struct {
	accesses [][]Access
	// extents has the slots that are used, by address.
	extents []extent
	// bySlot has them as they were when the order was last worked out.
	bySlot map[int]extent

	// After holds the steps that wait for each, and Before how many each waits for. First is those that wait for none.
	After  [][]int32
	Before []int32
	First  []int32
	// IsWritten is by slot, and says that a step writes where it lies.
	IsWritten map[int]bool
}

// extent is all that the steps use of a slot.
type extent struct {
	slot, start, end int
	address          int
	// The slot lies so far from a leader: the first of those with which it overlaps, directly or not.
	leader, distance int
}

// New takes the accesses of each step.
func New(accesses [][]Access) *Order {
	o, places := &Order{accesses: accesses}, map[int]int{}
	for _, step := range accesses {
		for _, a := range step {
			if _, known := places[a.slot]; !known {
				places[a.slot], o.extents = len(o.extents), append(o.extents, extent{slot: a.slot, start: a.start, leader: -1})
			}
			e := &o.extents[places[a.slot]]
			e.start, e.end = min(e.start, a.start), max(e.end, a.end)
		}
	}
	return o
}

// Update works the order out anew if the slots overlap in another way than before, and reports whether it has.
func (o *Order) Update(slots kernel.Slots) bool {
	return o.update(func(slot int) int { return int(uintptr(slots[slot])) })
}

// Place is Update for the address of each slot.
func (o *Order) Place(addresses []int) bool {
	return o.update(func(slot int) int { return addresses[slot] })
}

func (o *Order) update(addressOf func(slot int) int) bool {
	hasMoved := false
	for i := range o.extents {
		e := &o.extents[i]
		address := addressOf(e.slot)
		hasMoved, e.address = hasMoved || address != e.address, address
	}
	if hasMoved && o.findLeaders() || o.After == nil {
		o.connect(addressOf)
		return true
	}
	return false
}

// Overlap reports whether what the steps use of two slots does.
func (o *Order) Overlap(slot, other int) bool {
	x, y := o.bySlot[slot], o.bySlot[other]
	return x.address+x.start < y.address+y.end && y.address+y.start < x.address+x.end
}

func (o *Order) findLeaders() (haveChanged bool) {
	slices.SortFunc(o.extents, func(x, y extent) int { return cmp.Or(x.address+x.start-y.address-y.start, x.slot-y.slot) })
	var leader extent
	end := 0
	for i := range o.extents {
		e := &o.extents[i]
		if e.address+e.start >= end {
			leader = *e
		}
		end = max(end, e.address+e.end)
		haveChanged = haveChanged || e.leader != leader.slot || e.distance != e.address-leader.address
		e.leader, e.distance = leader.slot, e.address-leader.address
	}
	return haveChanged
}

// stretchUse is the last step that has written a stretch of memory, and those that have read it since.
type stretchUse struct {
	writers, readers []int32
}

func (o *Order) connect(addressOf func(slot int) int) {
	bytesOf := func(a Access) (start, end int) {
		address := addressOf(a.slot)
		return address + a.start, address + a.end
	}
	var bounds []int
	for _, step := range o.accesses {
		for _, a := range step {
			start, end := bytesOf(a)
			bounds = append(bounds, start, end)
		}
	}
	slices.Sort(bounds)
	bounds = slices.Compact(bounds)
	uses := make([]stretchUse, len(bounds))
	o.After, o.Before, o.First = make([][]int32, len(o.accesses)), make([]int32, len(o.accesses)), nil
	for i, accesses := range o.accesses {
		step := int32(i)
		for _, a := range accesses {
			start, end := bytesOf(a)
			for at, _ := slices.BinarySearch(bounds, start); bounds[at] < end; at++ {
				o.use(&uses[at], step, a.writes)
			}
		}
		if o.Before[step] == 0 {
			o.First = append(o.First, step)
		}
	}
	o.IsWritten, o.bySlot = map[int]bool{}, map[int]extent{}
	for _, e := range o.extents {
		o.bySlot[e.slot] = e
		first, _ := slices.BinarySearch(bounds, e.address+e.start)
		end, _ := slices.BinarySearch(bounds, e.address+e.end)
		o.IsWritten[e.slot] = slices.ContainsFunc(uses[first:end], func(u stretchUse) bool { return len(u.writers) > 0 })
	}
}

func (o *Order) use(u *stretchUse, step int32, writes bool) {
	o.wait(step, u.writers)
	if !writes {
		u.readers = append(u.readers, step)
		return
	}
	o.wait(step, u.readers)
	u.writers, u.readers = append(u.writers[:0], step), u.readers[:0]
}

func (o *Order) wait(step int32, earlier []int32) {
	for _, other := range earlier {
		if after := o.After[other]; other != step && (len(after) == 0 || after[len(after)-1] != step) {
			o.After[other] = append(after, step)
			o.Before[step]++
		}
	}
}
