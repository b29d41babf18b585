package main

import (
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
)

// batcher joins the requests that arrive while the model is busy. So a lone request never waits for others.
type batcher struct {
	// run is the model's.
	run             func(...G.Value) ([]G.Value, error)
	inputs, outputs []casting.Port
	mostRows        int
	requests        chan *request
}

type request struct {
	inputs, outputs []G.Value
	err             error
	// rows is 0 for a request that must run alone.
	rows int
	done chan struct{}
}

func newBatcher(model *casting.Model, mostRows int) *batcher {
	const waiting = 1024
	if model.CountsRows() {
		mostRows = 1
	}
	return &batcher{model.Run, model.Inputs(), model.Outputs(), mostRows, make(chan *request, waiting)}
}

// Run is that of the model. It needs work to be running.
func (b *batcher) Run(inputs ...G.Value) ([]G.Value, error) {
	r := &request{inputs: inputs, rows: b.rowsOf(inputs), done: make(chan struct{})}
	b.requests <- r
	<-r.done
	return r.outputs, r.err
}

// rowsOf returns 0 unless every port has one index for each row, and the values agree on their number.
func (b *batcher) rowsOf(inputs []G.Value) (rows int) {
	if slices.ContainsFunc(slices.Concat(b.inputs, b.outputs), func(p casting.Port) bool {
		return p.RowSize != 1 || slices.Contains(p.VaryingAxes, p.BatchAxis)
	}) {
		return 0
	}
	for i, p := range b.inputs {
		shape := inputs[i].Shape()
		if len(shape) != len(p.Shape) || i > 0 && shape[p.BatchAxis] != rows {
			return 0
		}
		rows = shape[p.BatchAxis]
	}
	return rows
}

// fit reports whether two requests differ only in their number of rows.
func (b *batcher) fit(x, y *request) bool {
	if x.rows == 0 || y.rows == 0 {
		return false
	}
	for i, p := range b.inputs {
		shape := y.inputs[i].Shape().Clone()
		if shape[p.BatchAxis] = x.rows; !slices.Equal(shape, x.inputs[i].Shape()) {
			return false
		}
	}
	return true
}

// work serves the requests, the oldest first, until their channel is closed.
func (b *batcher) work() {
	for first := range b.requests {
		for waiting := []*request{first}; len(waiting) > 0; {
			for len(b.requests) > 0 {
				waiting = append(waiting, <-b.requests)
			}
			batch, rows, rest := waiting[:1:1], waiting[0].rows, []*request(nil)
			for _, r := range waiting[1:] {
				if b.fit(batch[0], r) && rows+r.rows <= b.mostRows {
					batch, rows = append(batch, r), rows+r.rows
				} else {
					rest = append(rest, r)
				}
			}
			b.answer(batch, rows)
			waiting = rest
		}
	}
}

// answer runs each request alone if they fail together, so that only the bad one gets the error.
func (b *batcher) answer(batch []*request, rows int) {
	isAnswered := len(batch) > 1 && b.runTogether(batch, rows) == nil
	for _, r := range batch {
		if !isAnswered {
			r.outputs, r.err = b.run(r.inputs...)
		}
		close(r.done)
	}
}

func (b *batcher) runTogether(batch []*request, rows int) error {
	var inputs []G.Value
	for i, p := range b.inputs {
		joined, first := withRows(batch[0].inputs[i], p.BatchAxis, rows), 0
		for _, r := range batch {
			copyRows(joined, first, r.inputs[i], 0, p.BatchAxis, r.rows)
			first += r.rows
		}
		inputs = append(inputs, joined)
	}
	outputs, err := b.run(inputs...)
	for i, joined := range outputs {
		axis, first := b.outputs[i].BatchAxis, 0
		for _, r := range batch {
			r.outputs = append(r.outputs, withRows(joined, axis, r.rows))
			copyRows(r.outputs[i], 0, joined, first, axis, r.rows)
			first += r.rows
		}
	}
	return err
}

// withRows returns zeros that are like a value, but for one side.
func withRows(like G.Value, axis, rows int) G.Value {
	shape := like.Shape().Clone()
	shape[axis] = rows
	return tensor.New(tensor.Of(like.Dtype()), tensor.WithShape(shape...))
}

func copyRows(to G.Value, toRow int, from G.Value, fromRow, axis, rows int) {
	dst, src := reflect.ValueOf(to.Data()), reflect.ValueOf(from.Data())
	inner := 1
	for _, side := range from.Shape()[axis+1:] {
		inner *= side
	}
	for outer := range src.Len() / inner / from.Shape()[axis] {
		at, source := (outer*to.Shape()[axis]+toRow)*inner, (outer*from.Shape()[axis]+fromRow)*inner
		reflect.Copy(dst.Slice(at, at+rows*inner), src.Slice(source, source+rows*inner))
	}
}
