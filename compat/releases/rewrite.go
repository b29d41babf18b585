package main

import (
	_ "embed"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

var (
	//go:embed testdata/hook.go.txt
	hook string
	//go:embed testdata/replace.go.txt
	replace string

	toHook = strings.NewReplacer("NewTapeMachine(", "NewHookedMachine(", "*tapeMachine", "*hookedMachine")
)

// buildUpstream compiles the tests of gorgonia's root package so that they make our machine. It
// rewrites a copy in dir, as the go command allows no overlay on the module cache.
func buildUpstream(dir, gorgonia, tensor string) (upstream, error) {
	u := upstream{binary: filepath.Join(dir, "gorgonia.test.exe"), dir: filepath.Join(dir, "gorgonia")}
	modfile, err := require(dir, gorgonia, tensor)
	if err != nil {
		return u, err
	}
	listing, err := runGo("mod", "download", modfile, "-json", "gorgonia.org/gorgonia@"+gorgonia)
	if err != nil {
		return u, err
	}
	var module struct{ Dir string }
	if err := json.Unmarshal(listing, &module); err != nil {
		return u, err
	}
	if err := os.CopyFS(u.dir, os.DirFS(module.Dir)); err != nil {
		return u, err
	}
	if err := rewrite(u.dir); err != nil {
		return u, err
	}
	if _, err := runGo("mod", "edit", modfile, "-replace=gorgonia.org/gorgonia="+u.dir); err != nil {
		return u, err
	}
	_, err = runGo("test", modfile, "-mod=mod", "-vet=off", "-c", "-o", u.binary, "gorgonia.org/gorgonia")
	return u, err
}

// rewrite sends the tests in dir to the hook, and adds it.
func rewrite(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	files := map[string]string{"amp_hook_test.go": hook, "amp_replace_test.go": replace}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), "_test.go") {
			source, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return err
			}
			files[entry.Name()] = toHook.Replace(string(source))
		}
	}
	for name, source := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600); err != nil {
			return err
		}
	}
	return nil
}
