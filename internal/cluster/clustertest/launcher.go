package clustertest

import (
	"bytes"
	"os/exec"
	"strconv"
)

// LauncherArgs returns the arguments with which the launcher of MPICH or of Open MPI starts so many
// processes on this machine. They talk through shared memory and loopback alone.
func LauncherArgs(mpirun string, size int) []string {
	version, _ := exec.Command(mpirun, "--version").CombinedOutput() // the launch itself reports any failure
	if bytes.Contains(version, []byte("HYDRA")) {
		return []string{"-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-genv", "UCX_TLS", "self,sm", "-genv", "FI_TCP_IFACE", "lo", "-n", strconv.Itoa(size)}
	}
	return []string{
		"--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
		"--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo", "-n", strconv.Itoa(size),
	}
}
