//go:build go1.24

package serve

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
)

func TestAModelLetsGoOfTheCallersMemory(t *testing.T) {
	m, x := modelOf(t, sourceOf(unchanged)), make([]float32, 6)
	y, err := run(m, m.own, x)
	require.NoError(t, err)
	input, output := weak.Make(&x[0]), weak.Make(&y[0])
	runtime.GC()
	require.Nil(t, input.Value())
	require.Nil(t, output.Value())
	runtime.KeepAlive(m)
}
