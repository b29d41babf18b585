//go:build !linux && !purego

package simd

// describeCore knows nothing here. On macOS the bf16 instructions would be the slower ones anyway.
func describeCore() (hasBF16 bool, maker uint8) { return false, 0 }
