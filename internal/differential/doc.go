// Package differential holds only tests. They compare the wrapper, on random graphs, with a float64
// reference that shares no code with it, and with that reference's finite differences.
package differential
