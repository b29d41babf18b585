package train

import (
	"bytes"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// undoLog lets a skipped step take back what its runs did to the statistics.
type undoLog map[mem.ViewKey]*change

// change is the bytes of a statistic before those runs, and after them.
type change struct {
	statistic     mem.Buffer
	before, after []byte
}

// current is false once something else has written the statistic, such as LoadWeights. Taking back
// our runs would then take that back too.
func (c *change) current() bool { return c != nil && bytes.Equal(c.after, mem.As[byte](c.statistic)) }

// record notes what write does to some statistics.
func (u undoLog) record(running []mem.Buffer, write func()) {
	for _, statistic := range running {
		if key := statistic.Whole().Key(); !u[key].current() {
			u[key] = &change{statistic: statistic, before: slices.Clone(mem.As[byte](statistic))}
		}
	}
	write()
	for _, statistic := range running {
		c := u[statistic.Whole().Key()]
		c.after = append(c.after[:0], mem.As[byte](statistic)...)
	}
}

func (u undoLog) takeBack() {
	for _, c := range u {
		if c.current() {
			copy(mem.As[byte](c.statistic), c.before)
		}
	}
}

// rows must come after the statistics' own in a table, since loading one notes what those hold.
func (u undoLog) rows(norm Norm) (rows []Row) {
	for part, statistic := range norm.Running {
		key := statistic.Whole().Key()
		rows = append(rows, Row{
			Kind: Undo, Name: statisticName(undoPrefix, part, norm.Name), Shape: []int{statistic.Len}, Type: statistic.Type,
			Get: func() (mem.View, bool) {
				if !u[key].current() {
					return mem.View{}, false
				}
				before := statistic
				before.Data = mem.Of(mem.Bytes, u[key].before).Data
				return before.Whole(), true
			},
			Set: func(elements mem.Buffer) {
				delete(u, key)
				if elements.Len > 0 {
					u[key] = &change{statistic, mem.As[byte](elements), slices.Clone(mem.As[byte](statistic))}
				}
			},
		})
	}
	return rows
}
