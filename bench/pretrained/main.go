// Command pretrained runs distilgpt2, MiniLM and ResNet-18 beside transformers, timm and ONNX Runtime, and prints
// the tables of docs/pretrained.md. It fails if a result is further from PyTorch's than that page allows.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

var (
	python = flag.String("python", "python3", "a Python that has transformers, timm and onnxruntime")
	parts  = flag.String("parts", "accuracy,requests,speed", "which tables to measure")
	share  = flag.Float64("share", 1, "the share of the samples and of the requests, from 0.125 to 1")
	rounds = flag.Int("rounds", 3, "how often each speed is measured; the median is shown")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	for part := range strings.SplitSeq(*parts, ",") {
		table := map[string]func() error{"accuracy": accuracyTable, "requests": requestsTable, "speed": speedTables}[part]
		if table == nil || *rounds < 1 || !(0.125 <= *share && *share <= 1) {
			log.Fatal("the parts are accuracy, requests and speed, -rounds is at least 1, and -share from 0.125 to 1")
		}
		if err := table(); err != nil {
			log.Fatal(err)
		}
	}
}

// must ends a measurement that cannot go on.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// askPeer runs peer.py, which lies beside this file.
func askPeer(answer any, args ...string) error {
	_, source, _, _ := runtime.Caller(0)
	command := exec.Command(*python, append([]string{"-B", filepath.Join(filepath.Dir(source), "peer.py")}, args...)...)
	command.Stderr = os.Stderr
	output, err := command.Output()
	if err != nil {
		return fmt.Errorf("peer.py: %w", err)
	}
	return json.Unmarshal(output, answer)
}

func printRow(cells ...string) { fmt.Println("|", strings.Join(cells, " | "), "|") }

func printHeading(cells ...string) {
	fmt.Println()
	printRow(cells...)
	fmt.Println("|" + strings.Repeat(" --- |", len(cells)))
}
