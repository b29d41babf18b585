//go:build !(amd64 || arm64) || purego

package codemem

import "unsafe"

func call(uintptr, unsafe.Pointer, unsafe.Pointer, unsafe.Pointer) {
	panic("this build has no kernel set that generates code")
}
