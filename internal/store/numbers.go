package store

import (
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/mem"
)

// EachPiece reads t, a few whole elements at a time. visit gets the number of the first, and may change them.
func (t Tensor) EachPiece(visit func(first int, piece []byte) error) error {
	size, err := t.Size()
	if err != nil || size == 0 {
		return err
	}
	unit := max(1, int(bits[t.Dtype]/8))
	// The buffer is of float64, so that it is aligned for any type.
	buffer := mem.Of(mem.Bytes, mem.As[byte](mem.Alloc(mem.F64, min(pieceSize, int(size)/8+1))))
	return t.WriteTo(&pieces{buffer: buffer, total: int(size), visit: func(first int, piece mem.Buffer) error {
		return visit(first/unit, mem.As[byte](piece))
	}})
}

// Numbers returns all the elements of a tensor of real numbers.
func (t Tensor) Numbers() (all []float64, err error) {
	err = t.eachNumbers(func(_ int, numbers []float64) error {
		all = append(all, numbers...)
		return nil
	})
	return all, err
}

func (t Tensor) eachNumbers(visit func(first int, numbers []float64) error) error {
	decode, err := t.decoder()
	if err != nil {
		return err
	}
	var numbers []float64
	return t.EachPiece(func(first int, piece []byte) error {
		count := len(piece) * 8 / int(bits[t.Dtype])
		numbers = slices.Grow(numbers[:0], count)[:count]
		decode(numbers, mem.Of(mem.Bytes, piece))
		return visit(first, numbers)
	})
}

type decoder func(to []float64, from mem.Buffer)

func native[T int8 | uint8 | int16 | int32 | int64 | float32 | float64](to []float64, from mem.Buffer) {
	for i, n := range mem.As[T](from) {
		to[i] = float64(n)
	}
}

func widened[T uint8 | uint16](widen func(T) float32) decoder {
	return func(to []float64, from mem.Buffer) {
		for i, bits := range mem.As[T](from) {
			to[i] = float64(widen(bits))
		}
	}
}

// bytewise returns the decoder for a type of one byte, whose NaN is the given pattern.
func bytewise(nan byte, number func(b int) float64) decoder {
	return func(to []float64, from mem.Buffer) {
		for i, b := range mem.As[byte](from) {
			if to[i] = number(int(b)); b == nan {
				to[i] = math.NaN()
			}
		}
	}
}

// withoutNegativeZero is for the FP8 formats of AMD's GPUs.
func withoutNegativeZero(digits, bias int) decoder {
	return bytewise(0x80, func(b int) float64 {
		exponent, fraction := b&0x7f>>digits, b&(1<<digits-1)
		if exponent > 0 {
			fraction += 1 << digits
		}
		return math.Ldexp(float64(fraction*(1-2*(b>>7))), max(exponent, 1)-bias-digits)
	})
}

var decoders = map[string]decoder{
	"I8": native[int8], "U8": native[uint8], "I16": native[int16], "I32": native[int32], "I64": native[int64], "F32": native[float32], "F64": native[float64],
	"BF16": widened(half.FromBF16), "F16": widened(half.FromF16), "F8_E4M3": widened(half.FromE4M3), "F8_E5M2": widened(half.FromE5M2),
	"F8_E8M0":     bytewise(0xff, func(b int) float64 { return math.Ldexp(1, b-127) }),
	"F8_E4M3FNUZ": withoutNegativeZero(3, 8), "F8_E5M2FNUZ": withoutNegativeZero(2, 16),
}

func (t Tensor) decoder() (decoder, error) {
	if decoders[t.Dtype] == nil {
		return nil, fmt.Errorf("tensor %q is %s, which cannot be read as numbers", t.Name, t.Dtype)
	}
	return decoders[t.Dtype], nil
}

// Scaled returns (t - zero) × scale in fp32. The two have t's rank, and zero may be nil. One of their numbers
// serves a block of t, with the given sides; nil is for those that fit evenly.
func (t Tensor) Scaled(scale Tensor, zero *Tensor, block []int) (Tensor, error) {
	if _, err := t.decoder(); err != nil {
		return t, err
	}
	shape := append([]int{1}, t.Shape...) // which gives a scalar a last axis
	grid := append([]int{1}, scale.Shape...)
	block = append([]int{1}, block...)
	for axis := len(block); axis < len(shape); axis++ {
		block = append(block, shape[axis]/max(1, grid[axis]))
	}
	write := func(w io.Writer) error {
		factors, err := scale.Numbers()
		zeros := make([]float64, len(factors))
		if err == nil && zero != nil {
			zeros, err = zero.Numbers()
		}
		if err != nil {
			return err
		}
		var results []float32
		return t.eachNumbers(func(first int, numbers []float64) error {
			results = results[:0]
			for len(numbers) > 0 {
				at, run := blockOf(first+len(results), shape, grid, block)
				run = min(run, len(numbers))
				for _, x := range numbers[:run] {
					results = append(results, float32((x-zeros[at])*factors[at]))
				}
				numbers = numbers[run:]
			}
			return Bytes(mem.As[byte](mem.Of(mem.F32, results)))(w)
		})
	}
	return Tensor{Name: t.Name, Dtype: Dtypes[mem.F32], Shape: t.Shape, WriteTo: write}, nil
}

// Shifted returns t plus an offset that has a side of 1 wherever it repeats, in fp32.
func (t Tensor) Shifted(offset Tensor) (Tensor, error) {
	if !slices.EqualFunc(offset.Shape, t.Shape, func(own, side int) bool { return own == 1 || own == side }) {
		return t, fmt.Errorf("tensor %q, of shape %v, does not fit its offset %q", t.Name, t.Shape, offset.Name)
	}
	where := mem.Dense(offset.Shape...).Broadcast(t.Shape)
	write := func(w io.Writer) error {
		offsets, err := offset.Numbers()
		if err != nil {
			return err
		}
		return t.eachNumbers(func(first int, numbers []float64) error {
			results := make([]float32, len(numbers))
			for i, x := range numbers {
				results[i] = float32(x + offsets[where.At(first+i)])
			}
			return Bytes(mem.As[byte](mem.Of(mem.F32, results)))(w)
		})
	}
	return Tensor{Name: t.Name, Dtype: Dtypes[mem.F32], Shape: t.Shape, WriteTo: write}, nil
}

// blockOf returns the number of the block that holds an element, and how many from there on it holds in a row.
func blockOf(element int, shape, grid, block []int) (number, run int) {
	last := len(shape) - 1
	column := element % shape[last]
	run = min(block[last]-column%block[last], shape[last]-column)
	for axis, stride := last, 1; axis >= 0; axis-- {
		number += element % shape[axis] / block[axis] * stride
		element, stride = element/shape[axis], stride*grid[axis]
	}
	return number, run
}
