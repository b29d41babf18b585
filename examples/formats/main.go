// Command formats shows what fp32, fp16 and bf16 can hold, and where half precision goes wrong.
package main

import (
	"flag"
	"fmt"
	"log"
	"math"

	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/dtypes"
)

type format struct {
	dtypes.Limits
	round func(float64) float32
}

// gap is the distance from x to the next number.
func (f format) gap(x float64) float64 { return math.Ldexp(f.Epsilon, math.Ilogb(x)) }

func main() {
	steps := flag.Int("steps", 10000, "the number of terms in the long sum")
	flag.Parse()
	var formats []format
	for i, round := range []func(float64) float32{
		func(x float64) float32 { return float32(x) },
		func(x float64) float32 { return dtypes.NewF16(x).Float32() },
		func(x float64) float32 { return dtypes.NewBF16(x).Float32() },
	} {
		limits, err := dtypes.LimitsOf([]tensor.Dtype{tensor.Float32, dtypes.Float16, dtypes.BFloat16}[i])
		if err != nil {
			log.Fatal(err)
		}
		formats = append(formats, format{limits, round})
	}
	fmt.Printf("%-36s %12s %12s %12s\n", "", "fp32", "fp16", "bf16")
	row := func(title string, value func(format) float64) {
		fmt.Printf("%-36s %12.6g %12.6g %12.6g\n", title, value(formats[0]), value(formats[1]), value(formats[2]))
	}
	row("largest number", func(f format) float64 { return f.Max })
	row("smallest normal number", func(f format) float64 { return f.SmallestNormal })
	row("smallest number", func(f format) float64 { return f.SmallestSubnormal })
	row("epsilon, the gap after 1", func(f format) float64 { return f.Epsilon })
	row("the gap after 0.01", func(f format) float64 { return f.gap(0.01) })
	row("the gap after 1000", func(f format) float64 { return f.gap(1000) })
	row("1 + 0.0001", func(f format) float64 { return float64(f.round(1 + 0.0001)) })
	row("exp(12)", func(f format) float64 { return float64(f.round(math.Exp(12))) })
	row("1e-8", func(f format) float64 { return float64(f.round(1e-8)) })
	sum := func(term, total format) float64 {
		var sum float32
		for range *steps {
			sum = total.round(float64(sum) + float64(term.round(0.1)))
		}
		return float64(sum)
	}
	row(fmt.Sprintf("%d × 0.1, summed in the format", *steps), func(f format) float64 { return sum(f, f) })
	row(fmt.Sprintf("%d × 0.1, summed in fp32", *steps), func(f format) float64 { return sum(f, formats[0]) })
}
