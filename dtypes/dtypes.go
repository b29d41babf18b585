// Package dtypes adds the 16-bit and 8-bit floating-point formats to gorgonia's tensors.
//
// Such tensors can be printed, indexed, sliced, transposed, cloned and sent through gob. Package
// tensor has no arithmetic for them, and its Zero method panics on them: use Memset.
package dtypes

import (
	"encoding/gob"
	"errors"
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"

	// Gorgonia panics at start with older versions of this module. The import carries ours to users.
	_ "go4.org/unsafe/assume-no-moving-gc"
)

var (
	// BFloat16 is the dtype of [BF16] elements.
	BFloat16 = tensors.Register(mem.BF16, BF16{})
	// Float16 is the dtype of [F16] elements.
	Float16 = tensors.Register(mem.F16, F16{})
	// Float8E4M3 is the dtype of [E4M3] elements.
	Float8E4M3 = tensors.Register(mem.E4M3, E4M3{})
	// Float8E5M2 is the dtype of [E5M2] elements.
	Float8E5M2 = tensors.Register(mem.E5M2, E5M2{})
)

func init() {
	// Stored files hold these names, so they never change.
	gob.RegisterName("amp.BF16", BF16{})
	gob.RegisterName("amp.F16", F16{})
	gob.RegisterName("[]amp.BF16", []BF16{})
	gob.RegisterName("[]amp.F16", []F16{})
	gob.RegisterName("amp.E4M3", E4M3{})
	gob.RegisterName("amp.E5M2", E5M2{})
	gob.RegisterName("[]amp.E4M3", []E4M3{})
	gob.RegisterName("[]amp.E5M2", []E5M2{})
}

// Limits is the range and the precision of a floating-point format.
type Limits struct {
	// Max is the largest finite number.
	Max float64
	// SmallestNormal is the smallest positive number that has full precision.
	SmallestNormal float64
	// SmallestSubnormal is the smallest positive number.
	SmallestSubnormal float64
	// Epsilon is the gap between 1 and the next number.
	Epsilon float64
}

var limits = [...]Limits{
	mem.E4M3: {448, 0x1p-6, 0x1p-9, 0x1p-3},
	mem.E5M2: {57344, 0x1p-14, 0x1p-16, 0x1p-2},
	mem.BF16: {0x1.fep127, 0x1p-126, 0x1p-133, 0x1p-7},
	mem.F16:  {65504, 0x1p-14, 0x1p-24, 0x1p-10},
	mem.F32:  {math.MaxFloat32, 0x1p-126, math.SmallestNonzeroFloat32, 0x1p-23},
	mem.F64:  {math.MaxFloat64, 0x1p-1022, math.SmallestNonzeroFloat64, 0x1p-52},
}

// LimitsOf returns the limits of a dtype of this package, of tensor.Float32 or of tensor.Float64.
func LimitsOf(dt tensor.Dtype) (Limits, error) {
	t, err := floatType(dt)
	if err != nil {
		return Limits{}, err
	}
	return limits[t], nil
}

func floatType(dt tensor.Dtype) (mem.Type, error) {
	t := tensors.TypeOf(dt)
	if !t.IsAnyFloat() {
		return t, fmt.Errorf("dtypes: %v is not float64, float32, BFloat16, Float16, Float8E4M3 or Float8E5M2", dt.Type)
	}
	return t, nil
}

// Convert returns a copy of t in another floating-point dtype. It rounds once, to nearest even, and
// numbers past the range become Inf, or ±448 in Float8E4M3. t may be a view; the copy is dense.
func Convert(t tensor.Tensor, to tensor.Dtype) (*tensor.Dense, error) {
	src, err := tensors.View(t)
	if err != nil {
		return nil, fmt.Errorf("dtypes: %w", err)
	}
	_, fromErr := floatType(t.Dtype())
	_, toErr := floatType(to)
	backend, err := cpu.Backend()
	if err := errors.Join(fromErr, toErr, err); err != nil {
		return nil, err
	}
	out, dst := tensors.NewDense(to, t.Shape())
	backend.Copy(dst.Whole(), src)
	tensors.KeepRecent(dst)
	return out, nil
}
