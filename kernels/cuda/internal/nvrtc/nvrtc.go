// Package nvrtc compiles CUDA C++ with NVIDIA's run-time compiler.
package nvrtc

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
)

type program uintptr

// Compiler is the library's functions, for package library to fill. Any goroutine may use it.
type Compiler struct {
	Version     func(major, minor *int32) int32                                                  `symbol:"nvrtcVersion"`
	ErrorString func(code int32) string                                                          `symbol:"nvrtcGetErrorString"`
	CountArchs  func(count *int32) int32                                                         `symbol:"nvrtcGetNumSupportedArchs"`
	Archs       func(archs *int32) int32                                                         `symbol:"nvrtcGetSupportedArchs"`
	Create      func(p *program, source, name string, headers int32, texts, names uintptr) int32 `symbol:"nvrtcCreateProgram"`
	Run         func(p program, count int32, options **byte) int32                               `symbol:"nvrtcCompileProgram"`
	Destroy     func(p *program) int32                                                           `symbol:"nvrtcDestroyProgram"`
	LogSize     func(p program, size *uintptr) int32                                             `symbol:"nvrtcGetProgramLogSize"`
	Log         func(p program, text *byte) int32                                                `symbol:"nvrtcGetProgramLog"`
	CubinSize   func(p program, size *uintptr) int32                                             `symbol:"nvrtcGetCUBINSize"`
	Cubin       func(p program, data *byte) int32                                                `symbol:"nvrtcGetCUBIN"`
	PTXSize     func(p program, size *uintptr) int32                                             `symbol:"nvrtcGetPTXSize"`
	PTX         func(p program, text *byte) int32                                                `symbol:"nvrtcGetPTX"`
}

// Target returns what to compile for a GPU whose compute capability is, say, 90. That is machine code,
// which a driver that is older than NVRTC takes too, or else PTX for a GPU that is newer than NVRTC.
func (c *Compiler) Target(capability int) (string, error) {
	var count int32
	if err := c.check(c.CountArchs(&count)); err != nil {
		return "", err
	}
	archs := make([]int32, max(count, 1))
	if err := c.check(c.Archs(&archs[0])); err != nil {
		return "", err
	}
	older := slices.DeleteFunc(archs, func(arch int32) bool { return int(arch) > capability })
	switch {
	case len(older) == 0:
		return "", fmt.Errorf("NVRTC cannot compile for compute capability %d.%d; install that of CUDA 12", capability/10, capability%10)
	case int(slices.Max(older)) == capability:
		return fmt.Sprint("sm_", capability), nil
	}
	return fmt.Sprint("compute_", slices.Max(older)), nil
}

// optionsFor forbids fused multiply-adds, since a value that two kernels compute must have the same bits in both.
func optionsFor(target string) []string {
	return []string{"--gpu-architecture=" + target, "--std=c++17", "--fmad=false"}
}

// Compile returns an image that the driver can load.
func (c *Compiler) Compile(source, target string) (image []byte, err error) {
	var p program
	if err := c.check(c.Create(&p, source, "step.cu", 0, 0, 0)); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.check(c.Destroy(&p))) }()
	var pinned runtime.Pinner
	defer pinned.Unpin()
	var options []*byte
	for _, option := range optionsFor(target) {
		text := &[]byte(option + "\x00")[0]
		pinned.Pin(text)
		options = append(options, text)
	}
	if err := c.check(c.Run(p, int32(len(options)), &options[0])); err != nil {
		log, _ := c.read(p, c.LogSize, c.Log) // the first error matters more
		return nil, fmt.Errorf("%w: %s", err, bytes.TrimRight(log, "\x00"))
	}
	if strings.HasPrefix(target, "sm_") {
		return c.read(p, c.CubinSize, c.Cubin)
	}
	return c.read(p, c.PTXSize, c.PTX)
}

func (c *Compiler) read(p program, sizeOf func(program, *uintptr) int32, get func(program, *byte) int32) ([]byte, error) {
	var size uintptr
	if err := c.check(sizeOf(p, &size)); err != nil {
		return nil, err
	}
	data := make([]byte, max(size, 1))
	return data, c.check(get(p, &data[0]))
}

func (c *Compiler) check(code int32) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("NVRTC: %s", c.ErrorString(code))
}
