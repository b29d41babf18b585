//go:build (amd64 || arm64) && !purego

package tensors

// caller returns the address of the runtime's record of this goroutine. No other live one has the same.
func caller() uintptr
