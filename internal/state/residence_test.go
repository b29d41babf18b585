package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// The CPU holds a copy too, of a view that is not dense.
func TestTheHostCatchesUpWithWhatTheDeviceWrote(t *testing.T) {
	host, err := cpu.Backend()
	require.NoError(t, err)
	numbers := []float32{1, 2, 3}
	home := mem.View{Buffer: mem.Of(mem.F32, numbers), Layout: mem.Layout{Shape: []int{2}, Strides: []int{2}}}
	r := NewResidence(host, host)

	copied, err := r.ForReading(TensorAt(home))
	require.NoError(t, err)
	require.Equal(t, []float32{1, 3}, mem.As[float32](copied))
	numbers[0] = 4
	require.NoError(t, r.Download())
	require.Equal(t, []float32{4, 2, 3}, numbers, "a copy that was only read stays where it is")

	copied, err = r.ForWriting(TensorAt(home))
	require.NoError(t, err)
	copy(mem.As[float32](copied), []float32{5, 6})
	_, err = r.ForReading(TensorAt(home))
	require.NoError(t, err)
	require.NoError(t, r.Evict())
	require.Equal(t, []float32{5, 2, 6}, numbers)
	require.False(t, r.Holds(TensorAt(home)))
}

func TestASumOfSquaresLastsUntilItsTensorChanges(t *testing.T) {
	host, err := cpu.Backend()
	require.NoError(t, err)
	home := mem.View{Buffer: mem.Of(mem.F32, make([]float32, 3)), Layout: mem.Layout{Shape: []int{2}, Strides: []int{2}}}
	tensors := []*Tensor{TensorAt(home)}
	for name, change := range map[string]func(r *Residence) error{
		"written": func(r *Residence) error { _, err := r.ForWriting(tensors[0]); return err },
		"cleared": func(r *Residence) error { r.Clear(home); return nil },
		"edited":  func(r *Residence) error { return r.Edit([]mem.View{home}, func([]mem.Buffer) {}) },
		"evicted": func(r *Residence) error { return r.Evict() },
	} {
		r := NewResidence(host, host)
		_, err := r.ForWriting(tensors[0])
		require.NoError(t, err)
		r.NoteSquares(tensors, []float64{25})
		require.NoError(t, r.Download())
		sums, _ := r.Squares(tensors)
		require.Equal(t, []float64{25}, sums, name)

		require.NoError(t, change(r))
		_, known := r.Squares(tensors)
		require.False(t, known, name)
	}
}
