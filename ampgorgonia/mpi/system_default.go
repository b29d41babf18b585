//go:build !linux

package mpi

import "errors"

var errNotLinux = errors.New("only Linux is supported")

func openLibrary(string) (*library, error) { return nil, errNotLinux }

func mapForever(int) ([]byte, error) { return nil, errNotLinux }

func keepSignalHandlers() (restore func()) { return func() {} }

func yieldCore() {}
