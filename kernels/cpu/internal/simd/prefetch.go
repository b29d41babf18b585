//go:build (amd64 || arm64) && !purego

package simd

// Prefetch asks the second-level cache for some bytes. They need not exist.
//
//go:noescape
func Prefetch(at *byte, size int)
