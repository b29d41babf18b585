//go:build unix

package mem

import (
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// tooMuch is more than any system has addresses for.
const tooMuch = math.MaxInt/2 + 1

func startCounting(t *testing.T) {
	if strconv.IntSize < 64 {
		t.Skip("a 32-bit system may have room for tooMuch")
	}
	unchecked.Store(0)
	t.Cleanup(func() { unchecked.Store(0) })
}

func TestCheckRoomRefusesWhatTheSystemWould(t *testing.T) {
	startCounting(t)
	require.ErrorContains(t, CheckRoom(-1), "overflows")
	require.ErrorContains(t, CheckRoom(tooMuch), "allocating")
	require.NoError(t, CheckRoom(1), "a refusal does not stand in the way of what fits")
	require.ErrorContains(t, CheckRoom(math.MaxInt), "allocating")
}

func TestSmallAllocationsShareOneTrial(t *testing.T) {
	startCounting(t)
	require.NoError(t, CheckRoom(checkedSize-1))
	require.EqualValues(t, checkedSize-1, unchecked.Load())
	require.NoError(t, CheckRoom(1))
	require.Zero(t, unchecked.Load())
}

func TestCheckRoomRefusesAgain(t *testing.T) {
	startCounting(t)
	require.Error(t, CheckRoom(tooMuch))
	require.Error(t, CheckRoom(tooMuch))
}
