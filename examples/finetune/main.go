// Command finetune trains LoRA adapters on a model of GPT-2's family, whose own weights stay frozen in bf16.
// It then merges them, and saves a folder that PyTorch's transformers can load.
package main

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/examples/hub"
	"github.com/ampgorgonia/amp/examples/internal/run"
	"github.com/ampgorgonia/amp/examples/internal/text"
	"github.com/ampgorgonia/amp/examples/transformer"
)

var (
	name    = flag.String("model", "distilbert/distilgpt2", "a `name` on the Hugging Face hub, or a folder")
	file    = flag.String("text", "", "a `file` with a text in each line; the default is the paragraphs of Newton's Opticks")
	out     = flag.String("out", "", "a new `folder` for the tuned model")
	rank    = flag.Int("rank", 8, "the rank of the adapters")
	batch   = flag.Int("batch", 4, "the texts in a step")
	longest = flag.Int("length", 128, "the most tokens in a text; a longer one is cut into pieces")
	rate    = flag.Float64("rate", 1e-3, "the learning rate")
)

func main() { run.Main(40, "default", finetune) }

func finetune(s *run.Settings) error {
	if min(*rank, *batch, *longest-1) < 1 || !(*rate > 0) {
		return errors.New("-rank, -batch and -rate must be above 0, and -length above 1")
	}
	if err := checkUnused(*out); err != nil {
		return err
	}
	folder, err := hub.Folder(*name, hub.TextModel...)
	if err != nil {
		return err
	}
	config, err := transformer.ReadGPT2(folder)
	if err != nil {
		return err
	}
	batches, err := readBatches(folder, config)
	if err != nil {
		return err
	}
	t := &trainer{config: config, folder: folder, options: s.Options(), random: rand.New(rand.NewPCG(s.Seed, 0)), byLength: map[int]*graph{}}
	if err := s.Train("finetune", func() (G.Value, error) { return t.step(batches[t.random.IntN(len(batches))]) }); err != nil {
		return err
	}
	fmt.Printf("trained on %d lengths\n", len(t.byLength))
	if *out == "" {
		return nil
	}
	return saveMerged(*out, folder, config, t.first.net.Adapters)
}

// readBatches joins texts of like lengths, so that little is padding.
func readBatches(folder string, config transformer.GPT2) ([][][]int, error) {
	tokenizer, err := hub.ReadBPE(folder)
	if err != nil {
		return nil, err
	}
	texts := text.Paragraphs(text.Opticks)
	if *file != "" {
		if texts, err = text.Lines(*file); err != nil {
			return nil, err
		}
	}
	var sequences [][]int
	for _, line := range texts {
		for ids := range slices.Chunk(append(tokenizer.Encode(line), config.EndOfText), min(*longest, config.Positions)) {
			if len(ids) > 1 {
				sequences = append(sequences, ids)
			}
		}
	}
	slices.SortStableFunc(sequences, func(x, y []int) int { return len(x) - len(y) })
	return slices.Collect(slices.Chunk(sequences, *batch)), nil
}
