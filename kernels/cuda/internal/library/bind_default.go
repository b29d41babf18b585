//go:build !linux

package library

import "errors"

// Bind works only on Linux.
func Bind(any, string) error { return errors.New("only Linux is supported") }
