package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/examples/transformer"
)

// checkUnused comes before the training, so that none is lost, and no model overwritten.
func checkUnused(folder string) error {
	if folder == "" {
		return nil
	}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	files, err := os.ReadDir(folder)
	if len(files) > 0 {
		return fmt.Errorf("%s is not empty; give -out a new folder", folder)
	}
	return err
}

// saveMerged adds each adapter to its weight in float32, since bf16 would round most of it away.
func saveMerged(to, from string, config transformer.GPT2, adapters G.Nodes) error {
	net := transformer.NewNet()
	config.Build(net, 1, 0, 2)
	if err := net.Load(from, transformer.GPT2Prefix); err != nil {
		return err
	}
	for pair := range slices.Chunk(adapters, 2) {
		change, err := tensor.MatMul(pair[0].Value().(tensor.Tensor), pair[1].Value().(tensor.Tensor))
		if err != nil {
			return err
		}
		weight := net.Graph.ByName(strings.TrimSuffix(pair[0].Name(), "down") + "weight")[0]
		if _, err := tensor.Add(weight.Value(), change, tensor.UseUnsafe()); err != nil {
			return err
		}
	}
	for _, name := range []string{"config.json", "tokenizer.json"} {
		contents, err := os.ReadFile(filepath.Join(from, name))
		if err == nil {
			err = os.WriteFile(filepath.Join(to, name), contents, 0o666)
		}
		if err != nil {
			return err
		}
	}
	withPrefix := ampgorgonia.Rename(func(name string) string { return transformer.GPT2Prefix + name })
	return ampgorgonia.SaveWeightsWith(filepath.Join(to, "model.safetensors"), net.Weights, G.Float32, withPrefix, ampgorgonia.Untransposed(net.Weights...))
}
