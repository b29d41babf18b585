//go:build !linux && !purego

package simd

func systemGrantsTiles() bool { return false }
