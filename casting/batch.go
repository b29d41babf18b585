package casting

import (
	"fmt"
	"runtime"
	"slices"
	"sync"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/rows"
	"github.com/ampgorgonia/amp/internal/tensors"
)

func (m *Model) findBatch() (_ *rows.Batch, err error) {
	defer bug.Recover(&err)
	defer runtime.KeepAlive(m)
	p := rows.Program{Graph: m.graph, Inputs: map[int][]int{}, Weights: map[int]mem.Buffer{}, FoldsFirstAxis: m.foldsFirstAxis}
	for _, in := range m.inputs {
		p.Inputs[in.number], p.Order = in.shape, append(p.Order, in.number)
	}
	for _, w := range m.weights {
		p.Weights[w.port] = w.buffer
	}
	batch, err := rows.Find(p)
	if err != nil {
		return nil, err
	}
	// The kernels see the bytes of a dtype that they do not know as one more axis.
	ports := slices.Concat(m.inputs, m.outputs)
	for i, axis := range slices.Concat(inputAxes(m, batch), batch.OutputAxes) {
		if axis >= len(ports[i].shape) {
			return nil, fmt.Errorf("%q has no axis for rows", ports[i].name)
		}
	}
	return batch, nil
}

func inputAxes(m *Model, batch *rows.Batch) (axes []int) {
	for _, in := range m.inputs {
		axis, hasRows := batch.InputAxes[in.number]
		if !hasRows {
			axis = rows.None
		}
		axes = append(axes, axis)
	}
	return axes
}

func outputAxes(_ *Model, batch *rows.Batch) []int { return batch.OutputAxes }

// withRows returns the ports for n rows.
func withRows(ports []port, axes []int, batch *rows.Batch, n int) []port {
	ports = slices.Clone(ports)
	for i, axis := range axes {
		if axis != rows.None {
			ports[i].shape = slices.Clone(ports[i].shape)
			ports[i].shape[axis] = ports[i].shape[axis] / batch.Count * n
		}
	}
	return ports
}

// firstMisfit returns the number of the first value that has another shape than its port, or -1.
func firstMisfit(ports []port, values []G.Value) int {
	for i, value := range values {
		if !tensors.IsNil(value) && !mem.SameShape(ports[i].shape, value.Shape()) {
			return i
		}
	}
	return -1
}

func (m *Model) runnableFor(values []G.Value) (*runnable, error) {
	misfit := firstMisfit(m.inputs, values)
	if misfit < 0 {
		return m.converted, nil
	}
	in, shape := m.inputs[misfit], values[misfit].Shape()
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("input %q: its shape is %v, but its value's is %v; %s", in.name, tensor.Shape(in.shape), shape, fmt.Sprintf(format, args...))
	}
	batch, err := m.batch()
	if err != nil {
		return nil, refuse("the model keeps its size, since %v", err)
	}
	axis, hasRows := batch.InputAxes[in.number]
	mixer := batch.Mixers[in.number]
	if !hasRows && mixer != "" {
		return nil, refuse("it keeps its size, since node %s needs all of it for each row", mixer)
	} else if !hasRows {
		return nil, refuse("it has no rows")
	}
	n := mem.Count(shape) / (mem.Count(in.shape) / batch.Count)
	inputs := withRows(m.inputs, inputAxes(m, batch), batch, n)
	if n < 1 || !mem.SameShape(inputs[misfit].shape, shape) {
		rule := fmt.Sprintf("only axis %d may change, in steps of %d", axis, in.shape[axis]/batch.Count)
		if mixer != "" {
			rule += fmt.Sprintf(", since node %s mixes the first", mixer)
		}
		return nil, refuse("%s", rule)
	}
	if other := firstMisfit(inputs, values); other >= 0 {
		return nil, fmt.Errorf("input %q: its shape is %v for the %d rows of %q, but its value's is %v", inputs[other].name, tensor.Shape(inputs[other].shape), n, in.name, values[other].Shape())
	}
	return m.resized.get(n, func() (_ *runnable, err error) {
		defer bug.Recover(&err)
		return m.compile(batch.Graph(n), inputs, withRows(m.outputs, batch.OutputAxes, batch, n))
	})
}

// mostRecent is how many other numbers of rows stay compiled.
const mostRecent = 64

// recent holds runnables, the one that was used last at the end.
type recent struct {
	sync.Mutex
	entries []recentEntry
}

type recentEntry struct {
	rows     int
	runnable func() (*runnable, error)
}

// get compiles outside the lock, so that a new number of rows holds up no other.
func (r *recent) get(rows int, compile func() (*runnable, error)) (*runnable, error) {
	return r.use(rows, compile).runnable()
}

func (r *recent) use(rows int, compile func() (*runnable, error)) (entry recentEntry) {
	r.Lock()
	defer r.Unlock()
	i := slices.IndexFunc(r.entries, func(e recentEntry) bool { return e.rows == rows })
	if i >= 0 {
		entry = r.entries[i]
		r.entries = slices.Delete(r.entries, i, i+1)
	} else {
		entry = recentEntry{rows, sync.OnceValues(compile)}
	}
	if r.entries = append(r.entries, entry); len(r.entries) > mostRecent {
		r.entries = slices.Delete(r.entries, 0, 1)
	}
	return entry
}
