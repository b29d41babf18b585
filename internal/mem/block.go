//go:build go1.24

package mem

import (
	"fmt"
	"runtime"
	"sync/atomic"
)

// Block is aligned memory that may lie outside Go's heap. The collector lets garbage grow as large as
// the heap, so weights there would double a server's memory. Its bytes last only as long as the Block
// can be reached.
type Block struct{ Bytes []byte }

// mapped is the size of all the blocks that are outside the heap.
var mapped atomic.Int64

// NewBlock returns zeros.
func NewBlock(size int) (*Block, error) {
	const small, many = 4 << 20, 256 << 20
	// The collector cannot see how much a dropped block would free. So once there are many, further ones go
	// on its heap, whose growth makes it look.
	if size < small || mapped.Load() > many {
		if err := CheckRoom(size); err != nil {
			return nil, err
		}
		return &Block{As[byte](Alloc(Bytes, size))}, nil
	}
	data, free, err := mapMemory(size)
	if err != nil {
		return nil, fmt.Errorf("allocating %.1f MB: %w", float64(size)/1e6, err)
	}
	preferHugePages(data)
	block := &Block{data}
	mapped.Add(int64(size))
	runtime.AddCleanup(block, func(free func()) {
		free()
		mapped.Add(-int64(size))
	}, free)
	return block, nil
}
