//go:build unix

// Package guard gives tests memory that ends where an unreadable page begins.
package guard

import (
	"os"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// T is a test of package testing or of package rapid.
type T interface {
	require.TestingT
	Cleanup(func())
}

// Slice returns n elements between two pages that fault. They touch the later page, or else the
// earlier one.
func Slice[E any](t T, n int, atEnd bool) []E {
	var element E
	page, size := os.Getpagesize(), n*int(unsafe.Sizeof(element))
	inner := (size/page + 1) * page
	all, err := unix.Mmap(-1, 0, inner+2*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(all)) })
	require.NoError(t, unix.Mprotect(all[page:page+inner], unix.PROT_READ|unix.PROT_WRITE))
	first := page
	if atEnd {
		first += inner - size
	}
	return unsafe.Slice((*E)(unsafe.Pointer(&all[first])), n)
}
