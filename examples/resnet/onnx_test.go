package main

import (
	"testing"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/internal/exchange"
)

func TestTheModelIsExported(t *testing.T) {
	r := newResnet(1, 4)
	exchange.Fill(r.images)
	vm := ampgorgonia.NewTapeMachine(r.Graph)
	if err := vm.RunAll(); err != nil { // which gives the norms their statistics
		t.Fatal(err)
	}
	exchange.RequireBatch(t, "resnet", r.Graph.ByName("images"), G.Nodes{r.logits})
}
