//go:build !unix

// Package guard gives tests memory that ends where an unreadable page begins, on Unix.
package guard

// Slice returns n plain elements.
func Slice[E any](_ any, n int, _ bool) []E { return make([]E, n) }
