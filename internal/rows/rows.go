// Package rows finds the batch in a graph, and makes the graph for a batch of another size.
//
// Sizes cannot tell which axes follow the batch, so this proves it: it picks an axis of an output,
// and follows that back through every op. If no op on the way mixes the rows, they are independent.
package rows

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Program is a settled graph, and what its ports hold.
type Program struct {
	*ir.Graph
	// Inputs is the shape of each port that a caller fills, and Order those ports.
	Inputs map[int][]int
	Order  []int
	// Weights gives the contents of the other ports.
	Weights map[int]func() mem.Buffer
	// FoldsFirstAxis names a node that reduces a first axis of size 1, which leaves no trace in the graph.
	FoldsFirstAxis string
	// Lengths holds, by port, the axes that are no batch, since they vary by themselves.
	Lengths map[int][]int
	// inputAxes is nil unless the batch is known.
	inputAxes map[int]int
}

// None is the axis of a value that does not follow the batch.
const None = -1

// Batch is where the rows are.
type Batch struct {
	// Count is the number of rows in the program.
	Count int
	// InputAxes is by port, and OutputAxes by the number of the output. A side along such an axis is a
	// multiple of the number of rows.
	InputAxes  map[int]int
	OutputAxes []int
	// Mixers names, for an input whose first axis has no rows, a node that needs all of that.
	Mixers map[int]string
	// IsCounted says that a size in the graph is the number of rows.
	IsCounted bool
	// Graph returns the program for n rows.
	Graph func(n int) *ir.Graph
}

// Find returns the finest batch on the earliest axis that has one.
func Find(p Program) (*Batch, error) {
	varies, lead := p.leadOutput()
	first := slices.IndexFunc(p.Order, func(port int) bool { return len(p.Inputs[port]) > 0 })
	if lead < 0 || first < 0 {
		return nil, errors.New("no output follows from an input that has an axis")
	}
	if p.Inputs[p.Order[first]][0] == 1 {
		return stack(p)
	}
	var reason error
	shape := p.Outputs[lead].Value.Shape
	for axis, side := range shape {
		for _, count := range divisors(side) {
			batch, err := follow(p, varies, lead, count, axis)
			if err == nil && !p.isLength(batch) {
				batch.noteFirstAxis(p, p.Order[first])
				return batch, nil
			}
			reason = cmp.Or(reason, err)
		}
	}
	if mixer := firstMixer(p, p.Order[first]); mixer != nil {
		return nil, mixingAt(mixer)
	}
	return nil, cmp.Or[error](reason, mixingAt(lastFold(p.Outputs[lead].Value, varies)))
}

// leadOutput marks the values that follow from an input, and returns the first output among them.
func (p Program) leadOutput() (varies []bool, lead int) {
	varies = p.varying(func(v *ir.Value) bool {
		_, isData := p.Inputs[v.Port]
		return v.Op == ir.Input && isData
	})
	return varies, slices.IndexFunc(p.Outputs, func(out ir.Output) bool { return varies[out.Value.ID] })
}

func (p Program) isLength(batch *Batch) bool {
	for port, axis := range batch.InputAxes {
		if slices.Contains(p.Lengths[port], axis) {
			return true
		}
	}
	return false
}

// FindLike returns the batch that the same program has at other lengths.
func FindLike(p Program, known *Batch) (*Batch, error) {
	if known.Count == 1 {
		batch := *known
		batch.Graph = newStacker(p, known.InputAxes).graph
		return &batch, nil
	}
	p.inputAxes = known.InputAxes
	varies, lead := p.leadOutput()
	batch, err := follow(p, varies, lead, known.Count, known.OutputAxes[lead])
	if err != nil {
		return nil, err
	}
	isSame := slices.Equal(batch.OutputAxes, known.OutputAxes)
	for port, axis := range batch.InputAxes {
		knownAxis, hasRows := known.InputAxes[port]
		isSame = isSame && hasRows && axis == knownAxis
	}
	if !isSame {
		return nil, errors.New("its rows lie elsewhere at these lengths")
	}
	batch.InputAxes = known.InputAxes // an empty cache is not in the graph
	return batch, nil
}

// divisors returns those above 1, the largest first.
func divisors(n int) (all []int) {
	for d := 1; d*d <= n; d++ {
		if n%d == 0 {
			all = append(all, d, n/d)
		}
	}
	slices.Sort(all)
	all = slices.Compact(all)[1:]
	slices.Reverse(all)
	return all
}

// varying marks the values that follow from some sources.
func (p Program) varying(isSource func(*ir.Value) bool) []bool {
	varies := make([]bool, len(p.Values))
	for _, v := range p.Values {
		varies[v.ID] = isSource(v) || !v.IsSize() && slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return varies[arg.ID] })
	}
	return varies
}
