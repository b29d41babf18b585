package train

import (
	"fmt"
	"io"
	"slices"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/scaler"
)

// SaveTogether is SaveCheckpoint for all the ranks of a group. Rank 0 writes the file, and asks for the
// shards of one row at a time, so that no rank ever holds all the state.
func (t Table) SaveTogether(g *cluster.Group, host kernel.Backend, path string) error {
	rows, err := t.distinct()
	if err := g.Check(err); err != nil {
		return err
	}
	rows = slices.DeleteFunc(rows, func(row Row) bool {
		_, filled := row.Get()
		return !row.Sharded || !filled
	})
	var lines []string
	for _, row := range rows {
		view, _ := row.Get()
		lines = append(lines, fmt.Sprintf("the state %q of %v%v", store.WithoutIDs(row.Name), view.Type, row.Shape))
	}
	if err := g.Same(lines); err != nil {
		return err
	}

	const done = -1
	// serve returns all the elements of the row that rank 0 asks for, or false if that is done.
	serve := func(index int) (mem.Buffer, bool) {
		request := []int{index}
		if g.Spread([]mem.Buffer{mem.Of(mem.Int, request)}); request[0] == done {
			return mem.Buffer{}, false
		}
		return rows[request[0]].joined(g), true
	}
	if g.Rank() > 0 {
		for more := true; more; {
			_, more = serve(done)
		}
		return g.Check(nil)
	}
	err = t.saveCheckpoint(host, path, func(name string, w io.Writer) error {
		whole, _ := serve(slices.IndexFunc(rows, func(row Row) bool { return row.Name == name }))
		return store.Bytes(mem.As[byte](whole))(w)
	})
	serve(done)
	return g.Check(err)
}

func (row Row) joined(g *cluster.Group) mem.Buffer {
	own, _ := row.Get()
	whole := mem.Alloc(own.Type, mem.Count(row.Shape))
	if first, count := g.Shard().Span(whole.Len); count > 0 {
		copy(mem.As[byte](whole.Slice(first, count)), mem.As[byte](own.Buffer))
	}
	g.Complete([]mem.Buffer{whole})
	return whole
}

// AverageStatistics gives the batch norms the mean of all ranks' running statistics. A skipped step
// takes that back too.
func (p *Progress) AverageStatistics(g *cluster.Group, host kernel.Backend, norms []Norm) {
	var statistics, widened []mem.Buffer
	for _, norm := range norms {
		for _, statistic := range norm.Running {
			// In fp32, the mean of three equal numbers can be another.
			wide := mem.Alloc(mem.F64, statistic.Len)
			host.Copy(wide.Whole(), statistic.Whole())
			statistics, widened = append(statistics, statistic), append(widened, wide)
		}
	}
	g.Average(host, widened, func(int) {})
	p.undo.record(statistics, func() {
		for i, statistic := range statistics {
			host.Copy(statistic.Whole(), widened[i].Whole())
		}
	})
}

// Standing is what the ranks must agree on before they decide a step.
type Standing struct {
	Window
	Runs            uint64
	Scaler          scaler.State
	Healed, Widened []string
}

// Standing returns this rank's.
func (p *Progress) Standing() Standing {
	s := Standing{Window: p.Window, Runs: p.Runs, Healed: p.Healed, Widened: p.Widened}
	if p.Scaling != nil {
		s.Scaler = p.Scaling.State()
	}
	return s
}

// Adopt makes p as if it had taken the runs of all ranks.
func (p *Progress) Adopt(all []Standing) error {
	open := slices.ContainsFunc(all, func(s Standing) bool { return s.Open })
	p.Window, p.Healed, p.Widened = Window{Open: open}, nil, nil
	lowest := all[0].Scaler
	for _, s := range all {
		p.Ran, p.Runs = p.Ran || s.Ran, max(p.Runs, s.Runs)
		if s.Open == open { // or else its flags are from an earlier window
			p.Overflow, p.TooLarge, p.Cured = p.Overflow || s.Overflow, p.TooLarge || s.TooLarge, p.Cured || s.Cured
		}
		if s.Scaler.Scale < lowest.Scale {
			lowest = s.Scaler
		}
		p.Healed, p.Widened = union(p.Healed, s.Healed), union(p.Widened, s.Widened)
	}
	if p.Scaling == nil {
		return nil
	}
	return p.Scaling.Restore(lowest)
}

func union(names, more []string) []string {
	if names == nil || slices.Equal(names, more) {
		return slices.Clone(more)
	}
	for _, name := range more {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
