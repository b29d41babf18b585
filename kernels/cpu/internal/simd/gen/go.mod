module github.com/ampgorgonia/amp/kernels/cpu/internal/simd/gen

go 1.26.0

require github.com/mmcloughlin/avo v0.6.0

require (
	github.com/ampgorgonia/amp v0.0.0
	golang.org/x/mod v0.41.0 // indirect
	golang.org/x/sync v0.23.0 // indirect
	golang.org/x/tools v0.50.0 // indirect
)

replace github.com/ampgorgonia/amp => ../../../../..
