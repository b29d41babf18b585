//go:build !amd64 || purego

package simd

// FlushSubnormals runs f. Only on x86 are subnormal numbers slow, and portable Go cannot flush them.
func FlushSubnormals(f func()) { f() }

// KeepSubnormals runs f.
func KeepSubnormals(f func()) { f() }
