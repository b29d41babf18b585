//go:build !linux

package mpi

import "errors"

func openLibrary(string) (*library, error) { return nil, errors.New("only Linux is supported") }

func keepSignalHandlers() (restore func()) { return func() {} }

func yieldCore() {}
