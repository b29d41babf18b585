// Command releases runs the tests against each supported release of gorgonia and tensor, and prints
// a table. Then it runs gorgonia's own tests on our machine. Run it from the root of a checkout.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
)

var (
	gorgonias = []string{"v0.9.16", "v0.9.17", "v0.9.18"}
	tensors   = []string{"v0.9.23", "v0.9.24"}
	suite     = []string{"./ampgorgonia/...", "./casting", "./dtypes", "./optim", "./internal/differential", "-short"}
)

func main() {
	log.SetFlags(0)
	only := flag.Bool("upstream", false, "run only gorgonia's own tests")
	flag.Parse()
	passed := *only || testPairs()
	if err := testUpstream(); err != nil {
		log.Fatal(err)
	}
	if !passed {
		os.Exit(1)
	}
}

func testPairs() (passed bool) {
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
	return !failed
}

// test also shows that our go.mod does not raise the releases.
func test(gorgonia, tensor string) error {
	dir, err := os.MkdirTemp("", "releases")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	modfile, err := require(dir, gorgonia, tensor)
	if err != nil {
		return err
	}
	test := []string{"test", modfile, "-mod=mod"}
	if gorgonia != gorgonias[len(gorgonias)-1] {
		test = append(test, "-tags=oldgorgonia")
	} else if err := os.Setenv("AMP_TEST_FULL", "0"); err != nil { // the checkout's own tests take the full samples of the newest, which comes last
		return err
	}
	for _, args := range [][]string{
		append(test[:len(test):len(test)], "./compat", "-gorgonia="+gorgonia, "-tensor="+tensor),
		append(test, suite...),
	} {
		if _, err := runGo(args...); err != nil {
			return err
		}
	}
	return nil
}
