package cuda

import (
	"math"
	"runtime"
	"unsafe"
)

const (
	maxThreads = 256
	// maxBlocks fills the largest GPU several times over. Kernels loop over the rest.
	maxBlocks = 1024
)

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// launch queues a kernel whose parameters are the given 64-bit words.
func (d *device) launch(name string, blocks, threads int, words ...uintptr) int32 {
	params := make([]unsafe.Pointer, len(words))
	for i := range words {
		params[i] = unsafe.Pointer(&words[i])
	}
	defer runtime.KeepAlive(params)
	return d.LaunchKernel(d.functions[name], uint32(min(blocks, maxBlocks)), 1, 1, uint32(threads), 1, 1, 0, d.stream, &params[0], 0)
}

// launchOver starts a thread for each item, within the limit of blocks.
func (d *device) launchOver(name string, items int, words ...uintptr) int32 {
	return d.launch(name, ceilDiv(items, maxThreads), threadsFor(items), words...)
}

// threadsFor returns a power of two, which reduceRows needs.
func threadsFor(items int) int {
	return min(maxThreads, max(32, 1<<int(math.Ceil(math.Log2(float64(items))))))
}
