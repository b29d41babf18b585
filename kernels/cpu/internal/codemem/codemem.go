// Package codemem gives machine code memory to run in. That is never writable and executable at once.
package codemem

import (
	"sync/atomic"
	"unsafe"
)

// Code is a routine of package asm, ready to run.
type Code struct{ pages pages }

var mapped atomic.Int64

// Load copies a routine to pages of its own. It fails where the system forbids that.
func Load(code []byte) (Code, error) {
	p, err := mapCode(code)
	if err != nil {
		return Code{}, err
	}
	mapped.Add(1)
	return Code{p}, nil
}

// Free gives the pages back. The code must not be running.
func (c Code) Free() {
	c.pages.unmap()
	mapped.Add(-1)
}

// Loaded counts the routines that are not freed.
func Loaded() int { return int(mapped.Load()) }

// Address returns where the code starts.
func (c Code) Address() uintptr { return c.pages.address() }

// Call runs the code. Go cannot stop a goroutine in it, so it must not run for long.
func (c Code) Call(args, constants, room unsafe.Pointer) { call(c.Address(), args, constants, room) }
