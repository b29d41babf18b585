package cpu

import (
	"slices"
	"sync"
)

// With many threads the blocks of a product are small, and each would spend much of its time packing
// what its neighbours pack too. So the threads pack such an operand once, together.

// sharedBytes is the most of an operand that is shared, for each thread.
const sharedBytes = 1 << 20

// commonAreas holds large memory that a step or a task needs only while it runs. There are as many as have been needed at once.
var commonAreas struct {
	sync.Mutex
	// free is by size, and then the latest first.
	free []area
}

// borrowCommon takes the smallest that is large enough, or else the largest.
func borrowCommon(floats int) (common area) {
	commonAreas.Lock()
	if free := commonAreas.free; len(free) > 0 {
		at := min(firstOfSize(floats), len(free)-1)
		common = free[at]
		commonAreas.free = slices.Delete(free, at, at+1)
	}
	commonAreas.Unlock()
	common.floats(floats)
	return common
}

func giveBackCommon(common area) {
	commonAreas.Lock()
	defer commonAreas.Unlock()
	commonAreas.free = slices.Insert(commonAreas.free, firstOfSize(len(common)), common)
}

func firstOfSize(floats int) int {
	at, _ := slices.BinarySearchFunc(commonAreas.free, floats, func(a area, floats int) int { return len(a) - floats })
	return at
}

func dropCommon() {
	commonAreas.Lock()
	defer commonAreas.Unlock()
	commonAreas.free = nil
}

// sharing is where a product's shared operands lie, and the tasks that pack them.
type sharing struct {
	// batchBytes is the room of one batch element, within which each stretch has its places.
	batchBytes int
	packings   []packing
	// common belongs to a run.
	common area
}

// packing is a part of a stretch of one operand. Its columns count from the stretch's start.
type packing struct {
	*stretch
	isA bool
	block
}

func (p *product) mayShare(threads int) (a, b bool) {
	fits := func(side int) bool {
		return threads > 1 && !p.streams && p.batch*side*p.depth*p.Native.Size() <= threads*sharedBytes
	}
	a, b = fits(p.m), fits(p.n)
	for i := range p.terms {
		t := &p.terms[i]
		a, b = a && !p.isNative(&t.a) && !t.inPieces, b && !t.Packed
	}
	return a, b
}

func (p *product) planSharing() {
	p.sharing = sharing{}
	elements := 0
	if p.sharesA {
		elements += p.batch * p.m * p.depth
	}
	if p.sharesB {
		elements += p.batch * p.n * p.depth
	}
	for i := range p.stretches {
		st := &p.stretches[i]
		if p.sharesA {
			st.sharedA = p.batchBytes
			p.batchBytes += ceilDiv(p.m, p.Lanes) * p.packedSlab(&st.a, st.depth).groupPitch
			rows := roundUp(ceilDiv(partElements(elements, p.threads), st.depth), slabRows)
			for row := 0; row < p.m; row += rows {
				p.packings = append(p.packings, packing{st, true, block{row, min(rows, p.m-row), 0, st.depth}})
			}
		}
		if p.sharesB {
			st.sharedB = p.batchBytes
			p.batchBytes += p.packedSize(st.depth, p.n)
			for parts, number := newParts(st.depth, p.n, partElements(elements, p.threads)), 0; number < parts.count(); number++ {
				p.packings = append(p.packings, packing{st, false, parts.part(number)})
			}
		}
	}
}

func (p *product) sharedSlab(st *stretch, batch, row int) slab {
	a := p.packedSlab(&st.a, st.depth)
	a.data = advance(start(p.common), batch*p.batchBytes+st.sharedA)
	return p.fromRow(a, row)
}

func (p *product) sharedPanels(st *stretch, batch int) packed {
	return packed{advance(start(p.common), batch*p.batchBytes+st.sharedB), p.pitch(st.depth)}
}

// sharer is the job that packs.
type sharer product

func (j *sharer) task(s *scratch, index int) {
	p := (*product)(j)
	batch, part := index/len(p.packings), p.packings[index%len(p.packings)]
	from := block{part.row, part.rows, part.first + part.col, part.cols}
	if part.isA {
		p.packSlab(s, p.sharedSlab(part.stretch, batch, part.row), &part.a, part.left(batch), from)
		return
	}
	to := p.sharedPanels(part.stretch, batch)
	p.panels(s, p.from(to, part.col, part.row), to.pitch, &part.b, part.right(batch), from)
}
