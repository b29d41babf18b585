package binding

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/checkpoint"
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/update"
)

// Load restores the state of a checkpoint. On an error it changes nothing.
func (m *Machine) Load(path string, named G.Nodes) error {
	if err := fetchOthers(m.inputs, nil); err != nil {
		return err
	}
	l := &loader{Machine: m, path: path}
	defer l.close()
	return m.with(func() error {
		if !m.inTeam() {
			if err := l.match(named); err != nil {
				return err
			}
			return l.commit()
		}
		team := m.training.Team
		if _, err := team.Meet(cluster.Load); err != nil {
			return err
		}
		if err := team.Check(l.match(named)); err != nil {
			return err
		}
		if err := team.Same([]string{"the checksum " + l.saved.Checksum()}); err != nil {
			return fmt.Errorf("%s is not the same file everywhere: %w", path, err)
		}
		return team.Check(l.commit())
	})
}

// loader is a checkpoint on its way into a machine.
type loader struct {
	*Machine
	path   string
	source *formats.Source
	saved  *checkpoint.Saved

	others  *others
	loading *state.Loading
	set     func() error
	// afresh is the solvers for which the file has another rule's state.
	afresh []string
	// data is the file's field of that name.
	data []string
}

func (l *loader) close() {
	if l.source != nil {
		l.source.Close()
	}
}

// match reads the file, and checks that it fits. It changes no state.
func (l *loader) match(named G.Nodes) (err error) {
	if l.source, err = formats.Open(l.path); err != nil {
		return err
	}
	if l.saved, err = checkpoint.Open(l.source.File); err == nil {
		err = l.fit(named)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", l.path, err)
	}
	return nil
}

func (l *loader) onlyEvaluates() bool {
	return !l.isStepped() && len(l.training.Optimizers) == 0 && (l.Config.VM.Eval || len(l.Params) == 0)
}

func (l *loader) fit(named G.Nodes) (err error) {
	saved := l.saved
	var rules []update.Rule
	if l.onlyEvaluates() {
		named = slices.Concat(named, l.inputsInFile(named))
	} else if rules, err = l.fitSolvers(); err != nil {
		return err
	}
	if l.others, err = l.othersOf(named); err != nil {
		return err
	}
	l.loading = l.training.NewLoading(rules)
	table := l.loading.Table
	if err := saved.Field(dataField, &l.data); err != nil {
		return err
	}
	table.Remove(l.data)
	table.Tensors = append(table.Tensors, l.others.table.Tensors...)
	saved.Renumber(table.Tensors)
	saved.NameStatistics(l.member.Norms)
	saved.NameStatistics(l.allNorms())
	if l.onlyEvaluates() {
		saved.DropSpareState(table)
	}
	if l.set, err = saved.Match(l.Engine.Host, table); err != nil {
		return err
	}
	var fixed map[string]string
	if err := saved.Field(fixedField, &fixed); err != nil || l.training.Shard.Rank > 0 { // the file has those of rank 0
		return err
	}
	return l.checkFixed(fixed, l.others.nodes)
}

// inputsInFile returns the further inputs that the file has a tensor for.
func (l *loader) inputsInFile(named G.Nodes) G.Nodes {
	var all []*state.Tensor
	for _, n := range l.inputs {
		all = append(all, newTensor(n))
	}
	l.saved.Renumber(all)
	return filter(l.inputs, func(n *G.Node) bool { return l.saved.Has(n.Name()) && !slices.Contains(named, n) })
}

func (l *loader) allNorms() (all []*state.Norm) {
	for _, n := range l.Norms() {
		all = append(all, state.NewNorm(n.Name, n.Running()))
	}
	return all
}

// fitSolvers returns the rule of each solver whose state is to be taken. It drops what the file has from
// solvers of other kinds than the machine's.
func (l *loader) fitSolvers() ([]update.Rule, error) {
	rules, given := l.saved.Rules(), l.solvers.given()
	if len(rules) > len(l.solvers.list) && !l.Config.ExpectsOwnSolver {
		return nil, fmt.Errorf("the checkpoint has the moments of more solvers than the machine's %d; give each to Wrap or Solver first, in the order in which they came, or use LoadWeights", len(l.solvers.list))
	}
	for number, known := range given {
		rule := known.state.Settings.Rule
		if number == len(rules) {
			rules = append(rules, rule)
		}
		if other := rules[number]; other != rule && other != update.Foreign {
			l.saved.DropSolver(number, other)
			l.afresh = append(l.afresh, known.state.Solver)
		}
		rules[number] = rule
	}
	return rules, nil
}

func (l *loader) commit() error {
	t, host := l.training, l.Engine.Host
	if err := l.makeValues(); err != nil {
		return err
	}
	err := l.set()
	loads.Add(1)
	if err != nil {
		return err
	}
	t.restoreUsage(l.data)
	var optimizers []*state.Optimizer
	for _, known := range l.solvers.given() {
		optimizers = append(optimizers, &known.state.Optimizer)
	}
	err = l.loading.Commit(t.Residence(), optimizers)
	for _, known := range l.solvers.list {
		err = errors.Join(err, known.state.lendLoaded(host, known, t.Restored().HasState()))
	}
	t.seededBy, t.machine = refTo(l.solvers), refTo(l.Machine)
	l.state.use(t)
	t.bequeathCheckpoint()
	for _, solver := range l.afresh {
		slog.Warn(startsAfresh, "path", l.path, "solver", solver)
	}
	return err
}

// makeValues gives memory to all that the file is read into.
func (l *loader) makeValues() (err error) {
	t := l.training
	if sharded := t.shardedWeights(); len(sharded) > 0 {
		defer l.forgetFirstValues()
		if err := divide(l.Engine.Host, sharded, true); err != nil {
			return err
		}
	}
	for _, g := range t.gradients {
		if nodes := g.weight.link.nodes(); !g.Weight.IsBound() && len(nodes) > 0 {
			err = errors.Join(err, ensureValue(nodes[0]), g.weight.read(t.Residence()))
		}
	}
	for _, w := range l.others.groups {
		err = errors.Join(err, w.makeValues(l.others.table))
	}
	return errors.Join(err, t.readGradients(true))
}
