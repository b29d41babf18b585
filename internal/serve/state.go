package serve

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/varying"
)

// State is what one caller's runs hand on. A new one holds zeros, and empty caches.
type State struct {
	// Past is the number of positions in the caches.
	Past int
	// keeper is nil before the first run.
	keeper *keeper
}

// Form is that of a dense tensor.
type Form struct {
	Type  mem.Type
	Shape []int
}

// Carried is one of the values of a state, as a run reads and writes it. A cache's shape has room at the end of its
// axis, which holds zeros, and the run writes only what is appended.
type Carried struct {
	Name          string
	Before, After Form
}

type tensor struct {
	buffer mem.Buffer
	shape  []int
}

// keeper owns the memory of a state.
type keeper struct {
	place
	// held is what a run reads, and written where it writes.
	held, written []tensor
}

// place is the host, or an accelerator.
type place interface {
	// alloc returns zeros.
	alloc(t mem.Type, n int) (mem.Buffer, error)
	free(mem.Buffer)
	copy(all []copying) error
	bind(p *program, port int, b mem.Buffer)
	close()
}

type copying struct {
	to   mem.View
	from mem.Buffer
}

// within returns the copying of a part into a cache, from a position on.
func within(cache tensor, axis, first int, part tensor) copying {
	to := mem.Dense(cache.shape...)
	to.Shape, to.Offset = part.shape, first*to.Strides[axis]
	return copying{mem.View{Buffer: cache.buffer, Layout: to}, part.buffer.Slice(0, to.Count())}
}

func (k *keeper) newTensor(f Form) (tensor, error) {
	buffer, err := k.alloc(f.Type, mem.Count(f.Shape))
	return tensor{buffer, f.Shape}, err
}

func (k *keeper) freeAll(all []tensor) {
	for _, t := range all {
		k.free(t.buffer)
	}
}

// release frees all memory.
func (k *keeper) release() {
	k.freeAll(slices.Concat(k.held, k.written))
	k.held, k.written = nil, nil
	k.close()
}

// prepare gives the state the tensors that a run needs.
func (k *keeper) prepare(carried []Carried) error {
	if k.held == nil {
		k.held, k.written = make([]tensor, len(carried)), make([]tensor, len(carried))
	}
	for i, c := range carried {
		if err := k.prepareOne(&k.held[i], &k.written[i], c); err != nil {
			return fmt.Errorf("state %q: %w", c.Name, err)
		}
	}
	return nil
}

func (k *keeper) prepareOne(held, written *tensor, c Carried) (err error) {
	if held.shape == nil && held.buffer.Len == 0 {
		if *held, err = k.newTensor(c.Before); err != nil {
			return err
		}
	}
	if !slices.Equal(held.shape, c.Before.Shape) {
		return fmt.Errorf("it has the shape %v, but these inputs need %v; the runs of one state must have the same rows and sizes", held.shape, c.Before.Shape)
	}
	if written.shape = c.After.Shape; written.buffer.Len != mem.Count(c.After.Shape) {
		k.free(written.buffer)
		*written, err = k.newTensor(c.After)
	}
	return err
}

// advance takes in what a run has written. It changes nothing if memory runs out.
func (m *Model) advance(s *State) error {
	k, added := s.keeper, 0
	var copies []copying
	var made, outgrown []tensor
	next := slices.Clone(k.held)
	for i, state := range m.States {
		held, written := k.held[i], k.written[i]
		if state.Axis == varying.None {
			copies = append(copies, copying{held.buffer.Whole(), written.buffer})
			continue
		}
		added = written.shape[state.Axis]
		shape := slices.Clone(held.shape)
		if shape[state.Axis] = m.Varying.Room(s.Past + added); !slices.Equal(shape, held.shape) {
			var err error
			if next[i], err = k.newTensor(Form{held.buffer.Type, shape}); err != nil {
				k.freeAll(made)
				return err
			}
			made, outgrown = append(made, next[i]), append(outgrown, held)
			copies = append(copies, within(next[i], state.Axis, 0, held))
		}
		copies = append(copies, within(next[i], state.Axis, s.Past, written))
	}
	if err := k.copy(slices.DeleteFunc(copies, func(c copying) bool { return c.from.Len == 0 })); err != nil {
		k.freeAll(made)
		return err
	}
	k.freeAll(outgrown)
	k.held = next
	s.Past += added
	return nil
}

// onHost is the place of the states that the garbage collector frees.
type onHost struct{ *Model }

func (h onHost) alloc(t mem.Type, n int) (mem.Buffer, error) { return h.engine.Host.Alloc(t, n) }
func (onHost) free(mem.Buffer)                               {}
func (onHost) close()                                        {}
func (onHost) bind(p *program, port int, b mem.Buffer)       { p.Bind(port, b) }

func (h onHost) copy(all []copying) error {
	for _, c := range all {
		if c.to.Type == c.from.Type && c.to.Layout.IsDense() { // which keeps every bit of any type
			copy(mem.As[byte](c.to.Slice(c.to.Layout.Offset, c.from.Len)), mem.As[byte](c.from))
		} else {
			h.engine.Host.Copy(c.to, mem.View{Buffer: c.from, Layout: mem.Dense(c.to.Layout.Shape...)})
		}
	}
	return nil
}
