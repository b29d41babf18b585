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
	held []Tensor
}

// Tensor is dense. A cache's shape has room at the end of its axis, which holds zeros.
type Tensor struct {
	Buffer mem.Buffer
	Shape  []int
}

// NewTensor returns zeros.
func NewTensor(t mem.Type, shape []int) (Tensor, error) {
	if err := mem.CheckRoom(mem.Count(shape) * t.Size()); err != nil {
		return Tensor{}, err
	}
	return Tensor{mem.Alloc(t, mem.Count(shape)), shape}, nil
}

// Input returns the state of a number, which must have the shape that a run needs.
func (s *State) Input(number int, t mem.Type, shape []int) (Tensor, error) {
	if s.held == nil {
		return NewTensor(t, shape)
	}
	if held := s.held[number]; !slices.Equal(held.Shape, shape) {
		return held, fmt.Errorf("it has the shape %v, but these inputs need %v; the runs of one state must have the same rows and sizes", held.Shape, shape)
	}
	return s.held[number], nil
}

// Advance takes the inputs and outputs that a run had for the states. It changes nothing if it fails.
func (m *Model) Advance(s *State, before, after []Tensor) error {
	next, added := slices.Clone(after), 0
	for i, state := range m.States {
		if state.Axis == varying.None {
			continue
		}
		added = after[i].Shape[state.Axis]
		var err error
		if next[i], err = m.withRoom(before[i], state.Axis, m.Varying.Room(s.Past+added)); err != nil {
			return err
		}
	}
	for i, state := range m.States {
		if state.Axis != varying.None {
			m.write(next[i], state.Axis, s.Past, after[i])
		}
	}
	s.held = next
	s.Past += added
	return nil
}

func (m *Model) withRoom(cache Tensor, axis, room int) (Tensor, error) {
	if cache.Shape[axis] == room {
		return cache, nil
	}
	shape := slices.Clone(cache.Shape)
	shape[axis] = room
	larger, err := NewTensor(cache.Buffer.Type, shape)
	if err == nil && cache.Buffer.Len > 0 {
		m.write(larger, axis, 0, cache)
	}
	return larger, err
}

// write puts a part in a cache, from a position on.
func (m *Model) write(cache Tensor, axis, first int, part Tensor) {
	to := mem.Dense(cache.Shape...)
	to.Shape, to.Offset = part.Shape, first*to.Strides[axis]
	m.engine.Host.Copy(mem.View{Buffer: cache.Buffer, Layout: to}, mem.View{Buffer: part.Buffer, Layout: mem.Dense(part.Shape...)})
}
