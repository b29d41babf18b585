//go:build !linux

package cpu

func yieldCore() {}
