package mpi

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

func openLibrary(file string) (*library, error) {
	opened, err := purego.Dlopen(file, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	l, err := object(opened).library()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	l.file = file
	// Open MPI's plug-ins look for its symbols among the global ones. A file that is refused stays out of those.
	if _, err := purego.Dlopen(file, purego.RTLD_LAZY|purego.RTLD_GLOBAL); err != nil {
		return nil, err
	}
	if err := purego.Dlclose(opened); err != nil { // one of the two references
		return nil, err
	}
	return l, nil
}

// object is a shared object that is open.
type object uintptr

func (o object) library() (*library, error) {
	name, err := o.name()
	if err != nil {
		return nil, err
	}
	l := new(library)
	if l.abi, err = o.abi(name); err != nil {
		return nil, err
	}
	for _, f := range l.functions() {
		if !o.bind(f.pointer, f.symbol) {
			return nil, fmt.Errorf("it lacks %s", f.symbol)
		}
	}
	// An MPICH with sessions takes leave of the launcher only in an atexit handler, and Go runs none. The
	// launcher would take the first exit for a crash, and kill the other ranks. Unloading runs the handler.
	if isMPICH(name) && o.address("MPI_Session_init") != 0 {
		l.unload = func() error { return purego.Dlclose(uintptr(o)) }
	}
	return l, nil
}

// address is 0 for a symbol that is missing.
func (o object) address(symbol string) handle {
	address, err := purego.Dlsym(uintptr(o), symbol)
	if err != nil {
		return 0
	}
	return handle(address)
}

// bind reports false for a symbol that is missing.
func (o object) bind(function any, symbol string) bool {
	address := o.address(symbol)
	if address == 0 {
		return false
	}
	purego.RegisterFunc(function, uintptr(address))
	return true
}

// abi never guesses, since a library follows another's handle as a pointer. It calls only what takes no
// handle, and may come before MPI_Init.
func (o object) abi(name string) (abi, error) {
	// This comes first: the name is the same in both of an MPI's libraries.
	switch version := o.standardVersion(); {
	case version == 1:
		return standardABI, nil
	case version > 1:
		return abi{}, fmt.Errorf("it has version %d of the standard ABI, and only version 1 is known", version)
	}
	openMPIABI := abi{
		world:        o.address("ompi_mpi_comm_world"),
		byteType:     o.address("ompi_mpi_byte"),
		errorsReturn: o.address("ompi_mpi_errors_return"),
		funnelled:    1,
	}
	if openMPIABI.world != 0 && openMPIABI.byteType != 0 && openMPIABI.errorsReturn != 0 {
		return openMPIABI, nil
	}
	// The symbol belongs to MPICH's ABI. MPICH's builds for a draft of the standard one have only its name.
	if isMPICH(name) && o.address("MPIR_Dup_fn") != 0 {
		return mpichABI, nil
	}
	return abi{}, fmt.Errorf("it calls itself %q, and its ABI is not that of MPICH, Open MPI or MPI 5", name)
}

// isMPICH reports whether a library's name is that of MPICH, Cray's included, or of a descendant.
func isMPICH(name string) bool {
	contains := func(part string) bool { return strings.Contains(name, part) }
	return slices.ContainsFunc([]string{"MPICH", "MVAPICH", "Intel(R) MPI", "HPE HMPT"}, contains)
}

// name is the first line of what the library says of itself.
func (o object) name() (string, error) {
	const symbol = "MPI_Get_library_version"
	var get func(text *byte, length *int32) int32
	if !o.bind(&get, symbol) {
		return "", fmt.Errorf("it lacks %s, so it is no library of MPI 3 or later", symbol)
	}
	text := make([]byte, longestText)
	if code := get(&text[0], new(int32)); code != 0 {
		return "", codeError(symbol, code)
	}
	line, _, _ := strings.Cut(unix.ByteSliceToString(text), "\n")
	return strings.Join(strings.Fields(line), " "), nil
}

// standardVersion is the major version of the standard ABI, or -1 for a library that has another ABI.
func (o object) standardVersion() int32 {
	var get func(major, minor *int32) int32
	if !o.bind(&get, "MPI_Abi_get_version") {
		return -1
	}
	var major, minor int32
	if get(&major, &minor) != 0 {
		return -1
	}
	return major
}
