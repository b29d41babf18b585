package frontend

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// call runs a user's op.
type call struct {
	op       G.Op
	children G.Nodes
	result   tensor.Dtype
	// argument is the one whose contents after the call are the result, or ownResult.
	argument int
	// setsMode says that the op is told whether the machine is training.
	setsMode, training bool
}

const ownResult = -1

func (c call) run(result mem.Buffer, args []mem.Buffer) error {
	// The op gets copies, since it may overwrite its arguments or keep them.
	values := make([]G.Value, len(args))
	for i, child := range c.children {
		var buffer mem.Buffer
		values[i], buffer = tensors.New(child.Dtype(), child.Shape())
		copy(mem.As[byte](buffer), mem.As[byte](args[i]))
	}
	return guarded(func() error {
		if mode, ok := c.op.(interface{ SetTraining(bool) error }); ok && c.setsMode {
			if err := mode.SetTraining(c.training); err != nil {
				return err
			}
		}
		value, err := c.op.Do(values...)
		if err != nil {
			return err
		}
		if c.argument != ownResult {
			value = values[c.argument]
		}
		return take(result, value, c.result)
	})
}

func take(result mem.Buffer, value G.Value, dt tensor.Dtype) error {
	view, err := tensors.View(value)
	if err != nil {
		return fmt.Errorf("its op's result: %w", err)
	}
	if value.Dtype() != dt && (!view.Type.IsFloat() || !result.Type.IsFloat()) || view.Layout.Count() != result.Len {
		return fmt.Errorf("its op returned %v of shape %v, which is not what the node declares", value.Dtype(), value.Shape())
	}
	backend, err := cpu.Backend()
	if err == nil {
		backend.Copy(result.Whole(), view)
	}
	return err
}
