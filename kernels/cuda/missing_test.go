//go:build linux

package cuda_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

func TestMissingHardwareGivesErrors(t *testing.T) {
	n := newNet(tensor.Float32, G.Tanh)
	if _, err := purego.Dlopen("libcuda.so.1", purego.RTLD_LAZY); err != nil {
		_, err := ampgorgonia.Wrap(n.x.Graph(), adam(), onGPU)
		require.ErrorContains(t, err, "no NVIDIA driver")
		return
	}
	s := needGPU(t)
	_, err := ampgorgonia.Wrap(n.x.Graph(), adam(), ampgorgonia.WithDevice(cuda.GPU(99)))
	require.ErrorContains(t, err, "no GPU 99")
	if s == nil {
		return
	}
	for want, machine := range map[string][2]int{"finds no GPU": {0, 9}, "bf16 needs 8.0": {1, 7}, "kernels need 7.0": {1, 6}} {
		s.Set(int32(machine[0]), int32(machine[1]), 0)
		_, err := ampgorgonia.Wrap(n.x.Graph(), adam(), onGPU)
		require.ErrorContains(t, err, want)
	}
	// Memory runs out at each allocation in turn.
	s.Set(1, 9, 0)
	require.NoError(t, n.wrap(t, adam(), onGPU).Close())
	initial := n.weights()
	for spare, failures := uintptr(1), 0; ; spare += 1000 {
		s.Set(1, 9, spare)
		vm := n.wrap(t, adam(), onGPU, resident)
		err := n.step(vm)
		require.NoError(t, vm.Close())
		if err == nil {
			require.Greater(t, failures, 10)
			break
		}
		failures++
		require.ErrorContains(t, err, "out of memory")
		require.Equal(t, initial, n.weights())
	}
}

// The libraries load once, so each case is a process of its own.
func TestLibrariesAreFoundWhereTheyAreInstalled(t *testing.T) {
	s := needStandIn(t)
	if version, isChild := os.LookupEnv("DRIVER_VERSION"); isChild {
		number, _ := strconv.Atoi(version)
		s.SetDriver(int32(number))
		device, err := cuda.GPU(0).Open()
		if err == nil {
			err = device.Close()
		}
		fmt.Println("opened:", err)
		return
	}
	standIn := filepath.Join(os.Getenv("LD_LIBRARY_PATH"), "libcuda.so.1")
	const pip = "lib/python3.12/site-packages/nvidia/"
	for _, c := range []struct{ variable, blas, nvrtc, driver, want string }{
		{"CUDA_HOME", "lib64/libcublas.so.13", "lib64/libnvrtc.so.13", "13000", "<nil>"},
		{"CONDA_PREFIX", "lib/libcublas.so.12", "lib/libnvrtc.so.13", "13000", "<nil>"},
		{"VIRTUAL_ENV", pip + "cu13/lib/libcublas.so.13", pip + "cu13/lib/libnvrtc.so.13", "13010", "<nil>"},
		{"VIRTUAL_ENV", pip + "cublas/lib/libcublas.so.12", pip + "cuda_nvrtc/lib/libnvrtc.so.12", "12040", "<nil>"},
		{"CUDA_HOME", "lib64/libcublas.so.13", "lib64/libnvrtc.so.12", "12040", "cuBLAS is missing.* need libcublas.so.12, .* in ROOT/lib64, /usr/local/cuda/lib64"},
		{"CUDA_HOME", "lib64/libcublas.so.13", "elsewhere/libnvrtc.so.13", "13000", "NVRTC is missing.*/nvidia/cuda_nvrtc/lib"},
		{"CUDA_HOME", "lib64/libcublas.so.12", "lib64/libnvrtc.so.12", "11080", "the driver is for CUDA 11.8"},
	} {
		if installed, _ := filepath.Glob("/usr/local/cuda*"); installed != nil && c.want != "<nil>" {
			continue
		}
		root := t.TempDir()
		for _, file := range []string{filepath.Join(root, c.blas), filepath.Join(root, c.nvrtc)} {
			require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.Symlink(standIn, file)))
		}
		child := exec.Command(os.Args[0], "-gpu", "-test.run", t.Name())
		child.Env = []string{"LD_LIBRARY_PATH=" + filepath.Dir(standIn), c.variable + "=" + root, "DRIVER_VERSION=" + c.driver}
		output, err := child.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Regexp(t, "opened: .*"+c.want, strings.ReplaceAll(string(output), root, "ROOT"))
	}
}
