//go:build !oldgorgonia

package differential

import (
	encoding "encoding/binary"
	"io"
	"log"
	"runtime"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

type optionSet struct {
	name string
	of   func(n *net) []G.VMOpt
}

func (o optionSet) String() string { return o.name }

const someDuals = "some duals"

var optionSets = []optionSet{
	{"none", func(*net) []G.VMOpt { return nil }},
	{"all duals", func(*net) []G.VMOpt { return []G.VMOpt{G.BindDualValues()} }},
	{"the weights' duals", func(n *net) []G.VMOpt { return []G.VMOpt{G.BindDualValues(n.params...)} }},
	{someDuals, func(n *net) []G.VMOpt { return []G.VMOpt{G.BindDualValues(n.params[0], n.out), G.WithNaNWatch()} }},
	{"logging", func(*net) []G.VMOpt {
		return []G.VMOpt{G.WithLogger(log.New(io.Discard, "", 0)), G.WithWatchlist()}
	}},
}

type machine struct {
	G.VM
	machineKind
	// training is the mode of its batch norm.
	training bool
}

type machineKind struct {
	options optionSet
	eval    bool
	// stock says that the changed program has left this one as it was.
	stock bool
}

func (p *program) addMachine(kind machineKind) *machine {
	m := &machine{machineKind: kind, training: !kind.eval}
	opts := kind.options.of(p.net)
	if kind.eval {
		opts = append(opts, G.EvalMode())
	}
	opts = append(opts, ampgorgonia.VMOpt(ampgorgonia.WithPrecision(p.dtype), ampgorgonia.WithCluster(p.rank), ampgorgonia.WithSharding(p.sharding)))
	if p.changed && !kind.stock {
		m.VM = ampgorgonia.NewTapeMachine(p.g, opts...)
	} else {
		m.VM = p.newStockMachine(opts)
	}
	if !kind.eval {
		for _, earlier := range p.machines {
			earlier.training = earlier.training || !earlier.eval // as on stock, that ends a SetTraining(false)
		}
		p.trainer = m
	}
	p.machines = append(p.machines, m)
	return m
}

// newStockMachine lets only the first reset the batch norm's statistics.
func (n *net) newStockMachine(opts []G.VMOpt) G.VM {
	if n.cost.Value() != nil {
		defer n.keepStatistics()()
	}
	vm := G.NewTapeMachine(n.g, opts...)
	runtime.SetFinalizer(vm, nil) // with which Go would never collect the cycle through the program
	return vm
}

func (n *net) closeMachines() {
	for _, m := range n.machines {
		check(m.Close())
	}
	n.machines = nil
}

func (p *program) run(m *machine) {
	m.Reset()
	if !p.changed {
		p.setMode(m.training) // stock has one mode for all machines
	}
	check(m.RunAll())
	p.midStep = true
	if !p.changed && p.ranks > 1 {
		p.averageOverRanks()
	}
	p.kept = append(p.kept, p.cost.Value())
	p.look()
}

// averageOverRanks makes the stock programs of all ranks one program, which has their mean gradient.
func (p *program) averageOverRanks() {
	values := p.statistics()
	for _, w := range p.params {
		values = append(values, must(w.Grad()))
	}
	for _, v := range values {
		own := elementsOf(v)
		sent := must(encoding.Append(nil, encoding.LittleEndian, own))
		received := make([]byte, p.ranks*len(sent))
		p.rank.AllGather(received, sent)
		all := make([]float64, p.ranks*len(own))
		must(encoding.Decode(received, encoding.LittleEndian, all))
		means := make([]float64, len(own))
		for i, x := range all {
			means[i%len(own)] += x / float64(p.ranks)
		}
		overwrite(v, means)
	}
}

// traced returns a copy of the graph after the run that m is about to make, with every node's value.
// A plain stock machine writes over those.
func (p *program) traced(m *machine) *net {
	twin := newNet(p.script, must(G.CloneValue(p.data.Value())), p.cloned)
	if p.sliced {
		twin.moveSlice(p.firstRow)
	}
	vm := G.NewTapeMachine(twin.g, G.TraceExec())
	twin.setMode(m.training)
	twin.copyStatisticsFrom(p.net)
	check(vm.RunAll())
	return twin
}

// hasDual reports whether the node's gradient is a sum of its own, and not the value of another node.
func hasDual(n *G.Node) bool {
	gradient, err := n.Grad()
	return err == nil && (n.Deriv() == nil || gradient != n.Deriv().Value())
}
