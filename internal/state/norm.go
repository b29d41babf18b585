package state

import (
	"bytes"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Norm is the running statistics of a batch norm.
type Norm struct {
	Name    string
	Running [2]*Tensor
}

// NewNorm returns a norm that is bound to the given statistics.
func NewNorm(name string, running Statistics) *Norm {
	n := &Norm{Name: name}
	for part, buffer := range running {
		n.Running[part] = &Tensor{Name: StatisticName(part, name), Kind: Statistic, Shape: []int{buffer.Len}, Type: buffer.Type}
	}
	n.Bind(running)
	return n
}

// Bind gives the norm the memory that its op has now.
func (n *Norm) Bind(running Statistics) {
	for part, buffer := range running {
		n.Running[part].Bind(buffer.Whole())
	}
}

// Statistics returns the norm's memory.
func (n *Norm) Statistics() Statistics {
	return Statistics{n.Running[Mean].home.Buffer, n.Running[Variance].home.Buffer}
}

// undoLog lets a skipped step take back what its runs did to the statistics.
type undoLog map[*Tensor]*change

// change is a statistic before those runs, and its bytes after them.
type change struct {
	before *Tensor
	after  []byte
}

func bytesOf(t *Tensor) []byte { return mem.As[byte](t.home.Buffer) }

func newChange(n *Norm, part int) *change {
	statistic := n.Running[part]
	name := undoPrefix + PartNames[part] + "/" + n.Name
	return &change{before: &Tensor{Name: name, Kind: Undo, Shape: statistic.Shape, Type: statistic.Type}}
}

// current returns nil once something else has written the statistic, such as LoadWeights. Taking back
// our runs would then take that back too.
func (u undoLog) current(statistic *Tensor) *change {
	c := u[statistic]
	if c == nil || !c.before.IsBound() || !bytes.Equal(c.after, bytesOf(statistic)) {
		return nil
	}
	return c
}

// record notes what write does to the statistics of a norm.
func (u undoLog) record(n *Norm, write func()) {
	for part, statistic := range n.Running {
		if u.current(statistic) == nil {
			u[statistic] = newChange(n, part)
			u[statistic].before.Bind(cloned(statistic.home.Buffer).Whole())
		}
	}
	write()
	for _, statistic := range n.Running {
		u[statistic].after = slices.Clone(bytesOf(statistic))
	}
}

func (u undoLog) takeBack() {
	for statistic := range u {
		if c := u.current(statistic); c != nil {
			copy(bytesOf(statistic), bytesOf(c.before))
		}
	}
	clear(u)
}
