//go:build (!amd64 && !arm64) || purego

package tensors

import (
	"fmt"
	"runtime"
)

// caller returns the number of this goroutine, with which its trace begins.
func caller() (number uintptr) {
	var trace [32]byte
	_, _ = fmt.Sscanf(string(trace[:runtime.Stack(trace[:], false)]), "goroutine %d", &number) // or else all count as one
	return number
}
