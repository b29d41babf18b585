package onnx

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/varying"
)

func (e *exporter) followsBatch(n int) bool { return e.rows > 0 && n != 0 && n%e.rows == 0 }

// lengthOf returns the one that a number of the graph stands for, or nil.
func (e *exporter) lengthOf(n int) *varying.Length {
	if e.probe == nil {
		return nil
	}
	return e.probe.Lengths[n]
}

func (e *exporter) varies(n int) bool { return e.followsBatch(n) || e.lengthOf(n) != nil }

func (e *exporter) hasLength(shape []int) bool {
	return slices.ContainsFunc(shape, func(side int) bool {
		return e.lengthOf(side) != nil || e.followsBatch(side) && e.lengthOf(side/e.rows) != nil
	})
}

// label is what a port calls a side.
func (e *exporter) label(side int) any {
	switch {
	case side == e.rows:
		return "batch"
	case e.followsBatch(side):
		return fmt.Sprint(e.label(side/e.rows), "*batch")
	case e.varies(side):
		return e.lengthOf(side).String()
	}
	return side
}

// size returns a vector with the number that one of the graph is in a run.
func (e *exporter) size(n int) string {
	switch {
	case n == e.rows && n > 0:
		return e.countRows()
	case e.followsBatch(n):
		return e.op("Mul", []string{e.countRows(), e.size(n / e.rows)})
	case e.varies(n):
		return e.length(e.lengthOf(n))
	}
	return e.ints(n)
}

func (e *exporter) sizes(numbers ...int) string {
	if !slices.ContainsFunc(numbers, e.varies) {
		return e.ints(numbers...)
	}
	var parts []string
	for _, n := range numbers {
		parts = append(parts, e.size(n))
	}
	return e.join(parts)
}

func (e *exporter) join(vectors []string) string {
	if len(vectors) == 1 {
		return vectors[0]
	}
	return e.op("Concat", vectors, attribute{"axis", 0})
}

// count returns the number of elements in a shape.
func (e *exporter) count(shape []int) string {
	return e.op("ReduceProd", []string{e.sizes(append([]int{1}, shape...)...)})
}

func (e *exporter) side(input tensor, axis int) string {
	return e.op("Shape", []string{input.name}, attribute{"start", axis}, attribute{"end", axis + 1})
}

func (e *exporter) length(l *varying.Length) string {
	if p := e.varying; l.Free == p.Past && l.Free != varying.None {
		cache := p.States[slices.IndexFunc(p.States, func(s varying.State) bool { return s.Axis != varying.None })]
		return e.side(e.ports[cache.Input], cache.Axis)
	} else if l.Free != varying.None {
		return e.side(e.ports[p.Readers[l.Free].Port], p.Readers[l.Free].Axis)
	}
	total := e.ints(l.Offset)
	for _, t := range l.Terms {
		product := e.ints(t.Factor)
		for _, x := range t.Lengths {
			product = e.op("Mul", []string{product, e.length(x)})
		}
		total = e.op("Add", []string{total, product})
	}
	if l.Divisor == 1 {
		return total
	}
	return e.op("Div", []string{total, e.ints(l.Divisor)})
}

// upTo returns a vector that counts from 0.
func (e *exporter) upTo(count string) string {
	scalar := func(n int) string { return e.constant(mem.Of(mem.Int, []int{n})) }
	return e.op("Range", []string{scalar(0), e.op("Squeeze", []string{count}), scalar(1)})
}

func (e *exporter) column(vector string) string {
	return e.op("Unsqueeze", []string{vector, e.ints(1)})
}

func (e *exporter) feed(f varying.Feed) tensor {
	var shape []int
	for _, l := range f.Lengths {
		shape = append(shape, l.At(e.probe.Sizes))
	}
	if f.Kind == varying.Positions {
		return e.cast(plain(e.op("Add", []string{e.upTo(e.length(f.Lengths[0])), e.length(f.Start)}), mem.Int, shape), f.Type)
	}
	fromEnd := func(l *varying.Length) string { return e.op("Sub", []string{e.upTo(e.length(l)), e.length(l)}) }
	side := e.op("Sign", []string{e.op("Sub", []string{fromEnd(f.Lengths[1]), e.column(fromEnd(f.Lengths[0]))})})
	numbers := e.cast(plain(e.constant(mem.Of(mem.F64, f.Numbers[:]), 3), mem.F64, []int{3}), f.Type)
	return plain(e.op("Gather", []string{numbers.name, e.op("Add", []string{side, e.ints(1)})}), f.Type, shape)
}
