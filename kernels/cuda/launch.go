package cuda

import (
	"math"
	"runtime"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

const (
	maxThreads = 256
	// maxBlocks fills the largest GPU several times over. Kernels loop over the rest.
	maxBlocks = 1024
)

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// launch queues a kernel whose parameters are the given 64-bit words, and then last unless it is nil.
func (d *device) launch(name string, blocks, threads int, last unsafe.Pointer, words ...uintptr) int32 {
	params := make([]unsafe.Pointer, len(words)+1)
	for i := range words {
		params[i] = unsafe.Pointer(&words[i])
	}
	params[len(words)] = last
	defer runtime.KeepAlive(params)
	return d.LaunchKernel(d.functions[name], uint32(min(blocks, maxBlocks)), 1, 1, uint32(threads), 1, 1, 0, d.stream, &params[0], 0)
}

// launchOver starts a thread for each item, within the limit of blocks.
func (d *device) launchOver(name string, items int, last unsafe.Pointer, words ...uintptr) int32 {
	return d.launch(name, ceilDiv(items, maxThreads), threadsFor(items), last, words...)
}

// threadsFor returns a power of two, which reduceRows needs.
func threadsFor(items int) int {
	return min(maxThreads, max(32, 1<<int(math.Ceil(math.Log2(float64(items))))))
}

func (d *device) Adam(weights, grads, mean, square mem.Buffer, step kernel.AdamStep) {
	c := step.Coefficients()
	d.queue("updating weights", func() int32 {
		return d.launchOver("adam", weights.Len, unsafe.Pointer(&c),
			uintptr(weights.Data), uintptr(grads.Data), uintptr(mean.Data), uintptr(square.Data), uintptr(weights.Type), uintptr(weights.Len))
	})
}

func (d *device) SumSquaresOnDevice(x mem.Buffer) (total float64, err error) {
	const blocks = 64
	sums := make([]float64, blocks*maxThreads)
	if d.sums.Data == nil {
		if d.sums, err = d.Alloc(mem.F64, len(sums)); err != nil {
			return 0, err
		}
	}
	d.queue("summing squares", func() int32 {
		return d.launch("sumSquares", blocks, maxThreads, nil, uintptr(x.Data), uintptr(d.sums.Data), uintptr(x.Type), uintptr(x.Len))
	})
	d.Download(mem.Of(mem.F64, sums), d.sums)
	err = d.Wait()
	for _, sum := range sums {
		total += sum
	}
	return total, err
}
