// Package library finds NVIDIA's shared libraries, and binds their functions.
package library

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"
)

// Package is a library that the CUDA toolkit, conda and pip can install.
type Package struct {
	Name string
	// Stem is its file, without the version. Companion is one that it opens by name, from beside it.
	Stem, Companion string
	// Pip is its folder among pip's packages for CUDA 12, and Install what to tell the user.
	Pip, Install string
}

// The packages.
var (
	Blas  = Package{"cuBLAS", "libcublas.so", "libcublasLt.so", "cublas", "conda's libcublas or pip's nvidia-cublas"}
	NVRTC = Package{"NVRTC", "libnvrtc.so", "libnvrtc-builtins.so", "cuda_nvrtc", "conda's cuda-nvrtc or pip's nvidia-cuda-nvrtc"}
)

// folders returns patterns. The first is empty, and stands for the system's own search.
func (p Package) folders() []string {
	var prefixes, toolkits []string
	for _, variable := range []string{"VIRTUAL_ENV", "CONDA_PREFIX"} {
		if prefix := os.Getenv(variable); prefix != "" {
			prefixes = append(prefixes, prefix)
		}
	}
	if python, err := exec.LookPath("python3"); err == nil {
		prefixes = append(prefixes, filepath.Dir(filepath.Dir(python)))
	}
	if home, err := os.UserHomeDir(); err == nil {
		prefixes = append(prefixes, filepath.Join(home, ".local"))
	}
	for _, variable := range []string{"CUDA_HOME", "CUDA_PATH"} {
		if toolkit := os.Getenv(variable); toolkit != "" {
			toolkits = append(toolkits, toolkit)
		}
	}
	folders := []string{""}
	add := func(parts ...string) {
		if folder := filepath.Join(parts...); !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	for _, toolkit := range append(toolkits, "/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda") {
		add(toolkit, "lib64")
	}
	for _, prefix := range append(prefixes, "/opt/conda", "/usr/local") {
		add(prefix, "lib")
		add(prefix, "lib/python3*/*-packages/nvidia/cu13/lib")
		add(prefix, "lib/python3*/*-packages/nvidia", p.Pip, "lib")
	}
	return folders
}

// Find fills a struct of functions, as Bind does, from the first of the major versions that it can load.
func (p Package) Find(functions any, versions ...int) error {
	var names, refusals []string
	folders := p.folders()
	for _, version := range versions {
		name := fmt.Sprint(p.Stem, ".", version)
		names = append(names, name)
		files := []string{name}
		for _, folder := range folders[1:] {
			found, _ := filepath.Glob(filepath.Join(folder, name)) // a bad pattern matches nothing
			files = append(files, found...)
		}
		for _, file := range files {
			err := p.Open(functions, file)
			if err == nil {
				return nil
			}
			if file != name || !strings.Contains(err.Error(), name+": cannot open") {
				refusals = append(refusals, "; "+err.Error())
			}
		}
	}
	return fmt.Errorf("%s is missing: install the CUDA toolkit, %s. This driver and GPU need %s, which is neither on the library path nor in %s%s",
		p.Name, p.Install, strings.Join(names, " or "), strings.Join(folders[1:], ", "), strings.Join(refusals, ""))
}

// Open is Bind for a file that may be off the library path, where it would not find its companion.
func (p Package) Open(functions any, file string) error {
	if folder, name := filepath.Split(file); folder != "" {
		companions, _ := filepath.Glob(folder + p.Companion + strings.TrimPrefix(name, p.Stem) + "*")
		for _, companion := range companions {
			_ = Bind(new(struct{}), companion) // the library says what it lacks
		}
	}
	return Bind(functions, file)
}

// String returns the text of a C string, which may be nil.
func String(text *byte) string {
	length := 0
	for text != nil && *(*byte)(unsafe.Add(unsafe.Pointer(text), length)) != 0 {
		length++
	}
	return unsafe.String(text, length)
}
