//go:build !oldgorgonia

package differential

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
)

// program plays a script on one rank, and notes all that it reads.
type program struct {
	*script
	rank *clustertest.Rank
	// changed says that it has our lines, and not gorgonia's.
	changed bool
	folder  string

	// net is the graph that it works on. sharing is the open ones with the same tensors, and nets is all.
	*net
	sharing, nets []*net
	trainer       *machine
	solvers       []*solver
	// kept is results that the program holds on to.
	kept []G.Value

	// midStep says that there has been a run since the last step.
	midStep, hasStepped, hasForked bool
	hasUsedOurStep                 bool
	files                          int

	// doing is the action in progress, and choices what decides its details.
	doing   string
	choices *rand.Rand
	record
}

// record is what a program has done and read.
type record struct {
	done     []string
	readings []reading
	failure  error
}

type reading struct {
	what string
	// form is the Go types and the shape.
	form     string
	elements []float64
	// pooled says that only the mean over the ranks is defined, since they may not have exchanged it yet.
	pooled bool
}

// check ends a program. Ranks are goroutines, which may not end a test.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

// play returns the record of each rank.
func (s *script) play(changed bool, folder string) []record {
	records := make([]record, s.ranks)
	clustertest.Run(s.ranks, func(rank *clustertest.Rank) {
		p := &program{script: s, rank: rank, changed: changed, folder: folder}
		defer func() {
			if r := recover(); r != nil {
				p.failure = fmt.Errorf("%s: %v", p.doing, r)
			}
			records[rank.Rank()] = p.record
		}()
		p.playMoves()
	})
	return records
}

func (p *program) playMoves() {
	p.begin("the start", 0)
	for _, kind := range p.solverKinds {
		p.solvers = append(p.solvers, newSolver(kind))
	}
	p.start(p.newWeight)
	for i, m := range p.moves {
		if m.ready != nil && !m.ready(p) {
			continue
		}
		p.begin(fmt.Sprintf("move %d, %s", i, m.name), m.seed)
		m.do(p)
		p.look()
		p.done = append(p.done, m.name)
	}
	for _, cost := range p.kept {
		p.note("a cost that was kept", cost)
	}
	for _, n := range p.nets {
		n.closeMachines()
	}
}

// begin gives each move choices of its own, so that it stays the same when others are left out.
func (p *program) begin(doing string, seed uint64) {
	p.doing = doing
	p.choices = rand.New(rand.NewPCG(seed, 0))
}

func (p *program) choose(n int) int { return p.choices.IntN(n) }

func oneOf[T any](p *program, all []T) T { return all[p.choose(len(all))] }

func (p *program) newWeight(_ int, shape []int) G.Value {
	return someValue(p.dtype, p.choose(1e6), shape)
}

// newData differs between the ranks.
func (p *program) newData() G.Value {
	rows := 3
	if p.sliced {
		rows = 6
	}
	return someValue(p.dtype, p.choose(1e6)+p.rank.Rank(), []int{rows, 3})
}

func (p *program) note(what string, v G.Value) {
	r := reading{what: p.doing + ": " + what, form: "nil"}
	if v != nil {
		r.form = fmt.Sprintf("%T of %T, %v", v, v.Data(), []int(v.Shape()))
		r.elements = elementsOf(v)
	}
	p.readings = append(p.readings, r)
}

func (p *program) notePooled(what string, v G.Value) {
	p.note(what, v)
	p.readings[len(p.readings)-1].pooled = true
}

// look reads all that a plain stock machine leaves intact.
func (p *program) look() {
	p.note("the cost", p.cost.Value())
	p.note("what was read", p.read)
	p.note("the data", p.data.Value())
	if p.dataHasGradient {
		p.note("the gradient of the data", must(p.data.Grad()))
	}
	if p.changed && p.sharding == 3 {
		check(p.ourTrainer().Download())
	}
	for i, w := range p.params {
		if p.note(w.Name(), w.Value()); p.sharding > 1 { // whose gradients show only in the steps
			continue
		}
		p.notePooled("the gradient of "+w.Name(), must(w.Grad()))
		p.notePooled("the gradient node of "+w.Name(), p.grads[i].Value())
	}
	for _, statistic := range p.statistics() {
		p.notePooled("a running statistic", statistic)
	}
}

// firstDifference returns nil if the ranks have read the same, within a share of each value's size.
func firstDifference(want, got []record, tolerance float64) error {
	for i := range want[0].readings {
		for rank := range want {
			if i >= len(got[rank].readings) {
				return fmt.Errorf("rank %d failed in %w", rank, got[rank].failure)
			}
			if w, g := want[rank].readings[i], got[rank].readings[i]; w.form != g.form {
				return fmt.Errorf("%s is %s on rank %d, and %s on stock", w.what, g.form, rank, w.form)
			}
		}
		for rank := range want {
			if w, g := elementsAt(want, rank, i), elementsAt(got, rank, i); !isNear(w, g, tolerance) {
				return fmt.Errorf("%s is\n%v on rank %d, and\n%v on stock", want[rank].readings[i].what, g, rank, w)
			}
		}
	}
	for _, r := range got {
		if r.failure != nil {
			return r.failure
		}
	}
	return nil
}

func elementsAt(ranks []record, rank, i int) []float64 {
	own := ranks[rank].readings[i]
	if !own.pooled {
		return own.elements
	}
	means := make([]float64, len(own.elements))
	for _, r := range ranks {
		for j, x := range r.readings[i].elements {
			means[j] += x / float64(len(ranks))
		}
	}
	return means
}

func isNear(want, got []float64, tolerance float64) bool {
	size := max(1, array{data: want}.largest())
	return slices.EqualFunc(want, got, func(w, g float64) bool { return math.Abs(w-g) <= tolerance*size })
}
