package mpi_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
)

// These tests are about weights that are only in the shards of stage 3.

func TestShardedWeightsAreSavedAndConvertedByOneRank(t *testing.T) {
	on(t, 3, func(r rank) {
		files := func(stage int) (contents [][]byte) {
			n := r.net(spec{middle: tiedLayers, stage: stage}).wrap(adam(), fp32).train(1, 1)
			defer n.train(1)
			if r.Rank() != 1 {
				return nil
			}
			path := filepath.Join(r.TempDir(), "file.safetensors")
			read := func(err error) {
				require.NoError(r, err)
				data, err := os.ReadFile(path)
				require.NoError(r, err)
				contents = append(contents, data)
			}
			read(ampgorgonia.SaveWeights(path, n.params, tensor.Float32))
			read(ampgorgonia.SaveWeightsWith(path, n.params, tensor.Float64, ampgorgonia.Transpose(n.params[0], n.params[2], n.params[3])))
			require.Equal(r, stage == 3, n.params[0].Value() == nil)
			model, _, err := casting.ConvertModel(G.Nodes{n.x, n.y}, G.Nodes{n.cost})
			require.NoError(r, err)
			read(model.Save(path))
			return contents
		}
		require.Equal(r, files(2), files(3))
	})
}

func TestWeightsAreInitialisedOneAtATime(t *testing.T) {
	on(t, 3, func(r rank) {
		want := r.net(spec{middle: deep}).wrap(adam(), fp32).train(1, 1).weights()
		source, n := r.net(spec{middle: deep}), r.net(spec{middle: deep, stage: 3, bare: true}).wrap(adam(), fp32)
		require.ErrorContains(r, n.tryRun(), "has no value")
		n = r.net(spec{middle: deep, stage: 3, bare: true}).wrap(adam(), fp32)
		for i, p := range n.params {
			value := source.params[i].Value()
			require.NoError(r, n.vm.Let(p, value))
			isSharded := value.Size() > 2
			require.Equal(r, isSharded, p.Value() == nil)
			require.Equal(r, isSharded, math.IsNaN(numbers(value)[1]))
		}
		require.InDeltaSlice(r, want, n.train(1, 1).weights(), 2e-6)
	})
}

func TestWeightsAreLoadedIntoTheirShards(t *testing.T) {
	dir := commonFolder(t)
	onRanks(t, "", 3, dir, func(r rank) {
		path := func(rank int) string { return filepath.Join(dir, fmt.Sprint(rank, ".safetensors")) }
		source := r.net(spec{})
		require.NoError(r, ampgorgonia.SaveWeightsWith(path(r.Rank()), source.params, tensor.Float32, ampgorgonia.Transpose(source.params[0])))
		want := source.wrap(adam(), fp32).train(1, 1).weights()
		for _, bare := range []bool{false, true} {
			n := r.net(spec{stage: 3, bare: bare}).wrap(adam(), fp32)
			turned := ampgorgonia.Transpose(n.params[0])
			_, err := ampgorgonia.LoadWeightsWith(path(r.Rank()), n.params, turned)
			require.ErrorContains(r, err, "the ranks have loaded different weights")
			_, err = ampgorgonia.LoadWeightsWith(path(5*(r.Rank()%2)), n.params, turned)
			require.ErrorContains(r, err, "on rank 1")
			_, err = ampgorgonia.LoadWeightsWith(path(0), n.params, turned)
			require.NoError(r, err)
			require.Nil(r, n.params[0].Value())
			require.InDeltaSlice(r, want, n.train(1, 1).weights(), 2e-6)
		}
	})
}

func TestEditsOfShardedWeightsCount(t *testing.T) {
	halve := func(v G.Value) {
		for i, data := 0, v.Data().([]float32); i < len(data); i++ {
			data[i] /= 2
		}
	}
	on(t, 3, func(r rank) {
		trained := func(stage int) []float64 {
			n := r.net(spec{middle: tiedLayers, stage: stage})
			kept := n.params[0].Value().(*tensor.Dense)
			n.wrap(adam(), fp32).train(1).run(1)
			require.NoError(r, n.vm.Download())
			require.Same(r, kept, n.params[0].Value())
			halve(n.params[2].Value()) // which is tied
			require.NoError(r, n.tryStep())
			require.NoError(r, G.Let(n.params[1], wave(tensor.Float32, 3, 1, 31)))
			require.NoError(r, n.train(1).vm.Let(n.params[3], wave(tensor.Float32, 9, 31, 31))) // which unties it
			n.train(1)
			copy(kept.Float32s(), wave(tensor.Float32, 7, width, 31).Float32s())
			for _, row := range []int{0, 5, width - 1} {
				n.train(1)
				clear(kept.Float32s()[31*row+1:][:3])
			}
			n.train(1)
			clear(kept.Float32s()[:31])
			return n.train(1).weights()
		}
		require.InDeltaSlice(r, trained(1), trained(3), 2e-6)

		n := r.net(spec{stage: 3}).wrap(adam(), fp32).train(1)
		require.ErrorContains(r, n.vm.Let(n.params[0], wave(tensor.Float32, r.Rank(), width, 31)), `different values for weight "w1"`)

		n = r.net(spec{stage: 3}).wrap(adam(), fp32).train(1)
		if require.NoError(r, n.vm.Download()); r.Rank() == 2 {
			halve(n.params[0].Value())
		}
		require.ErrorContains(r, n.tryRun(), "rank 2 is in a change of sharded weights")
	})
}

func TestAShardedWeightIsRolledBackToWhatWasDownloaded(t *testing.T) {
	if *withGPU {
		t.Skip("writes to the tensor of a weight that is resident")
	}
	on(t, 2, func(r rank) {
		trained := func(stage int) []float64 {
			n := r.net(spec{stage: stage}).wrap(adam(), fp32).train(1)
			require.NoError(r, n.vm.Download())
			kept := n.params[0].Value().(*tensor.Dense)
			best := slices.Clone(kept.Float32s())
			n.train(1, 1)
			copy(kept.Float32s(), best)
			return n.train(1).weights()
		}
		require.InDeltaSlice(r, trained(1), trained(3), 2e-6)
	})
}

func TestGraphsThatTrainTogetherAtStage3(t *testing.T) {
	on(t, 2, func(r rank) {
		trained := func(stage int) []float64 {
			first, second := r.net(spec{stage: stage}).wrap(adam(), fp32).train(1), r.net(spec{stage: stage})
			var err error
			second.vm, err = first.vm.Share(second.g, second.params)
			require.NoError(r, err)
			first.run(1)
			second.train(1, 1)
			require.NoError(r, second.vm.Close())
			loaded, path := r.alone().net(spec{}), filepath.Join(r.TempDir(), "file")
			require.NoError(r, ampgorgonia.SaveWeights(path, second.params, tensor.Float32))
			require.NoError(r, ampgorgonia.LoadWeights(path, loaded.params))
			return slices.Concat(loaded.wrap(nil).weights(), first.train(1).weights())
		}
		require.InDeltaSlice(r, trained(1), trained(3), 2e-6)
	})
}

func TestAClosedGraphSharesAgainOnceItsWeightsAreSharded(t *testing.T) {
	on(t, 2, func(r rank) {
		path := filepath.Join(r.TempDir(), "file")
		source := r.alone().net(spec{})
		require.NoError(r, G.Let(source.params[0], wave(tensor.Float32, 9, width, 31)))
		require.NoError(r, ampgorgonia.SaveWeights(path, source.params, tensor.Float32))
		load := func(n *net) { require.NoError(r, ampgorgonia.LoadWeights(path, n.params)) }
		for i, whileClosed := range []func(closed, open *net){
			func(closed, _ *net) { load(closed) },
			func(_, open *net) { load(open) },
			func(_, open *net) { open.train(1) },
			func(closed, open *net) { load(closed); open.train(1) },
		} {
			trained := func(stage int, windows []int) []float64 {
				solver := adam()
				first, second := r.net(spec{stage: stage}).wrap(solver, fp32).train(windows...), r.net(spec{stage: stage})
				var err error
				second.vm, err = first.vm.Share(second.g, second.params)
				require.NoError(r, err)
				require.NoError(r, first.vm.Close())
				whileClosed(first, second)
				require.NoError(r, first.wrap(solver, fp32).vm.Let(first.params[0], wave(tensor.Float32, 5, width, 31)))
				first.train(1)
				defer func() { require.NoError(r, second.vm.Close()) }()
				return second.train(1).weights()
			}
			for _, windows := range [][]int{nil, {1}} {
				require.InDeltaSlice(r, trained(1, windows), trained(3, windows), 2e-6, "%d %v", i, windows)
			}
		}
	})
}

func TestADownloadOnOneRankIsNoEdit(t *testing.T) {
	on(t, 2, func(r rank) {
		trained := func(stage int) []float64 {
			n, path := r.net(spec{stage: stage}).wrap(adam(), fp32).train(1), filepath.Join(r.TempDir(), "file")
			require.NoError(r, ampgorgonia.SaveWeights(path, n.params, tensor.Float32))
			for downloader, change := range []func() error{
				func() error { return ampgorgonia.LoadWeights(path, n.params) },
				func() error { return G.Let(n.params[0], wave(tensor.Float32, 5, width, 31)) },
			} {
				if n.train(1); r.Rank() == downloader {
					require.NoError(r, n.vm.Download())
				}
				require.NoError(r, change())
			}
			return n.train(1).weights()
		}
		require.InDeltaSlice(r, trained(1), trained(3), 2e-6)
	})
}

func TestShardsNeedAnOpenCluster(t *testing.T) {
	clustertest.Run(2, func(c *clustertest.Rank) {
		n := rank{t, c}.net(spec{stage: 3}).wrap(adam()).train(1)
		c.Group().Leave()
		require.ErrorContains(t, n.vm.Download(), "before the cluster is closed")
		require.ErrorContains(t, ampgorgonia.SaveWeights(filepath.Join(t.TempDir(), "file"), n.params, tensor.Float32), "the cluster is closed")
	})
}
