package ampgorgonia

import (
	"errors"
	"fmt"
	"hash/crc32"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/train"
)

// runInTeam averages the gradients if a step is likely to follow: if the window is as long as the last
// one. A wrong guess costs only time, since the mean of a mean and further gradients is the mean of all.
func (m *Machine) runInTeam() error {
	t := m.trainer
	if !t.Open {
		t.team.culprit = t.team.Rank()
	}
	t.WindowRuns++
	t.Unaveraged = true
	if t.hasSolver() && t.WindowRuns < t.UsualRuns {
		return m.run()
	}
	a := m.newAveraging()
	if m.mayRepeatRun() || !m.place.device.SharesHostMemory() {
		err := m.run()
		return m.meetAndAverage(a, err)
	}
	finish := a.alongside(m.program)
	err := m.compute()
	if err := finish(); err != nil {
		return err
	}
	if err == nil {
		err = m.judge()
	}
	return m.conclude(err)
}

func (m *Machine) meetAndAverage(a *averaging, own error) error {
	if _, err := a.Meet(cluster.Average); err != nil {
		return err
	}
	return m.average(a, own)
}

// average takes any error of this rank's run.
func (m *Machine) average(a *averaging, own error) error {
	if err := a.compare(); err != nil {
		return err
	}
	return m.conclude(errors.Join(own, a.exchange(func(int) {})))
}

// conclude makes the ranks' states equal, once their gradients are.
func (m *Machine) conclude(own error) error {
	t := m.trainer
	t.Unaveraged = false
	if err := m.agree(own); err != nil {
		return err
	}
	if t.Overflow {
		t.clearGradients(m.place.residence)
	}
	if !t.eval {
		t.AverageStatistics(t.team.Group, m.place.host, t.norms())
	}
	return nil
}

// meet waits until all ranks have come for the same purpose, with their gradients averaged.
func (m *Machine) meet(purpose cluster.Purpose) error {
	for {
		own := purpose
		if m.trainer.Unaveraged {
			own = cluster.Average
		}
		next, err := m.trainer.team.Meet(own)
		if err != nil || next == purpose {
			return err
		}
		if err := m.average(m.newAveraging(), nil); err != nil {
			m.trainer.clearGradients(m.place.residence)
			return err
		}
	}
}

// averaging is one exchange of the gradients. It touches no node, so another goroutine may run it.
type averaging struct {
	*cluster.Group
	place     *place
	members   []member
	gradients []mem.View
	// lines is what must be equal on all ranks.
	lines []string
}

func (m *Machine) newAveraging() *averaging {
	t := m.trainer
	a := &averaging{Group: t.team.Group, place: m.place, members: t.members()}
	for _, member := range a.members {
		if _, bound := member.gradient.Get(); !bound {
			member.gradient.Set(mem.Buffer{})
		}
		gradient, _ := member.gradient.Get()
		weight, _ := member.weight.Get()
		a.gradients = append(a.gradients, gradient)
		a.lines = append(a.lines, fmt.Sprintf("%s, with the checksum %08x and a gradient of %v", describe(member.weight), sampleOf(weight), gradient.Type))
	}
	m.model.Sync()
	for _, norm := range t.norms() {
		a.lines = append(a.lines, describe(norm.Rows()[train.Mean]))
	}
	return a
}

// sampleOf is a checksum of a few elements. It shows a weight that one rank has loaded or edited alone.
func sampleOf(v mem.View) (sum uint32) {
	const samples = 16
	for i := 0; v.Data != nil && i < v.Layout.Count(); i += 1 + v.Layout.Count()/samples {
		sum = crc32.Update(sum, crc32.IEEETable, mem.As[byte](v.Slice(v.Layout.At(i), 1)))
	}
	return sum
}

func (a *averaging) compare() error {
	if err := a.Same(a.lines); err != nil {
		return fmt.Errorf("the ranks' weights differ: %w; change weights alike on all ranks, and if that is data, name the weights with G.BindDualValues", err)
	}
	return nil
}

func (a *averaging) exchange(await func(index int)) error {
	host := a.place.host.WithThreads(1) // the others are busy with the backward pass
	return a.place.residence.Edit(a.gradients, func(gradients []mem.Buffer) { a.Average(host, gradients, await) })
}

// alongside exchanges each bucket as soon as the next run has finished its gradients. The function that
// it returns waits for the end.
func (a *averaging) alongside(p *program) (finish func() error) {
	lastSteps := map[*G.Node]int{}
	for i, n := range p.model.Params {
		lastSteps[p.model.Original(n)] = p.current.lastSteps[p.current.module.GradientPorts[i]]
	}
	ready, released := make(chan struct{}, len(a.members)), 0
	p.afterStep = func(step int) {
		for ; released < len(a.members) && lastSteps[a.members[released].node] <= step; released++ {
			ready <- struct{}{}
		}
	}
	done := make(chan error)
	a.SetBackground(true)
	go func() { done <- a.inTurn(ready) }()
	return func() error {
		p.afterStep = nil
		close(ready)
		a.SetBackground(false)
		return <-done
	}
}

// inTurn gets a signal for each gradient that is ready.
func (a *averaging) inTurn(ready <-chan struct{}) error {
	if _, err := a.Meet(cluster.Average); err != nil {
		return err
	}
	if err := a.compare(); err != nil {
		return err
	}
	arrived := 0
	return a.exchange(func(index int) {
		for ; arrived <= index; arrived++ {
			<-ready
		}
	})
}
