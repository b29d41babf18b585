//go:build amxemulator && !purego

package simd

import "github.com/ampgorgonia/amp/kernels/cpu/internal/amxemulator"

func init() { grantsTiles = func() bool { return systemGrantsTiles() || amxemulator.Install() } }
