package main

import (
	"testing"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/examples/internal/layers"
	"github.com/ampgorgonia/amp/internal/exchange"
)

func TestTheModelIsExported(t *testing.T) {
	for name, build := range map[string]model{"lstm": lstm, "gpt": gpt} {
		net := layers.New(1)
		x := net.Param("x", 0.2, context*4, 30)
		exchange.RequireBatch(t, name, G.Nodes{x}, G.Nodes{build(net, x, 4)})
	}
}
