//go:build (amd64 || arm64) && !purego

package codemem

import "unsafe"

// call jumps to the code, which returns to the caller.
//
//go:noescape
func call(code uintptr, args, constants, room unsafe.Pointer)
