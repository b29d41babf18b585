package cpu

import (
	"sync/atomic"

	"github.com/ampgorgonia/amp/internal/mem"
)

// chunkSize is the number of elements in one task of a pass over a whole buffer.
const chunkSize = 2 * taskSize

func (w *worker) eachChunk(count int, f func(s *scratch, first, n int)) {
	if count > 0 {
		w.parallel(taskFunc(func(s *scratch, index int) {
			f(s, index*chunkSize, min(chunkSize, count-index*chunkSize))
		}), ceilDiv(count, chunkSize))
	}
}

func (b *backend) Finite(x mem.Buffer) bool {
	var faulty atomic.Bool
	w := b.join()
	defer w.leave()
	w.eachChunk(x.Len, func(s *scratch, first, n int) {
		if !b.set.Finite(widen(b.set, s.registers.floats(n), x.Slice(first, n))) {
			faulty.Store(true)
		}
	})
	return !faulty.Load()
}
