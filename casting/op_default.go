//go:build !cuda

package casting

const onStockGPU = false
