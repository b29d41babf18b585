//go:build !(amd64 || arm64) || purego

package simd

// Prefetch does nothing, since Go has no way to ask for it.
func Prefetch(*byte, int) {}
