package ampgorgonia_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/ampgorgonia"
	_ "github.com/ampgorgonia/amp/internal/seeded"
)

// Stock gorgonia, like PyTorch, gives a window's gradient to the first of its largest pixels.
func TestOnlyTheFirstOfEqualPixelsGetsTheGradient(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		size, stride := rapid.IntRange(1, 11).Draw(r, "size"), rapid.IntRange(1, 11).Draw(r, "stride")
		side := size + rapid.IntRange(1, 12).Draw(r, "rest")
		pixels := rapid.SliceOfN(rapid.SampledFrom([]float32{-1, 0, 0, 0, 0, 2}), 2*side*side, 2*side*side).Draw(r, "pixels")
		g := G.NewGraph()
		x := G.NodeFromAny(g, tensor.New(tensor.WithShape(1, 2, side, side), tensor.WithBacking(pixels)), G.WithName("x"))
		_, err := G.Grad(G.Must(G.Sum(G.Must(G.MaxPool2D(x, tensor.Shape{size, size}, []int{0, 0}, []int{stride, stride})))), x)
		require.NoError(r, err)
		vm, err := ampgorgonia.Wrap(g, G.NewVanillaSolver())
		require.NoError(r, err)
		require.NoError(r, vm.RunAll())

		want := make([]float32, len(pixels))
		for corner := range pixels {
			row, col := corner/side%side, corner%side
			if row%stride != 0 || col%stride != 0 || max(row, col)+size > side {
				continue
			}
			first := corner
			for i := range size * size {
				if at := corner + i/size*side + i%size; pixels[at] > pixels[first] {
					first = at
				}
			}
			want[first]++
		}
		got, err := x.Grad()
		require.NoError(r, err)
		require.Equal(r, want, got.Data())
	})
}

func BenchmarkPoolingAWholeImage(b *testing.B) {
	for _, name := range []string{"stock", "ours"} {
		b.Run(name, func(b *testing.B) {
			g := G.NewGraph()
			must(G.MaxPool2D(input(g, wave(8*32*56*56, 0, 1), 8, 32, 56, 56), tensor.Shape{56, 56}, []int{0, 0}, []int{1, 1}))
			var vm G.VM = G.NewTapeMachine(g)
			if name == "ours" {
				vm = ampgorgonia.NewTapeMachine(g)
			}
			b.ResetTimer()
			for range b.N {
				vm.Reset()
				require.NoError(b, vm.RunAll())
			}
		})
	}
}
