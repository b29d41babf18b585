//go:build !linux

package mem

func preferHugePages([]byte) {}

// Discard would give the system the pages of a buffer whose contents nobody needs.
func Discard(Buffer) {}
