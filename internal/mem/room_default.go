//go:build !unix

package mem

func tryMapping(int) error { return nil }
