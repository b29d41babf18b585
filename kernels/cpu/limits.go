package cpu

import (
	"time"

	"github.com/ampgorgonia/amp/internal/cores"
	"github.com/ampgorgonia/amp/internal/mem"
)

// fastest returns the shortest time of a few runs of a job.
func (b *backend) fastest(tasks int, task taskFunc) float64 {
	best := time.Hour
	for range 5 {
		start := time.Now()
		b.parallel(task, tasks)
		best = min(best, time.Since(start))
	}
	return best.Seconds()
}

// PeakFlops measures the operations a second that all threads reach on registers alone, with the
// instruction that multiplies in a format. It is 0 for the portable routines.
func (b *backend) PeakFlops(format mem.Type) float64 {
	peak, flops := b.set.Peak, b.set.PeakFlops
	if g := b.set.Gemm[format]; g.Peak != nil {
		peak, flops = g.Peak, g.PeakFlops
	}
	if peak == nil {
		return 0
	}
	const rounds = 1 << 14
	tasks := 32 * cores.Count()
	return float64(tasks) * rounds * float64(flops) / b.fastest(tasks, func(*scratch, int) { peak(rounds) })
}

// Bandwidth measures the bytes a second that all threads read from main memory: the better of one
// stream a thread and four.
func (b *backend) Bandwidth() float64 {
	const tasks, rows, width = 256, 64, 8192
	data := mem.As[float32](mem.Alloc(mem.F32, tasks*rows*width))
	for i := range data {
		data[i] = 1
	}
	one := b.fastest(tasks, func(_ *scratch, i int) { b.set.Finite(data[i*rows*width:][:rows*width]) })
	four := b.fastest(tasks, func(s *scratch, i int) {
		b.set.Streams[mem.F32][mem.F32].Dot(s.sums.floats(rows), data[:width], start(data[i*rows*width:]), 4*width)
	})
	return 4 * float64(len(data)) / min(one, four)
}
