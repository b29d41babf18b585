package mpi_test

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/ampgorgonia/mpi"
)

// Under mpirun -n 4, the same program would fit the weight to the mean of the four ranks' targets.
func Example() {
	world, err := mpi.Init()
	if err != nil {
		panic(err)
	}

	g := G.NewGraph()
	w := G.NewVector(g, tensor.Float32, G.WithShape(2), G.WithName("w"), G.WithInit(G.Zeroes()))
	target := G.NewScalar(g, tensor.Float32, G.WithName("target"), G.WithValue(float32(1+world.Rank())))
	if _, err := G.Grad(G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(w, target)))))), w); err != nil {
		panic(err)
	}
	vm, err := ampgorgonia.Wrap(g, G.NewVanillaSolver(G.WithLearnRate(0.5)), ampgorgonia.WithCluster(world))
	if err != nil {
		panic(err)
	}
	for range 20 {
		vm.Reset()
		if err := errors.Join(vm.RunAll(), vm.Step([]G.ValueGrad{w})); err != nil {
			panic(err)
		}
	}
	fmt.Printf("%.2f\n", w.Value().Data())
	if err := errors.Join(vm.Close(), world.Close()); err != nil {
		panic(err)
	}
	// Output: [1.00 1.00]
}
