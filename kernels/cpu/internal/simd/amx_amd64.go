//go:build !purego

package simd

import (
	"unsafe"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/mem"
)

const tileRows, tileRowBytes = 16, 64

// tileConfig is what LDTILECFG reads.
type tileConfig struct {
	palette  uint8
	_        [15]byte
	rowBytes [16]uint16
	rows     [16]uint8
}

// withAMX multiplies bf16 operands on Intel's tiles. It takes a set of withBF16, whose panels those read as they are.
func withAMX(s *Set) *Set {
	config := &tileConfig{palette: 1}
	for tile := range 8 {
		config.rowBytes[tile], config.rows[tile] = tileRowBytes, tileRows
	}
	// Released tiles spare the system saving them, and let the core sleep deeply.
	s.Name, s.enter, s.leave = "amx", func() { configureTiles(config) }, releaseTiles
	g := &s.Gemm[mem.BF16]
	g.Rows, g.Left, g.Fetching = tileRows, InRows, nil
	g.Tiles, g.Tall = []Tile{tile1x1AMX, tile1x2AMX}, []Tile{tile2x1AMX, tile2x2AMX}
	g.Peak, g.PeakFlops = peakAMX, 4*2*tileRows*g.Lanes*tileRowBytes/2
	// The peak would be a Speed of 8, but the loads do not keep up with it. The second-level cache has 2 MB.
	g.Blocks = Blocks{Depth: 256, Rows: 512, Cols: 384, PackA: 96, PackB: 128, Speed: 4}
	return s
}

// multipliesRightly tries the widest tile on small whole numbers, at a depth that has a rest.
func multipliesRightly(s *Set) bool {
	const side, words, lanes = 2 * tileRows, tileRows + 3, 16
	var a [side][2 * words]uint16
	var b [side / lanes][words][lanes][2]uint16
	var got, want [side][side]float32
	for i := range side {
		for k := range 2 * words {
			a[i][k], b[i/lanes][k/2][i%lanes][k%2] = half.ToBF16(float32((3*i+k)%7-3)), half.ToBF16(float32((i+5*k)%11-5))
		}
	}
	for i := range side {
		for j := range side {
			for k := range 2 * words {
				want[i][j] += half.FromBF16(a[i][k]) * half.FromBF16(b[j/lanes][k/2][j%lanes][k%2])
			}
		}
	}
	s.Use(func() {
		tile := s.Gemm[mem.BF16].Tall[1]
		tile((*byte)(unsafe.Pointer(&got)), (*byte)(unsafe.Pointer(&a)), (*byte)(unsafe.Pointer(&b)), words, 4*side, 4*words, 4, words*4*lanes, false)
	})
	return got == want
}
