package store

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// ScalePrefix starts the name of the factors by which an FP8 weight of a converted model is multiplied.
const ScalePrefix = StatePrefix + "scale/"

// ApplyScales replaces each such pair with its product, in fp32.
func (f *File) ApplyScales(backend kernel.Backend) error {
	all := f.ByName()
	for i, t := range f.Tensors {
		scale, found := all[ScalePrefix+t.Name]
		if !found {
			continue
		}
		from, _ := t.Float()
		repeats := func(from, to int) bool { return from == 1 || from == to }
		if !from.IsFP8() || scale.Dtype != Dtypes[mem.F32] || !slices.EqualFunc(scale.Shape, t.Shape, repeats) {
			return fmt.Errorf("tensor %q does not fit its scale", t.Name)
		}
		write := func(w io.Writer) error { return t.writeScaled(backend, scale, w) }
		f.Tensors[i] = Tensor{Name: t.Name, Dtype: scale.Dtype, Shape: t.Shape, WriteTo: write}
	}
	f.Tensors = slices.DeleteFunc(f.Tensors, func(t Tensor) bool { return strings.HasPrefix(t.Name, ScalePrefix) })
	return nil
}

func (t Tensor) writeScaled(backend kernel.Backend, scale Tensor, w io.Writer) error {
	factors, err := scale.As(backend, mem.F32)
	if err != nil {
		return err
	}
	where := mem.Dense(scale.Shape...).Broadcast(t.Shape).Simplify()
	buffer := mem.Alloc(mem.F32, min(pieceSize, where.Count()))
	return t.eachPiece(pieceSize, func(first int, piece mem.Buffer) error {
		wide := buffer.Slice(0, piece.Len)
		backend.Copy(wide.Whole(), piece.Whole())
		for i := range piece.Len {
			mem.As[float32](wide)[i] *= mem.As[float32](factors)[where.At(first+i)]
		}
		return Bytes(mem.As[byte](wide))(w)
	})
}
