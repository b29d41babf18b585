package onnx

import (
	"fmt"
	"io"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ampgorgonia/amp/internal/mem"
)

// This file has the messages of onnx.proto. They go through protowire, so that weights are written
// from where they lie; generated types would hold two more copies of them.

// message is encoded fields, in pieces.
type message struct {
	pieces [][]byte
	size   int
}

func (m *message) add(pieces ...[]byte) *message {
	for _, piece := range pieces {
		m.pieces, m.size = append(m.pieces, piece), m.size+len(piece)
	}
	return m
}

func (m *message) ints(field protowire.Number, values ...int) *message {
	for _, n := range values {
		m.add(protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), uint64(n)))
	}
	return m
}

func (m *message) float(field protowire.Number, x float64) *message {
	return m.add(protowire.AppendFixed32(protowire.AppendTag(nil, field, protowire.Fixed32Type), math.Float32bits(float32(x))))
}

func (m *message) nested(field protowire.Number, all ...*message) *message {
	for _, inner := range all {
		m.add(protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.BytesType), uint64(inner.size))).add(inner.pieces...)
	}
	return m
}

func (m *message) bytes(field protowire.Number, data []byte) *message {
	return m.nested(field, new(message).add(data))
}

func (m *message) texts(field protowire.Number, texts ...string) *message {
	for _, text := range texts {
		m.bytes(field, []byte(text))
	}
	return m
}

func (m *message) writeTo(w io.Writer) error {
	for _, piece := range m.pieces {
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// Opset 19 is the first with FP8, and needs version 9 of the format.
const opset, irVersion = 19, 9

// elementTypes holds ONNX's numbers for ours.
var elementTypes = map[mem.Type]int{mem.F32: 1, mem.Int: 7, mem.Bool: 9, mem.F16: 10, mem.F64: 11, mem.BF16: 16, mem.E4M3: 17, mem.E5M2: 19}

// modelStart is how a model by that producer starts.
func modelStart(producer string) *message { return new(message).ints(1, irVersion).texts(2, producer) }

func modelProto(producer string, graph *message) *message {
	return modelStart(producer).nested(7, graph).nested(8, new(message).texts(1, "").ints(2, opset))
}

func graphProto(nodes, initializers, inputs, outputs []*message) *message {
	return new(message).nested(1, nodes...).texts(2, "model").nested(5, initializers...).nested(11, inputs...).nested(12, outputs...)
}

// attribute is an int, a list of them, a float64 or a string.
type attribute struct {
	name  string
	value any
}

func (a attribute) proto() *message {
	const typeField, floatType, intType, stringType, intsType = 20, 1, 2, 3, 7
	m := new(message).texts(1, a.name)
	switch value := a.value.(type) {
	case float64:
		return m.float(2, value).ints(typeField, floatType)
	case int:
		return m.ints(3, value).ints(typeField, intType)
	case string:
		return m.texts(4, value).ints(typeField, stringType)
	}
	return m.ints(8, a.value.([]int)...).ints(typeField, intsType)
}

// nodeProto takes the name of the user's node as its description.
func nodeProto(op string, inputs []string, output, description string, attributes []attribute) *message {
	m := new(message).texts(1, inputs...).texts(2, output).texts(3, output).texts(4, op).texts(6, description)
	for _, a := range attributes {
		m.nested(5, a.proto())
	}
	return m
}

// initializer is a weight or a constant.
type initializer struct {
	name     string
	shape    []int
	elements mem.Buffer
}

func (t initializer) header() *message {
	return new(message).ints(1, t.shape...).ints(2, elementTypes[t.elements.Type]).texts(8, t.name)
}

func (t initializer) inline() *message { return t.header().bytes(9, mem.As[byte](t.elements)) }

func (t initializer) external(file string, offset int) *message {
	const isExternal = 1
	entry := func(key string, value any) *message { return new(message).texts(1, key).texts(2, fmt.Sprint(value)) }
	return t.header().nested(13, entry("location", file), entry("offset", offset), entry("length", t.elements.Size())).ints(14, isExternal)
}

// valueInfoProto takes an int or a name for each side.
func valueInfoProto(name string, t mem.Type, sides []any) *message {
	shape := new(message)
	for _, side := range sides {
		if fixed, isFixed := side.(int); isFixed {
			shape.nested(1, new(message).ints(1, fixed))
		} else {
			shape.nested(1, new(message).texts(2, side.(string)))
		}
	}
	tensorType := new(message).ints(1, elementTypes[t]).nested(2, shape)
	return new(message).texts(1, name).nested(2, new(message).nested(1, tensorType))
}
