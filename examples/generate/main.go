// Command generate continues a text with a model of GPT-2's family.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"os"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/examples/hub"
	"github.com/ampgorgonia/amp/examples/transformer"
)

var (
	name        = flag.String("model", "distilbert/distilgpt2", "a `name` on the Hugging Face hub, or a folder")
	prompt      = flag.String("prompt", "The colours of a rainbow", "the `text` to continue")
	tokens      = flag.Int("tokens", 40, "the most tokens to add")
	precision   = flag.String("precision", "bf16", "fp32, bf16, fp16 or fp8")
	temperature = flag.Float64("temperature", 0, "0 takes the likeliest token, and more than that draws one")
	seed        = flag.Uint64("seed", 1, "the seed of those draws")
	save        = flag.String("save", "", "a `file` for the converted model")
)

func main() {
	log.SetFlags(0)
	if flag.Parse(); flag.NArg() > 0 {
		log.Fatal("give the text to -prompt")
	}
	if err := generate(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func generate(out io.Writer) error {
	opts, err := transformer.Precision(*precision)
	if err != nil {
		return err
	} else if *tokens < 0 || !(*temperature >= 0) {
		return errors.New("-tokens and -temperature must be at least 0")
	}
	folder, err := hub.Folder(*name, hub.TextModel...)
	if err != nil {
		return err
	}
	config, err := transformer.ReadGPT2(folder)
	if err != nil {
		return err
	}
	tokenizer, err := hub.ReadBPE(folder)
	if err != nil {
		return err
	}
	ids := tokenizer.Encode(*prompt)
	if len(ids) == 0 {
		ids = []int{config.EndOfText} // after which a new text begins
	}
	if len(ids)+*tokens > config.Positions {
		return fmt.Errorf("the prompt has %d tokens, and %d more would pass the model's %d positions", len(ids), *tokens, config.Positions)
	}
	model, err := convert(folder, config, ids, opts)
	if err == nil && *save != "" {
		err = model.Save(*save)
	}
	if err != nil {
		return err
	}

	// The first run takes the whole prompt, and each later one the token before.
	state, random := model.NewState(), rand.New(rand.NewPCG(*seed, 0))
	text := *prompt
	for range *tokens {
		if _, err := io.WriteString(out, text); err != nil {
			return err
		}
		logits, err := state.Run(transformer.IDs(ids))
		if err != nil {
			return err
		}
		ids, text = []int{choose(logits[0].Data().([]float32), random)}, ""
		if ids[0] == config.EndOfText {
			break
		}
		text = tokenizer.Decode(ids...)
	}
	_, err = fmt.Fprintln(out, text)
	return err
}

// convert makes one model for any number of tokens after any others. The sample lets it check its precision.
func convert(folder string, config transformer.GPT2, sample []int, opts []casting.Option) (*casting.Model, error) {
	const past, tokens = 5, 7 // any will do
	net := transformer.NewNet()
	decoder := config.Build(net, 1, past, tokens)
	logits := decoder.LastLogits()
	held := make([]int, tokens)
	for i := range held {
		held[i] = sample[i%len(sample)]
	}
	if err := errors.Join(net.Load(folder, transformer.GPT2Prefix), G.Let(decoder.IDs, transformer.IDs(held))); err != nil {
		return nil, err
	}
	opts = append(append(opts, decoder.Caches...), casting.WithVarying(decoder.IDs, 1))
	model, _, err := casting.ConvertModel(G.Nodes{decoder.IDs}, G.Nodes{logits}, opts...)
	return model, err
}

// choose draws from the softmax, by adding Gumbel noise before it takes the largest.
func choose(logits []float32, random *rand.Rand) (best int) {
	highest := math.Inf(-1)
	for id, logit := range logits {
		score := float64(logit)
		if *temperature > 0 {
			score -= *temperature * math.Log(random.ExpFloat64())
		}
		if score > highest {
			best, highest = id, score
		}
	}
	return best
}
