package binding

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// Callees returns the functions that run a module's foreign ops. With keepsModes, an op is left in the mode
// that the program has set, for as long as no machine in another mode has called it.
func Callees(module *importer.Module, keepsModes bool) (callees kernel.Callees) {
	for _, c := range module.Calls {
		callees = append(callees, call{c, keepsModes}.run)
	}
	return callees
}

// call runs a user's op.
type call struct {
	importer.Call
	keepsMode bool
}

func (c call) run(result mem.Buffer, args []mem.Buffer) error {
	// The op gets copies, since it may overwrite its arguments or keep them.
	values := make([]G.Value, len(args))
	for i, child := range c.Children {
		var buffer mem.Buffer
		values[i], buffer = tensors.New(child.Dtype(), child.Shape())
		copy(mem.As[byte](buffer), mem.As[byte](args[i]))
	}
	return importer.Guarded(func() error {
		op := c.Node.Op()
		if c.SetsMode {
			if err := setForeignMode(op, c.Training, !c.keepsMode); err != nil {
				return err
			}
		}
		value, err := op.Do(values...)
		if err != nil {
			return err
		}
		if c.Argument != importer.OwnResult {
			value = values[c.Argument]
		}
		return take(result, value, c.Result)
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
