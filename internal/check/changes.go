package check

import (
	"hash/crc32"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Changes tells when a graph that does not train gets other weights. Nothing says which of its inputs those
// are, so it looks for any that changes for the first time, or after a rest.
type Changes struct {
	inputs map[int]*history
	// found counts those so far. The rest that is needed grows with it, so that checks stay rare.
	found int
	// due says that See has found one in this run.
	due bool
	// followed is how many checks the weights had had in training by the last run.
	followed int64
}

type history struct {
	sample uint32
	// rest counts the runs since the last change.
	rest    int
	changed bool
}

// See takes the elements of an input before a run.
func (c *Changes) See(port int, x mem.Buffer) {
	const foundPerDoubling, mostDoublings = 4, 8
	sample, h := sampleOf(x), c.inputs[port]
	switch {
	case h == nil:
		c.inputs[port] = &history{sample: sample}
	case h.sample == sample:
		h.rest++
	default:
		c.due = c.due || !h.changed || h.rest >= 1<<min(c.found/foundPerDoubling, mostDoublings)
		*h = history{sample: sample, changed: true}
	}
}

// IsDue follows See. It takes how many checks the weights have had in training, where they may go far between two runs here.
func (c *Changes) IsDue(checks int64) bool {
	if c.due {
		c.found++
	}
	due := c.due || checks != c.followed
	c.due, c.followed = false, checks
	return due
}

// sampleOf reads the start, the middle and the end.
func sampleOf(x mem.Buffer) (sum uint32) {
	const few = 8
	count := min(few, x.Len)
	for _, first := range [...]int{0, (x.Len - count) / 2, x.Len - count} {
		sum = crc32.Update(sum, crc32.IEEETable, mem.As[byte](x.Slice(first, count)))
	}
	return sum
}
