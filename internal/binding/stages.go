package binding

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/parallel"
	"github.com/ampgorgonia/amp/internal/state"
)

// sharding is what a machine has found to be sharded in its graph.
type sharding struct {
	// gathered is the inputs that its programs gather.
	gathered nodeSet
	// withoutGrad is the parameters whose nodes show no gradient. A machine that does not train leaves those out.
	withoutGrad nodeSet
}

// stage is ZeRO's for the weights that the machine trains.
func (m *Machine) stage() int {
	if m.inTeam() {
		return max(1, m.Config.Stage)
	}
	return 1
}

// trains is false for a machine that leaves sharded gradients alone.
func (m *Machine) trains() bool { return !m.guest && (!m.Config.VM.Eval || m.stage() > 1) }

// stageOf returns the one that the machine wants for a parameter.
func (m *Machine) stageOf(g *gradient) int {
	if m.stage() == 1 || g.Role != state.Common || !parallel.Shardable(mem.Count(g.Weight.Shape), m.Config.Group.Size()) {
		return 1
	}
	return m.stage()
}

// assignStages shards the gradients. The weights follow when the ranks next meet.
func (m *Machine) assignStages() error {
	if !m.trains() || m.stage() == 1 && !anySharded.Load() {
		return nil
	}
	for i, n := range m.Params {
		g := m.gradients[i]
		g.weight.findShards()
		wanted, present := m.stageOf(g), g.weight.stage
		if g.weight.shards != nil {
			present = 3
		}
		switch {
		case present > 1 && present != wanted:
			return fmt.Errorf("weight %v is sharded at stage %d, so a machine needs the same WithCluster and WithSharding, or G.EvalMode; "+
				"to train it in another way, load a saved file into a new graph", importer.Name{Node: n}, present)
		case wanted > 1 && !m.addsUp(n):
			return errors.New("sharded gradients add up until their step, so WithSharding needs G.BindDualValues(params...)")
		case wanted > 1 && !g.IsSharded():
			if err := m.shardGradient(n, g); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Machine) shardGradient(n *G.Node, g *gradient) error {
	if home := homeOf(m.BoundGrad(n), n.Shape()); home.Data != nil && !state.IsZero(m.Engine.Host, home) {
		return fmt.Errorf("weight %v has a gradient that awaits its step, so it cannot be sharded yet", importer.Name{Node: n})
	}
	anySharded.Store(true)
	g.eachNode(func(n *G.Node) {
		m.Bind(n, n.Value())
		if len(m.Children(n.Deriv())) > 0 {
			m.Bind(n.Deriv(), nil)
		}
	})
	g.value, g.lastAlias, g.onDeriv, g.usage = nil, nil, false, usage{seen: true}
	g.ShardGradient(m.stage(), m.Config.Group.Shard())
	g.weight.stage, g.weight.group = m.stage(), m.Config.Group
	return nil
}

// findSharding reports whether anything has changed.
func (m *Machine) findSharding() bool {
	if !anySharded.Load() {
		return false
	}
	found := sharding{nodeSet{}, nodeSet{}}
	for _, n := range m.inputs {
		w := knownWeight(n)
		if w != nil && w.isGathered() {
			found.gathered[n] = true
		}
		if w != nil && m.isParam[n] && (w.stage > 1 || w.isGathered()) {
			found.withoutGrad[n] = true
		}
	}
	changed := !maps.Equal(found.gathered, m.gathered) || !maps.Equal(found.withoutGrad, m.withoutGrad)
	m.sharding = found
	return changed
}

// Stages returns that of each parameter.
func (m *Machine) Stages() []int {
	stages := make([]int, len(m.Params))
	for i, n := range m.Params {
		switch {
		case m.gathered[n]:
			stages[i] = 3
		case m.withoutGrad[n]:
			stages[i] = 2
		default:
			stages[i] = 1
		}
	}
	return stages
}

// shardedWeights returns those of stage 3, in the same order on all ranks.
func (t *training) shardedWeights() (all []*weight) {
	weightOf := map[*state.Param]*weight{}
	for _, g := range t.gradients {
		if g.weight.isGathered() {
			weightOf[g.Param] = g.weight
		}
	}
	for _, p := range t.Params() {
		if w := weightOf[p]; w != nil && !slices.Contains(all, w) {
			all = append(all, w)
		}
	}
	return all
}

// prepareShards comes before all that the ranks do with them.
func (t *training) prepareShards() error {
	if !anySharded.Load() {
		return nil
	}
	if err := t.Team.RegisterGradients(); err != nil {
		return err
	}
	return bringUpToDate(t.Residence().Host(), t.shardedWeights())
}

// worthCollecting is the fewest elements that pay for a collection of the program's whole heap.
const worthCollecting = 1 << 18

// collectWholeTensors frees those that have gone into shards, and spares each run a look at any that the program has dropped.
func (t *training) collectWholeTensors() {
	count := 0
	for _, w := range t.shardedWeights() {
		count += mem.Count(w.Shape)
	}
	if count >= worthCollecting {
		runtime.GC()
	}
}

// forgetFirstValues lets the tensors go that are now in shards.
func (m *Machine) forgetFirstValues() {
	maps.DeleteFunc(m.first, func(p *state.Param, _ G.Value) bool { return p.Weight.Sharded != nil })
}
