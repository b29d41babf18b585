package conformance

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// program is a random step on small whole numbers, whose results are exact in any order, with the value of each instruction.
type program struct {
	*rig
	step   kernel.Fused
	values [][]float64
	// shape has the rows' axes and then the columns'.
	shape   []int
	results []kernel.Operand
	want    [][]float64
}

// checkPrograms mixes broadcasts, shifted views, reductions and writes over what has been read.
func checkPrograms(r *rig) {
	p := &program{rig: r, shape: []int{1 + r.rng.IntN(3), r.size(90), 1 + r.rng.IntN(5), r.size(130)}}
	p.step.Rows, p.step.Cols = p.shape[0]*p.shape[1], p.shape[2]*p.shape[3]
	makers := []func(){p.load, p.load, p.apply, p.apply, p.apply, p.sine, p.store, p.overwrite}
	switch r.rng.IntN(3) {
	case 0:
		makers = append(makers, p.reduceRows, p.reduceRows)
	case 1:
		p.step.Segment = p.shape[1]
		makers = append(makers, p.reduceColumns, p.reduceColumns, p.reduceColumns, p.reduceColumns)
	}
	p.load()
	for range r.rng.IntN(14) {
		makers[r.rng.IntN(len(makers))]()
	}
	p.store()
	for i, got := range r.run(&p.step, p.results...) {
		if !slices.Equal(got, p.want[i]) {
			r.t.Fatalf("result %d of %+v is wrong", i, p.step)
		}
	}
}

func (p *program) add(in kernel.Instr, values []float64) int {
	p.step.Code, p.values = append(p.step.Code, in), append(p.values, values)
	return len(p.values) - 1
}

// element returns an instruction that has a value for each element, mostly a late one.
func (p *program) element() int {
	for {
		if i := max(p.rng.IntN(len(p.values)), p.rng.IntN(len(p.values))); p.values[i] != nil && !p.step.Code[i].PerRow {
			return i
		}
	}
}

// whole returns an operand of small whole numbers.
func (p *program) whole(t mem.Type, shape ...int) kernel.Operand {
	o := p.operand(t, shape...)
	if p.rng.IntN(2) == 0 {
		o = p.dense(t, make([]float64, mem.Count(shape))...)
	}
	p.Device.Upload(p.buffers[o.Slot], encode(t, p.counting(p.buffers[o.Slot].Len, 9)))
	return o
}

// load reads one view of a new operand, or two that lie a row apart. Some of its axes repeat.
func (p *program) load() {
	stored := slices.Clone(p.shape)
	stored[1]++
	for axis := range stored {
		if p.rng.IntN(4) == 0 {
			stored[axis] = 1
		}
	}
	o := p.whole(p.floatType(), stored...)
	axes, ok := o.Layout.Split(stored...)
	if !ok || len(axes[1].Shape) > 1 {
		p.load()
		return
	}
	for axis, size := range stored {
		if size == 1 {
			axes[axis] = mem.Layout{Shape: []int{p.shape[axis]}, Strides: []int{0}}
		}
	}
	axes[1].Shape = p.shape[1:2]
	for shift := range 1 + p.rng.IntN(2) {
		o.Layout = mem.Join(shift*axes[1].Strides[0], axes...)
		p.add(kernel.Instr{Op: kernel.Load, At: o}, p.rig.values(o))
	}
}

func (p *program) mapped(fn pointwise.Fn, x, y int) int {
	values := make([]float64, len(p.values[x]))
	for i := range values {
		values[i] = fn.Eval(p.values[x][i], p.values[y][i])
	}
	return p.add(kernel.Instr{Op: kernel.Map, Fn: fn, X: x, Y: y, PerRow: p.step.Code[x].PerRow}, values)
}

func (p *program) apply() {
	fns := []pointwise.Fn{pointwise.Add, pointwise.Sub, pointwise.Max, pointwise.Min, pointwise.Neg, pointwise.Gt}
	p.mapped(fns[p.rng.IntN(len(fns))], p.element(), p.element())
}

// sine keeps only the sign, which is exact.
func (p *program) sine() {
	x := p.element()
	sine := p.mapped(pointwise.Sin, x, x)
	p.mapped(pointwise.Sign, sine, sine)
	p.values[sine] = nil
}

func (p *program) expect(in kernel.Instr, values []float64) {
	want := make([]float64, len(values))
	for i, x := range values {
		want[i] = rounded(in.At.Type, x)
	}
	p.results, p.want = append(p.results, in.At), append(p.want, want)
	p.add(in, nil)
}

func (p *program) store() {
	x := p.element()
	to := p.whole(p.floatType(), p.shape...)
	p.expect(kernel.Instr{Op: kernel.Store, X: x, At: to}, p.values[x])
	if p.rng.IntN(3) == 0 {
		p.add(kernel.Instr{Op: kernel.Load, At: to}, p.want[len(p.want)-1])
	}
}

// overwrite leaves the old value for later instructions.
func (p *program) overwrite() {
	x, at := p.element(), p.whole(p.floatType(), p.shape...)
	p.add(kernel.Instr{Op: kernel.Load, At: at}, p.rig.values(at))
	p.expect(kernel.Instr{Op: kernel.Store, X: x, At: at}, p.values[x])
}

func (p *program) reduction() pointwise.Fn {
	return []pointwise.Fn{pointwise.Add, pointwise.Max}[p.rng.IntN(2)]
}

// fold gives element i to the result of the number that into returns.
func fold(fn pointwise.Fn, values []float64, count int, into func(i int) int) []float64 {
	results := make([]float64, count)
	if fn == pointwise.Max {
		results = slices.Repeat([]float64{math.Inf(-1)}, count)
	}
	for i, x := range values {
		results[into(i)] = fn.Eval(results[into(i)], x)
	}
	return results
}

// reduceRows spreads a small number again, so that no later sum leaves fp32's whole numbers.
func (p *program) reduceRows() {
	fn, x, rows, cols := p.reduction(), p.element(), p.step.Rows, p.step.Cols
	row := p.add(kernel.Instr{Op: kernel.ReduceRows, Fn: fn, X: x, PerRow: true}, fold(fn, p.values[x], rows, func(i int) int { return i / cols }))
	if p.rng.IntN(2) == 0 {
		p.expect(kernel.Instr{Op: kernel.Store, X: row, PerRow: true, At: p.whole(p.floatType(), rows)}, p.values[row])
	}
	if fn == pointwise.Add || p.rng.IntN(2) == 0 {
		limit := p.whole(p.floatType(), rows)
		row = p.mapped(pointwise.Sub, p.mapped(pointwise.Sign, row, row), p.add(kernel.Instr{Op: kernel.Load, PerRow: true, At: limit}, p.rig.values(limit)))
	}
	spread := make([]float64, rows*cols)
	for i := range spread {
		spread[i] = p.values[row][i/cols]
	}
	p.add(kernel.Instr{Op: kernel.Spread, X: row}, spread)
}

func (p *program) reduceColumns() {
	fn, x, cols := p.reduction(), p.element(), p.step.Cols
	sums := fold(fn, p.values[x], p.shape[0]*cols, func(i int) int { return i/cols/p.step.Segment*cols + i%cols })
	p.expect(kernel.Instr{Op: kernel.ReduceColumns, Fn: fn, X: x, At: p.whole(p.floatType(), p.shape[0], cols)}, sums)
}
