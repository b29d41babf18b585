//go:build amxemulator && linux && amd64

package amxemulator

import (
	"encoding/binary"
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	loadConfig = []byte{0xc4, 0xe2, 0x78, 0x49, 0}
	release    = []byte{0xc4, 0xe2, 0x78, 0x49, 0xc0}
)

func zero(tile byte) []byte  { return []byte{0xc4, 0xe2, 0x7b, 0x49, 0xc0 + 8*tile} }
func load(tile byte) []byte  { return []byte{0xc4, 0xe2, 0x7b, 0x4b, 8*tile + 4, 8} }
func store(tile byte) []byte { return []byte{0xc4, 0xe2, 0x7a, 0x4b, 8*tile + 4, 8} }

func multiply(c, a, b byte) []byte { return []byte{0xc4, 0xe2, 8*(15-b) + 2, 0x5c, 0xc0 + 8*c + a} }

// config takes the rows and the bytes of each tile.
func config(shapes ...byte) []byte {
	c := make([]byte, 64)
	c[0] = 1
	for tile := range len(shapes) / 2 {
		c[48+tile], c[16+2*tile] = shapes[2*tile], shapes[2*tile+1]
	}
	return c
}

func TestWhatTheHardwareRefusesIsRefused(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	memory, reserved, palette := make([]byte, 1024), config(1, 4), config(1, 4)
	reserved[5], palette[0] = 1, 2
	require.ErrorContains(t, Execute(zero(0), memory, 64), "not configured")
	for _, bad := range [][]byte{config(17, 64), config(16, 68), config(0, 4), config(1, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 4), reserved, palette} {
		require.Error(t, Execute(loadConfig, bad, 0))
	}
	require.NoError(t, Execute(loadConfig, config(2, 8, 2, 12, 3, 8, 3, 12, 1, 6), 0))
	require.NoError(t, Execute(multiply(0, 1, 2), memory, 0))
	for refusal, code := range map[string][]byte{
		"three different": multiply(0, 0, 2), "shapes": multiply(0, 1, 3), "that tile": load(5), "whole number": load(4),
		"W and L": {0xc4, 0xe2, 0x7f, 0x49, 0xc0}, "third": {0xc4, 0xe2, 0x73, 0x49, 0xc0}, "index": {0xc4, 0xe2, 0x7b, 0x4b, 0}, "knows": {0x0f, 0x0b},
	} {
		require.ErrorContains(t, Execute(code, memory, 64), refusal)
	}
	done := make(chan error)
	go func() { done <- Execute(zero(0), memory, 64) }()
	require.ErrorContains(t, <-done, "not configured", "on another thread")
	require.NoError(t, Execute(release, memory, 0))
	require.ErrorContains(t, Execute(store(0), memory, 64), "not configured")
}

func TestAProductReadsSubnormalsAsZero(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const two, three, subnormal, huge = 0x4000, 0x4040, 0x0040, 0x7f00
	word := func(even, odd uint32) []byte { return binary.LittleEndian.AppendUint32(nil, even|odd<<16) }
	sum := binary.LittleEndian.AppendUint32(nil, math.Float32bits(1))
	require.NoError(t, Execute(loadConfig, config(1, 4, 1, 4, 1, 4), 0))
	for tile, memory := range [][]byte{sum, word(two, subnormal), word(three, huge)} {
		require.NoError(t, Execute(load(byte(tile)), memory, 4))
	}
	require.NoError(t, Execute(multiply(0, 1, 2), sum, 0))
	require.NoError(t, Execute(store(0), sum, 4))
	require.NoError(t, Execute(release, sum, 0))
	require.EqualValues(t, 7, math.Float32frombits(binary.LittleEndian.Uint32(sum)))
}
