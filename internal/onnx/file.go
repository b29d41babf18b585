package onnx

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// Model is ready to be written.
type Model struct {
	// Producer names the program in the file.
	Producer string
	// MostInline is the size past which the weights go to a file of their own.
	MostInline int

	nodes, inputs, outputs []*message
	initializers           []initializer
	// memory holds the weights, if they are outside Go's heap.
	memory *mem.Block
}

// mostInline leaves some room below protobuf's limit.
const mostInline = math.MaxInt32 - 1<<24

// DataSuffix follows the name of a model in that of its weights.
const DataSuffix = ".data"

// IsBy reports whether a file is a model that a producer has written through this package.
func IsBy(producer, path string) bool {
	var start bytes.Buffer
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	_ = modelStart(producer).writeTo(&start) // a Buffer cannot fail
	found, _ := io.ReadAll(io.LimitReader(file, int64(start.Len())))
	return bytes.Equal(found, start.Bytes())
}

func (m *Model) proto(initializers []*message) *message {
	return modelProto(m.Producer, graphProto(m.nodes, initializers, m.inputs, m.outputs))
}

func (m *Model) inline() *message {
	var initializers []*message
	for _, t := range m.initializers {
		initializers = append(initializers, t.inline())
	}
	return m.proto(initializers)
}

// HasDataFile reports whether Save writes two files.
func (m *Model) HasDataFile() bool { return m.inline().size > m.MostInline }

// split leaves small tensors in the model, where shape inference can read them.
func (m *Model) split(dataName string) (model, data *message) {
	const leastExternal, alignment = 1 << 10, 1 << 12
	var initializers []*message
	data, padding := new(message), make([]byte, alignment)
	for _, t := range m.initializers {
		if t.elements.Size() < leastExternal {
			initializers = append(initializers, t.inline())
			continue
		}
		data.add(padding[:-data.size&(alignment-1)])
		initializers = append(initializers, t.external(dataName, data.size))
		data.add(mem.As[byte](t.elements))
	}
	return m.proto(initializers), data
}

// Save replaces no file before all are whole.
func (m *Model) Save(path string) error {
	defer runtime.KeepAlive(m.memory)
	if whole := m.inline(); whole.size <= m.MostInline {
		return store.Replace(path, whole.writeTo)
	}
	model, data := m.split(filepath.Base(path) + DataSuffix)
	var drafts store.Drafts
	defer drafts.Discard()
	if err := drafts.Write(path+DataSuffix, data.writeTo); err != nil {
		return err
	}
	if err := drafts.Write(path, model.writeTo); err != nil {
		return err
	}
	// An earlier model must not be left with the new weights, should the process end in between.
	if err := store.RemoveTarget(path); err != nil {
		return err
	}
	return drafts.Commit()
}
