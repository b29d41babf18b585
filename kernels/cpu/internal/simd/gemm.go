package simd

import "github.com/ampgorgonia/amp/internal/mem"

// Pack rounds rows of width elements and stores them in groups of Lanes, groupPitch apart. It fills
// the last group with zeros. Along's groups are neighbours.
type Pack func(dst, src *byte, rows, width, dstPitch, srcPitch, groupPitch int)

// Tile multiplies Rows rows of a by some panels of b, over depth words, into the fp32 tile c. A
// word of a is at a + row*aPitch + k*aStep. A panel is depth vectors, one after the other.
type Tile func(c, a, b *byte, depth, cPitch, aPitch, aStep, panelPitch int, accumulate bool)

// FetchingTile is a Tile for panels that come from main memory, and whose elements are no wider than
// the format of the product. With each word it asks the cache for a line of each panel, starting
// ahead bytes after b and moving on by aheadStep.
type FetchingTile func(c, a, b *byte, depth, cPitch, aPitch, aStep, panelPitch, ahead, aheadStep int, accumulate bool)

// Gemm is the parts of a matrix product. It works on words, each PerWord operand elements that are
// neighbours along the summed axis. A vector is a word of each of Lanes columns.
type Gemm struct {
	// Lanes is a multiple of Rows, and divides 16.
	Rows, Lanes, PerWord int
	// Native is the type that Tiles read, which needs no packing.
	Native mem.Type
	Left   Form
	Blocks Blocks
	// Along packs rows that run along the summed axis, and Across rows that cross it, PerWord rows
	// to one. Both are indexed by the source's type, and are nil where it must be widened first.
	Along, Across [mem.Bytes]Pack
	// Turn makes a panel of Lanes rows that Along has packed. It is nil where a word has 32 bits, and Set.Transpose serves.
	Turn func(panel, rows *byte, words, pitch int)
	// Tiles[i] takes i+1 panels. Tall, unless nil, is the same for twice the rows, with the same bits.
	Tiles, Tall []Tile
	// Fetching is nil in some sets. OneRow is the same for the first row alone.
	Fetching, OneRow []FetchingTile
	// Peak, unless nil, runs rounds times PeakFlops operations of an instruction of its own.
	Peak      func(rounds int)
	PeakFlops int
}

// Form is how tiles can read the left operand.
type Form uint8

// The forms.
const (
	RowsOrPanels Form = iota
	InRows            // aStep is a word
	InPanels          // aStep is a vector, and aPitch the distance of the panels
)

// Blocks says how to cut a product.
type Blocks struct {
	// Depth is the most words in a stretch of the summed axis, and a multiple of 32. A stretch of B with
	// Cols columns should stay in the second-level cache while Rows rows pass over it.
	Depth, Rows, Cols int
	// Packing an element of A or B costs about as much as so many multiply-adds.
	PackA, PackB int
	// Speed is how many words of a vector the tiles multiply in the time that fp32 takes for one.
	Speed int
}

// vectorBlocks suits tiles of vector instructions.
var vectorBlocks = Blocks{Depth: 256, Rows: 512, Cols: 288, PackA: 24, PackB: 32, Speed: 1}

// MaxPanels is the width of the widest tile, in vectors.
const MaxPanels = 3
