package varying

import (
	"cmp"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Feed is an input that follows from the sizes alone.
type Feed struct {
	Port int
	Type mem.Type
	Kind Kind
	// Lengths is the sides of its shape.
	Lengths []*Length
	Start   *Length
	Numbers [3]float64
}

// Kind says what a feed holds.
type Kind uint8

// The kinds.
const (
	// Positions counts from Start. Without a length it is that one number.
	Positions Kind = iota
	// Triangle has its three numbers below, on and above the diagonal that ends in its last element.
	Triangle
	// padding is 0 at a position that a cache holds, and -Inf at one that is only room.
	padding
)

// positions returns that of each index along a length, or None where a cache has only room. The new ones follow the room.
func (p *Program) positions(l *Length, sizes Sizes) []int {
	count, past, room := l.At(sizes), 0, 0
	if p.isPadded(sizes) && l.equals(p.total) {
		past, room = sizes[p.Past], p.Room(sizes[p.Past])
	}
	all := make([]int, count+room-past)
	for i := range all {
		switch {
		case i < past:
			all[i] = i
		case i < room:
			all[i] = None
		default:
			all[i] = i - room + past
		}
	}
	return all
}

// Fill returns the elements of a feed in a run.
func (p *Program) Fill(f Feed, sizes Sizes) mem.Buffer {
	switch f.Type {
	case mem.Int:
		return mem.Of(f.Type, elements[int](p, f, sizes))
	case mem.F64:
		return mem.Of(f.Type, elements[float64](p, f, sizes))
	}
	return mem.Of(f.Type, elements[float32](p, f, sizes))
}

func elements[T int | float32 | float64](p *Program, f Feed, sizes Sizes) []T {
	if f.Lengths == nil {
		return []T{T(f.Start.At(sizes))}
	}
	rows := p.positions(f.Lengths[0], sizes)
	if f.Kind == Triangle {
		cols, shift := p.positions(f.Lengths[1], sizes), f.Lengths[1].At(sizes)-f.Lengths[0].At(sizes)
		all := make([]T, 0, len(rows)*len(cols))
		for _, row := range rows {
			for _, col := range cols {
				all = append(all, T(f.Numbers[1+cmp.Compare(col, row+shift)]))
			}
		}
		return all
	}
	all := make([]T, len(rows))
	for i, position := range rows {
		if f.Kind == Positions {
			all[i] = T(f.Start.At(sizes) + max(position, 0))
		} else if position == None {
			all[i] = T(f.Numbers[0])
		}
	}
	return all
}
