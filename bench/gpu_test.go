//go:build unix

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// The benchmark starts itself for each figure. Here that process fails on the product, which comes first.
func TestMain(m *testing.M) {
	switch {
	case !slices.Contains(os.Args, "-worker"):
		m.Run()
	case slices.Contains(os.Args, "matmul"):
		os.Exit(1)
	default:
		fmt.Println(0.002, 0)
	}
}

func TestAFailureOnTheGPULosesNoOtherFigure(t *testing.T) {
	b := &bench{round: 1, results: map[job][]result{}}
	table := b.gpuTable()
	if strings.Count(table, "failed") != 2 || strings.Count(table, "2.000") != 12 {
		t.Errorf("want two failures and twelve figures, got:\n%s", table)
	}
	if b.err != nil || b.failures == nil {
		t.Errorf("want the failures kept for the end, got err %v and failures %v", b.err, b.failures)
	}
}
