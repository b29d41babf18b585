//go:build !oldgorgonia

package mpi_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// evaluators returns each way to get a cost under n's present weights.
func (n *net) evaluators() (all []func() float32) {
	eval := ampgorgonia.WithVMOptions(G.EvalMode())
	add := func(on *net, vm *ampgorgonia.Machine, err error) {
		require.NoError(n, err)
		n.Cleanup(func() { require.NoError(n, vm.Close()) })
		all = append(all, func() float32 { return on.costBy(vm) })
	}
	holder := n.net(n.spec)
	for i, p := range n.params {
		value := p.Value().(*tensor.Dense)
		if i%2 == 0 {
			value = value.ShallowClone()
		}
		require.NoError(n, G.Let(holder.params[i], value))
	}
	vm, err := ampgorgonia.Wrap(holder.g, nil, eval, fp32)
	add(holder, vm, err)
	guest := n.net(n.spec)
	vm, err = n.vm.Share(guest.g, guest.params, eval)
	add(guest, vm, err)
	vm, err = ampgorgonia.Wrap(n.g, nil, eval, fp32)
	add(n, vm, err)
	add(n, ampgorgonia.NewTapeMachine(n.g, G.EvalMode(), ampgorgonia.VMOpt(fp32)), nil)
	return all
}

func TestAnyRankEvaluatesByItself(t *testing.T) {
	on(t, 3, func(r rank) {
		plain := r.net(spec{stage: 3}).wrap(adam(), fp32)
		n := r.net(spec{stage: 3}).wrap(adam(), fp32)
		evaluators := n.evaluators()
		for step := range 4 {
			n.train(1).run(1)
			plain.train(1).run(1)
			if r.Rank() != step%3 {
				continue
			}
			require.NoError(r, plain.vm.Download())
			for i, evaluate := range evaluators {
				want := r.net(spec{})
				if want.batches = n.batches - 1; i >= 2 { // which run n's own graph
					want.feed()
				}
				for j, p := range plain.params {
					require.NoError(r, G.Let(want.params[j], p.Value().(*tensor.Dense).Clone()))
				}
				want.rank = r.alone()
				require.InDelta(r, want.costBy(want.wrap(nil, fp32).vm), evaluate(), 1e-6, i)
			}
			require.Nil(r, n.params[0].Value())
		}
		require.Equal(r, plain.train(1).weights(), n.train(1).weights())
	})
}
