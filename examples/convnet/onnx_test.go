package main

import (
	"testing"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/examples/internal/fashion"
	"github.com/ampgorgonia/amp/examples/internal/layers"
	"github.com/ampgorgonia/amp/internal/exchange"
)

func TestTheModelIsExported(t *testing.T) {
	net := layers.New(1)
	x := net.Param("images", 1, batch, 1, fashion.Side, fashion.Side)
	exchange.RequireBatch(t, "convnet", G.Nodes{x}, G.Nodes{model(net, x)})
}
