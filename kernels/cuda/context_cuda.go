//go:build cuda

package cuda

import "github.com/ampgorgonia/amp/internal/kernel"

// OpenIn serves package casting on gorgonia's CUDA machine, which has a context of its own. Programs
// have no need to call it.
func (g GPU) OpenIn(context uintptr) (kernel.Device, error) { return open(int(g), handle(context)) }
