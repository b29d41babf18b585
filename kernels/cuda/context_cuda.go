//go:build cuda

package cuda

import "github.com/ampgorgonia/amp/internal/kernel"

// OpenIn serves package casting on gorgonia's CUDA machine, which has a context of its own. Programs
// have no need to call it.
func (g GPU) OpenIn(context uintptr) (kernel.Device, error) {
	c, err := identify(int(g))
	if err != nil {
		return nil, err
	}
	theirs, err := newContext(c)
	if err != nil {
		return nil, err
	}
	theirs.handle = handle(context)
	return theirs.open(c)
}
