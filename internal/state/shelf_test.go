//go:build go1.24

package state

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/update"
)

func TestAShelvedSlotEndsWithItsGraph(t *testing.T) {
	o := optimizerOf(update.Adam)
	first := trained(t, o, 1, 2)
	slot := weak.Make(o.slots[0])
	first.Owner.Close()
	successor := trained(t, o, 9, 1)
	runtime.GC()
	require.NotNil(t, slot.Value())
	runtime.KeepAlive(first)

	runtime.GC()
	require.Nil(t, slot.Value())
	require.Equal(t, []float32{4}, step(t, o, successor))
}
