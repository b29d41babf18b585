package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
)

// upstream is the binary of gorgonia's own tests, and the directory in which they find their files.
type upstream struct{ binary, dir string }

// An outcome is that of a test which made our machine.
type outcome struct {
	name, output string
	passed       bool
	stockPassed  bool // tried only after a failure
}

// testUpstream runs the newest release's own tests on our machine, with its default settings.
func testUpstream() error {
	gorgonia, tensor := gorgonias[len(gorgonias)-1], tensors[len(tensors)-1]
	log.Printf("running the tests of gorgonia %s on our machine", gorgonia)
	dir, err := os.MkdirTemp("", "upstream")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	u, err := buildUpstream(dir, gorgonia, tensor)
	if err != nil {
		return err
	}
	outcomes, err := u.runAll()
	if err != nil {
		return err
	}
	report, err := judge(outcomes, exceptions)
	fmt.Printf("\ngorgonia %s's own tests that make a tape machine: %s", gorgonia, report)
	return err
}

// runAll gives each test a process, so that a panic ends only that one.
func (u upstream) runAll() ([]outcome, error) {
	names, err := u.run("ours", "-test.list=^(Test|Example)")
	if err != nil {
		return nil, fmt.Errorf("listing the tests: %w\n%s", err, names)
	}
	var outcomes []outcome
	for _, name := range strings.Fields(string(names)) {
		only := "-test.run=^" + name + "$"
		output, err := u.run("ours", only)
		if !bytes.Contains(output, []byte(madeOurs)) {
			continue
		}
		o := outcome{name: name, output: strings.ReplaceAll(string(output), madeOurs, ""), passed: err == nil}
		if !o.passed {
			_, err := u.run("stock", only)
			o.stockPassed = err == nil
		}
		outcomes = append(outcomes, o)
	}
	return outcomes, nil
}

// madeOurs is what testdata/replace.go.txt prints for each machine.
const madeOurs = "made our machine\n"

func (u upstream) run(machine, flag string) ([]byte, error) {
	command := exec.Command(u.binary, flag, "-test.timeout=1m")
	command.Dir, command.Env = u.dir, append(os.Environ(), "RELEASES_MACHINE="+machine)
	return command.CombinedOutput()
}
