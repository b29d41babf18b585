package cuda

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/ebitengine/purego"
)

func openLibrary() (*library, error) {
	driver, err := purego.Dlopen("libcuda.so.1", purego.RTLD_LAZY)
	if err != nil {
		return nil, fmt.Errorf("cuda: there is no NVIDIA driver: %w", err)
	}
	blas, err := purego.Dlopen("libcublas.so.13", purego.RTLD_LAZY)
	if err != nil {
		blas, err = purego.Dlopen("libcublas.so.12", purego.RTLD_LAZY)
	}
	if err != nil {
		return nil, fmt.Errorf("cuda: neither cuBLAS 13 nor 12 is on the library path: %w", err)
	}
	l := new(library)
	for field, function := range reflect.ValueOf(l).Elem().Fields() {
		name, from := field.Tag.Get("symbol"), driver
		if strings.HasPrefix(name, "cublas") {
			from = blas
		}
		symbol, err := purego.Dlsym(from, name)
		if err != nil {
			return nil, fmt.Errorf("cuda: the driver or cuBLAS is older than CUDA 12: %w", err)
		}
		purego.RegisterFunc(function.Addr().Interface(), symbol)
	}
	return l, nil
}
