package mpi_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/optim"
)

func TestACheckpointResumesAtAnyStageOnAnyNumberOfRanks(t *testing.T) {
	dir := commonFolder(t)
	path := filepath.Join(dir, "checkpoint")
	for turn, size := range []int{2, 3, 1, 4, 2, 3, 2} {
		onRanks(t, fmt.Sprint("turn", turn), size, dir, func(r rank) {
			// Each turn ends between two runs of a window.
			n := r.net(spec{stage: []int{1, 3, 3, 2, 3, 1, 2}[turn]}).wrap(adam(), fp32)
			if err := n.vm.LoadCheckpoint(path); turn == 0 {
				require.ErrorIs(r, err, fs.ErrNotExist)
				n.run(1)
			} else {
				require.NoError(r, err)
				n.batches = 1 + 4*turn
			}
			n.train(1, 2).run(1)
			require.NoError(r, n.vm.SaveCheckpoint(path))

			want := r.alone().net(spec{}).wrap(adam(), fp32).train(slices.Repeat([]int{2}, 2*turn+2)...)
			require.InDeltaSlice(r, want.weights(), n.weights(), 3e-6)
			require.Equal(r, want.vm.Stats(), n.vm.Stats())
		})
	}
}

func TestTheSameRanksResumeToTheSameBits(t *testing.T) {
	dir := commonFolder(t)
	path := filepath.Join(dir, "checkpoint")
	onRanks(t, "", 3, dir, func(r rank) {
		lean := []optim.Option{optim.WithMoments(dtypes.BFloat16), optim.WithMasterCopies(false)}
		for i, opts := range slices.Repeat([][]optim.Option{nil, lean}, 3) {
			s := spec{params: dtypes.BFloat16, middle: dropout, stage: 1 + i/2}
			n := r.net(s).wrap(adam(opts...), fp16, ampgorgonia.WithSeed(uint64(9+r.Rank()))).train(3, 3)
			n.run(1)
			require.NoError(r, n.vm.SaveCheckpoint(path))
			resumed := r.net(s).wrap(adam(opts...), fp16)
			require.NoError(r, resumed.vm.LoadCheckpoint(path))
			resumed.batches = n.batches
			require.Equal(r, n.train(2, 3, 1).weights(), resumed.train(2, 3, 1).weights())
		}
	})
}

func TestCheckpointErrorsReachAllRanks(t *testing.T) {
	dir := commonFolder(t)
	path := filepath.Join(dir, "checkpoint")
	onRanks(t, "", 2, dir, func(r rank) {
		n := r.net(spec{}).wrap(adam()).train(1)
		require.ErrorContains(r, n.vm.SaveCheckpoint(filepath.Join(dir, "no folder", "checkpoint")), "on rank 0: writing")
		require.ErrorIs(r, n.vm.SaveCheckpoint(path, n.x), ampgorgonia.ErrIncomplete)
		require.NoError(r, n.vm.SaveCheckpoint(path+"0"))
		require.NoError(r, n.train(1).vm.SaveCheckpoint(path+"1"))

		before := n.train(1).weights()
		require.ErrorContains(r, n.vm.LoadCheckpoint(fmt.Sprint(path, r.Rank())), "is not the same file everywhere")
		err := n.vm.LoadCheckpoint(fmt.Sprint(path, 2*r.Rank()))
		require.ErrorContains(r, err, "on rank 1")
		require.NotErrorIs(r, err, fs.ErrNotExist)
		require.Equal(r, before, n.weights())
	})
}

func TestWhenARankDiesTheJobEndsAndTheCheckpointIsWhole(t *testing.T) {
	if *mpirun == "" && launched == nil {
		t.Skip("needs -mpirun; see .ci/mpi")
	}
	dir := commonFolder(t)
	path := filepath.Join(dir, "checkpoint")
	for i, stage := range []int{1, 1, 2, 3} {
		victim := i % 2
		t.Run(fmt.Sprint("rank", victim, "stage", stage), func(t *testing.T) {
			if launched != nil {
				saveUntilKilled(rank{t, launched}, path, victim, stage)
			}
			output, err := launch(t, 3, dir)
			require.Error(t, err, output)
			n := rank{T: t}.alone().net(spec{}).wrap(adam(), fp32)
			require.NoError(t, n.vm.LoadCheckpoint(path), output)
			require.GreaterOrEqual(t, n.vm.Stats().Steps, 5)
			want := rank{T: t}.alone().net(spec{}).wrap(adam(), fp32).train(slices.Repeat([]int{1}, n.vm.Stats().Steps)...)
			require.InDeltaSlice(t, want.weights(), n.weights(), 1e-5)
			require.NoError(t, os.Remove(path))
		})
	}
}

func saveUntilKilled(r rank, path string, victim, stage int) {
	n := r.net(spec{stage: stage}).wrap(adam(), fp32)
	for step := 0; ; step++ {
		n.train(1)
		if step == 5 && r.Rank() == victim {
			self, err := os.FindProcess(os.Getpid())
			require.NoError(r, err)
			time.AfterFunc(time.Millisecond, func() { _ = self.Kill() }) // most likely while it saves
		}
		require.NoError(r, n.vm.SaveCheckpoint(path))
	}
}
