// Command releases runs the tests against each supported release of gorgonia and tensor, and prints
// a table. Run it from the root of a checkout.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

var (
	gorgonias = []string{"v0.9.16", "v0.9.17", "v0.9.18"}
	tensors   = []string{"v0.9.23", "v0.9.24"}
	suite     = []string{"./ampgorgonia/...", "./casting", "./dtypes", "./optim", "./internal/differential", "-short"}
)

func main() {
	log.SetFlags(0)
	table, failed := fmt.Sprintf("| gorgonia | tensor %s |\n|---|---|---|\n", strings.Join(tensors, " | tensor ")), false
	for _, gorgonia := range gorgonias {
		table += "| " + gorgonia
		for _, tensor := range tensors {
			log.Printf("testing with gorgonia %s and tensor %s", gorgonia, tensor)
			result := "passes"
			if err := test(gorgonia, tensor); err != nil {
				log.Print(err)
				result, failed = "FAILS", true
			}
			table += " | " + result
		}
		table += " |\n"
	}
	fmt.Print(table)
	if failed {
		os.Exit(1)
	}
}

// test asks for the releases as a user's go.mod would, so it also shows that ours does not raise them.
func test(gorgonia, tensor string) error {
	dir, err := os.MkdirTemp("", "releases")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	for _, name := range []string{"go.mod", "go.sum"} {
		data, err := os.ReadFile(name)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), data, 0o600)
		}
		if err != nil {
			return err
		}
	}
	modfile := "-modfile=" + filepath.Join(dir, "go.mod")
	test := []string{"test", modfile, "-mod=mod"}
	if gorgonia != gorgonias[len(gorgonias)-1] {
		test = append(test, "-tags=oldgorgonia")
	}
	for _, args := range [][]string{
		{"mod", "edit", modfile, "-require=gorgonia.org/gorgonia@" + gorgonia, "-require=gorgonia.org/tensor@" + tensor},
		append(test[:len(test):len(test)], "./compat", "-gorgonia="+gorgonia, "-tensor="+tensor),
		append(test, suite...),
	} {
		command := exec.Command("go", args...)
		command.Env = append(os.Environ(), "GOWORK=off")
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, output)
		}
	}
	return nil
}
