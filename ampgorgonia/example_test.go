package ampgorgonia_test

import (
	"errors"
	"fmt"
	"log"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
)

// regression builds a plain gorgonia model whose best weights are 2 and -1.
func regression() (g *G.ExprGraph, x, w *G.Node) {
	g = G.NewGraph()
	x = G.NodeFromAny(g, tensor.New(tensor.WithShape(3, 2), tensor.WithBacking([]float32{1, 0, 0, 1, 1, 1})), G.WithName("x"))
	y := G.NodeFromAny(g, tensor.New(tensor.WithBacking([]float32{2, -1, 1})), G.WithName("y"))
	w = G.NewVector(g, G.Float32, G.WithShape(2), G.WithName("w"), G.WithInit(G.Zeroes()))
	cost := G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(G.Must(G.Mul(x, w)), y))))))
	if _, err := G.Grad(cost, w); err != nil {
		log.Fatal(err)
	}
	return g, x, w
}

func ExampleNewTapeMachine() {
	g, _, w := regression()
	vm := ampgorgonia.NewTapeMachine(g, G.BindDualValues(w))    // was G.NewTapeMachine
	solver := vm.Solver(G.NewAdamSolver(G.WithLearnRate(0.05))) // was G.NewAdamSolver
	for range 300 {
		if err := vm.RunAll(); err != nil {
			log.Fatal(err)
		}
		if err := solver.Step(G.NodesToValueGrads(G.Nodes{w})); err != nil {
			log.Fatal(err)
		}
		vm.Reset()
	}
	fmt.Printf("%.1f\n", w.Value().Data())
	// Output: [2.0 -1.0]
}

func ExampleDerivative() {
	g := G.NewGraph()
	x := G.NewScalar(g, G.Float32, G.WithName("x"), G.WithValue(float32(2)))
	slope := G.Must(ampgorgonia.Derivative(G.Must(G.Cube(x)), x))
	curvature := G.Must(ampgorgonia.Derivative(slope, x))
	if err := ampgorgonia.NewTapeMachine(g).RunAll(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(slope.Value(), curvature.Value())
	// Output: 12 12
}

func ExampleWrap() {
	g, _, w := regression()
	vm, err := ampgorgonia.Wrap(g, G.NewAdamSolver(G.WithLearnRate(0.05)))
	if err != nil {
		log.Fatal(err)
	}
	for range 300 {
		if err := vm.RunAll(); err != nil {
			log.Fatal(err)
		}
		if err := vm.Step(G.NodesToValueGrads(G.Nodes{w})); err != nil {
			log.Fatal(err)
		}
		vm.Reset()
	}
	fmt.Printf("%.1f\n", w.Value().Data())
	// Output: [2.0 -1.0]
}

func ExampleNonFiniteError() {
	g, x, w := regression()
	x.Value().Data().([]float32)[0] = 1e5
	vm, err := ampgorgonia.Wrap(g, G.NewAdamSolver(), ampgorgonia.WithPrecision(dtypes.Float16))
	for err == nil {
		if err = vm.RunAll(); err == nil {
			err = vm.Step(G.NodesToValueGrads(G.Nodes{w}))
		}
		vm.Reset()
	}
	var fault *ampgorgonia.NonFiniteError
	if errors.As(err, &fault) {
		fmt.Println(fault.Skips, "skips, from", fault.Phase, "at", fault.Node.Op())
	}
	// Output: 32 skips, from the forward pass at A × b
}

func ExampleMachine_Share() {
	g, _, w := regression()
	vm, _ := ampgorgonia.Wrap(g, G.NewAdamSolver(G.WithLearnRate(0.05)))

	// The same model, for one row.
	one := G.NewGraph()
	row := G.NodeFromAny(one, tensor.New(tensor.WithBacking([]float32{10, 5})), G.WithName("row"))
	sameW := G.NewVector(one, G.Float32, G.WithShape(2), G.WithName("w"))
	guess := G.Must(G.Mul(row, sameW))
	predictor, _ := vm.Share(one, G.Nodes{sameW})

	for range 300 {
		_ = vm.RunAll()
		_ = vm.Step(G.NodesToValueGrads(G.Nodes{w}))
		vm.Reset()
	}
	_ = predictor.RunAll()
	fmt.Printf("%.0f\n", guess.Value().Data())
	// Output: 15
}
