package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/dtypes"
)

// array is a tensor in JSON. Its elements are in row-major order.
type array struct {
	Shape []int           `json:"shape"`
	Data  json.RawMessage `json:"data"`
}

// isNarrow reports whether dt is a half or FP8 dtype, which JSON carries as float32.
func isNarrow(dt tensor.Dtype) bool {
	_, err := dtypes.LimitsOf(dt)
	return err == nil && dt.Size() < 4
}

func (a array) value(dt tensor.Dtype) (G.Value, error) {
	carried := dt
	if isNarrow(dt) {
		carried = tensor.Float32
	}
	if bytes.Contains(a.Data, []byte("null")) { // which would be read as 0
		return nil, errors.New("its data holds a null")
	}
	elements := reflect.New(reflect.SliceOf(carried.Type))
	if err := json.Unmarshal(a.Data, elements.Interface()); err != nil {
		return nil, fmt.Errorf("its data must be a flat list of %v: %w", carried, err)
	}
	count := 1.0 // an integer could overflow
	for _, side := range a.Shape {
		count *= float64(max(side, 0))
	}
	if have := elements.Elem().Len(); have == 0 || float64(have) != count {
		return nil, fmt.Errorf("it has %d elements, which do not fill the shape %v", have, a.Shape)
	}
	dense := tensor.New(tensor.WithShape(a.Shape...), tensor.WithBacking(elements.Elem().Interface()))
	if isNarrow(dt) {
		return dtypes.Convert(dense, dt)
	}
	return dense, nil
}

// arrayOf fails on Inf and NaN, which JSON lacks.
func arrayOf(value G.Value) (a array, err error) {
	if isNarrow(value.Dtype()) {
		if value, err = dtypes.Convert(value.(tensor.Tensor), tensor.Float32); err != nil {
			return a, err
		}
	}
	data := value.Data()
	if reflect.TypeOf(data).Kind() != reflect.Slice {
		data = []any{data}
	}
	a.Shape = slices.Concat([]int{}, value.Shape())
	a.Data, err = json.Marshal(data)
	return a, err
}
