// Package irtest builds tiny graphs for the tests of the passes, compares them with text, and evaluates them.
package irtest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Builder numbers the ports as it goes.
type Builder struct {
	ir.Builder
	ports int
}

// New returns a builder whose values are of class Follow.
func New() *Builder { return new(Builder).In(ir.Follow) }

// In gives the values that follow a class.
func (b *Builder) In(class ir.Class) *Builder {
	b.Origin = &ir.Origin{Class: class}
	return b
}

// Port returns an fp32 input.
func (b *Builder) Port(shape ...int) *ir.Value { return b.Typed(mem.F32, shape...) }

// Typed returns an input of any type.
func (b *Builder) Typed(t mem.Type, shape ...int) *ir.Value {
	b.ports++
	return b.Input(b.ports-1, t, shape...)
}

// Giving returns the graph whose outputs are the values, in fp32.
func (b *Builder) Giving(values ...*ir.Value) *ir.Graph {
	outputs := make([]ir.Output, len(values))
	for i, v := range values {
		outputs[i] = ir.Output{Value: v, Port: b.ports + i}
	}
	return b.Graph(outputs)
}

// Require compares what got prints with want, apart from indentation. A graph must be valid too.
func Require(t *testing.T, got fmt.Stringer, want string) {
	t.Helper()
	if g, ok := got.(*ir.Graph); ok {
		require.NoError(t, g.Verify())
	}
	require.Equal(t, strings.TrimSpace(strings.ReplaceAll(want, "\t", "")), strings.TrimSpace(got.String()))
}
