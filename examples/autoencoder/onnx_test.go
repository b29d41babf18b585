package main

import (
	"testing"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/exchange"
)

func TestTheModelIsExported(t *testing.T) {
	x, out, _ := newAutoencoder()
	images := tensor.New(tensor.Of(tensor.Float64), tensor.WithShape(x.Shape()...))
	exchange.Fill(images)
	if err := G.Let(x, images); err != nil {
		t.Fatal(err)
	}
	exchange.RequireBatch(t, "autoencoder", G.Nodes{x}, G.Nodes{out})
}
