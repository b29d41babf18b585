package mpi

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFileThatIsNoMPIIsAnError(t *testing.T) {
	text := filepath.Join(t.TempDir(), "libmpi.so.12")
	require.NoError(t, os.WriteFile(text, []byte("INPUT(-lmpich)"), 0o600))
	for file, cause := range map[string]string{text: text, "libm.so.6": "libm.so.6: it lacks MPI_Get_library_version"} {
		_, err := openLibrary(file)
		require.ErrorContains(t, err, cause)
	}
}

// stub compiles a library that has this name and this code.
func stub(t *testing.T, name, code string) string {
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip("needs a C compiler")
	}
	file := filepath.Join(t.TempDir(), "libstub.so")
	compile := exec.Command("cc", "-shared", "-fPIC", "-o", file, "-x", "c", "-")
	compile.Stdin = strings.NewReader(code + `
		int MPI_Get_library_version(char *text, int *length) { __builtin_strcpy(text, "` + name + `"); return 0; }`)
	output, err := compile.CombinedOutput()
	require.NoError(t, err, string(output))
	return file
}

func TestAnUnknownMPIIsAnError(t *testing.T) {
	for name, c := range map[string]struct{ name, code, cause string }{
		"another maker": {"HPE MPT 2.23", "", `it calls itself "HPE MPT 2.23"`},
		"a draft ABI":   {`MPICH Version:\t4.3.0\nMore`, "", `it calls itself "MPICH Version: 4.3.0"`},
		"a later ABI":   {"MPICH", "int MPI_Abi_get_version(int *major, int *minor) { *major = 2; return 0; }", "version 2 of the standard ABI"},
		"a part of one": {"MPICH", "void MPIR_Dup_fn(void) {}", "it lacks MPI_Initialized"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := openLibrary(stub(t, c.name, c.code))
			require.ErrorContains(t, err, c.cause)
		})
	}
}
