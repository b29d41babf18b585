// Package conformance tests that a device does what package kernel says, against float64 arithmetic.
package conformance

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/internal/kernel"
	_ "github.com/ampgorgonia/amp/internal/seeded" // the same cases in every run
)

// Subject is a device under test.
type Subject struct {
	Device kernel.Device
	// Twin, unless nil, is the same device on another number of threads. It must give the same bits.
	Twin kernel.Device
	// Guarded, unless nil, returns memory with a guard page after its end, or else before its start.
	Guarded func(t *rapid.T, size int, atEnd bool) []byte
}

// Test runs the whole suite.
func Test(t *testing.T, s Subject) {
	for name, check := range map[string]func(*rig){
		"memory": checkMemory, "functions": checkFunctions, "rounding": checkRounding, "fp8": checkFP8, "flags": checkFlags,
		"in place": checkInPlace, "fp64 sums": checkAddTo, "random numbers": checkUniform, "gather": checkGather,
		"calls": checkCalls, "column sums": checkColumnSums, "softmax": checkSoftmax, "programs": checkPrograms,
		"product": checkProduct, "sums of ones": checkSumsOfOnes, "float64": checkWide,
		"float64 product": checkWideProduct, "float64 sweep": checkWideSweep,
	} {
		t.Run(name, func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) {
				r := newRig(t, s)
				defer r.free()
				check(r)
			})
		})
	}
}
