//go:build !amd64 || purego

package simd

// FlushSubnormals runs f. Portable Go cannot change how subnormal numbers are treated.
func FlushSubnormals(f func()) { f() }

func native() []*Set { return nil }
