package main

import (
	"testing"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/exchange"
)

func TestTheModelIsExported(t *testing.T) {
	c := newClassifier(1)
	exchange.Fill(c.images)
	exchange.RequireBatch(t, "classifier", G.Nodes{c.x}, G.Nodes{c.logits})
}
