package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// conversion converts tensors while they are written, a piece at a time.
type conversion struct {
	options
	backend kernel.Backend
	rows    []row
	// advance reports progress, and stops the work when the user asks.
	advance func(bytes int) error
	// A piece goes from wide through single to narrow, and back.
	single, back []float32
	narrow       mem.Buffer
}

const pieceSize = 1 << 15

// newConversion makes the tensors of file write themselves in the new precision.
func newConversion(ctx context.Context, file *store.File, o options, stderr io.Writer) (c *conversion, err error) {
	file.Tensors = slices.DeleteFunc(file.Tensors, func(t store.Tensor) bool { return state.OnlyForTraining(t.Name) })
	c = &conversion{
		options: o, rows: make([]row, len(file.Tensors)),
		single: make([]float32, pieceSize), back: make([]float32, pieceSize), narrow: mem.Alloc(o.to, pieceSize),
	}
	if c.backend, err = cpu.Backend(); err != nil {
		return nil, err
	}
	o.warnOfIdlePatterns(slices.Collect(maps.Keys(file.ByName())), stderr)
	// A weight whose scales could not be applied passes through, so they must too.
	scales := file.CompanionNames()
	var done, total int64
	for i, t := range file.Tensors {
		r, changed := &c.rows[i], &file.Tensors[i]
		from, isFloat := t.Float()
		if isFloat && !from.IsFP8() && !o.keeps(t.Name) && !scales[t.Name] {
			changed.Dtype = store.Dtypes[o.to]
		}
		*r = row{Name: t.Name, Shape: append([]int{}, t.Shape...), From: t.Dtype, To: changed.Dtype}
		r.BytesBefore, _ = t.Size() // the readers have checked it
		r.Bytes, _ = changed.Size()
		total += r.BytesBefore
		changed.WriteTo = func(w io.Writer) error { return t.WriteTo(&converter{c, r, from, w}) }
	}
	shown := time.Now()
	c.advance = func(bytes int) error {
		if done += int64(bytes); time.Since(shown) > time.Second {
			shown = time.Now()
			_, _ = fmt.Fprintf(stderr, "%.0f%% of %.1f GB\n", 100*float64(done)/float64(total), float64(total)/1e9)
		}
		return ctx.Err()
	}
	return c, nil
}

// converter takes the bytes of one tensor, always as whole elements.
type converter struct {
	*conversion
	*row
	from mem.Type
	out  io.Writer
}

func (c *converter) Write(data []byte) (int, error) {
	if err := c.advance(len(data)); err != nil {
		return 0, err
	}
	if c.From == c.To {
		return c.out.Write(data)
	}
	for piece := range slices.Chunk(data, pieceSize*c.from.Size()) {
		wide := mem.Of(c.from, piece)
		wide.Len /= c.from.Size()
		if _, err := c.out.Write(mem.As[byte](c.convert(wide))); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// convert goes through fp32, as PyTorch does, though that rounds a float64 twice.
func (c *converter) convert(wide mem.Buffer) mem.Buffer {
	single, back, narrow := c.single[:wide.Len], c.back[:wide.Len], c.narrow.Slice(0, wide.Len)
	if wide.Type == mem.F32 {
		single = mem.As[float32](wide)
	} else {
		c.backend.Copy(mem.Of(mem.F32, single).Whole(), wide.Whole())
	}
	c.backend.Copy(narrow.Whole(), mem.Of(mem.F32, single).Whole())
	c.backend.Copy(mem.Of(mem.F32, back).Whole(), narrow.Whole())
	before := c.OutOfRange
	if wide.Type == mem.F64 {
		compare(c, mem.As[float64](wide), back)
	} else {
		compare(c, single, back)
	}
	if c.OutOfRange > before {
		c.backend.Copy(narrow.Whole(), mem.Of(mem.F32, back).Whole())
	}
	return narrow
}

// compare counts what was lost. It clamps the values in after that have overflowed.
func compare[T float32 | float64](c *converter, before []T, after []float32) {
	largest, lost := T(c.LargestError), 0
	for i, x := range before {
		y := T(after[i])
		if y == 0 && x != 0 {
			lost++
		}
		if off := x - y; off > largest || -off > largest {
			if math.IsInf(float64(y), 0) {
				limits, _ := dtypes.LimitsOf(tensors.DtypeOf(c.to))
				after[i] = float32(math.Copysign(limits.Max, float64(y)))
				c.OutOfRange++
			}
			largest = max(largest, x-T(after[i]), T(after[i])-x)
		}
	}
	c.LargestError, c.LostToZero = float64(largest), c.LostToZero+int64(lost)
}

func (c *conversion) overflows() error {
	var problems []error
	for _, r := range c.rows {
		if r.OutOfRange > 0 && !c.clamp {
			cures := "-keep or -clamp"
			if c.to == mem.F16 {
				cures = "-to bf16, " + cures
			}
			problems = append(problems, fmt.Errorf("tensor %q has %d finite values that would become Inf in %v; use %s", r.Name, r.OutOfRange, c.to, cures))
		}
	}
	return errors.Join(problems...)
}
