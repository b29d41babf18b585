// Package cuda is the back end for NVIDIA GPUs, on Linux. It needs no cgo: it loads the driver, and cuBLAS
// and NVRTC of CUDA 12 or 13, when it is first used. A program that imports it is linked dynamically.
//
//	vm, err := ampgorgonia.Wrap(g, solver, ampgorgonia.WithDevice(cuda.GPU(0)))
package cuda

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/library"
)

// GPU is a device, by the number that the driver gives it.
type GPU int

// Open serves ampgorgonia.WithDevice; programs have no need to call it.
func (g GPU) Open() (kernel.Device, error) {
	c, err := identify(int(g))
	if err != nil {
		return nil, err
	}
	shared, err := primaryContext(c)
	if err != nil {
		return nil, err
	}
	return shared.open(c)
}

// Count returns how many GPUs the driver finds. Finding none is an error.
func Count() (int, error) {
	d, err := loadDriver()
	if err != nil {
		return 0, err
	}
	var count int32
	if err := d.check("starting the driver", cmp.Or(d.Init(0), d.DeviceGetCount(&count))); err != nil {
		return 0, err
	}
	if count == 0 {
		return 0, d.check("counting the GPUs", errNoDevice)
	}
	return int(count), nil
}

// card is a GPU, as the driver describes it.
type card struct {
	id           int32
	name         string
	major, minor int32
}

func identify(ordinal int) (c card, err error) {
	count, err := Count()
	if err != nil {
		return c, err
	}
	d, _ := loadDriver() // as Count has
	if ordinal < 0 || ordinal >= count {
		return c, fmt.Errorf("cuda: there is no GPU %d; the driver finds %d", ordinal, count)
	}
	name := make([]byte, 256)
	code := cmp.Or(d.DeviceGet(&c.id, int32(ordinal)), d.DeviceGetName(&name[0], 255, c.id),
		d.DeviceGetAttribute(&c.major, attributeMajor, c.id), d.DeviceGetAttribute(&c.minor, attributeMinor, c.id))
	c.name = strings.TrimSpace(library.String(&name[0]))
	return c, cmp.Or(d.check("asking about the GPU", code), c.Supports(mem.F16))
}

func (c card) capability() int { return int(10*c.major + c.minor) }

func (c card) Name() string { return "cuda (" + c.name + ")" }

func (c card) Supports(format mem.Type) error {
	needed, what := int32(7), "this module's kernels need"
	if format == mem.BF16 {
		needed, what = 8, "use dtypes.Float16, since bf16 needs"
	}
	if c.major < needed {
		return fmt.Errorf("cuda: the %s has compute capability %d.%d, which is too old: %s %d.0", c.name, c.major, c.minor, what, needed)
	}
	return nil
}
