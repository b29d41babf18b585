package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// require copies our go.mod to dir, and asks there for the releases as a user's would. It returns the
// flag that selects the copy.
func require(dir, gorgonia, tensor string) (modfile string, err error) {
	for _, name := range []string{"go.mod", "go.sum"} {
		data, err := os.ReadFile(name)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), data, 0o600)
		}
		if err != nil {
			return "", err
		}
	}
	modfile = "-modfile=" + filepath.Join(dir, "go.mod")
	_, err = runGo("mod", "edit", modfile, "-require=gorgonia.org/gorgonia@"+gorgonia, "-require=gorgonia.org/tensor@"+tensor)
	return modfile, err
}

// runGo runs the go command without go.work, which would select its own releases.
func runGo(args ...string) (stdout []byte, err error) {
	var stderr bytes.Buffer
	command := exec.Command("go", args...)
	command.Env, command.Stderr = append(os.Environ(), "GOWORK=off"), &stderr
	if stdout, err = command.Output(); err != nil {
		return nil, fmt.Errorf("go %s: %w\n%s%s", strings.Join(args, " "), err, stdout, &stderr)
	}
	return stdout, nil
}
