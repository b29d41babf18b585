// Command embed ranks sentences by how near their meaning is to a query's.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/examples/hub"
	"github.com/ampgorgonia/amp/examples/internal/text"
	"github.com/ampgorgonia/amp/examples/transformer"
)

var (
	name      = flag.String("model", "sentence-transformers/all-MiniLM-L6-v2", "a `name` on the Hugging Face hub, or a folder")
	query     = flag.String("query", "Why is the sky blue?", "the `text` to compare the sentences with")
	file      = flag.String("file", "", "a text `file` with a sentence in each line, in place of arguments")
	batch     = flag.Int("batch", 32, "the sentences in one run")
	precision = flag.String("precision", "bf16", "fp32, bf16, fp16 or fp8")
	save      = flag.String("save", "", "a `file` for the converted model")
)

var usual = []string{
	"Bread rises because yeast makes gas.",
	"Air scatters short waves of light more than long ones.",
	"She painted the door blue.",
	"At sunset the light crosses so much of the atmosphere that mostly red is left.",
	"The train was late.",
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	sentences, err := flag.Args(), error(nil)
	if *file != "" {
		sentences, err = text.Lines(*file)
	} else if len(sentences) == 0 {
		sentences = usual
	}
	if err == nil {
		err = rank(os.Stdout, sentences)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func rank(out io.Writer, sentences []string) error {
	opts, err := transformer.Precision(*precision)
	if err != nil {
		return err
	} else if *batch < 1 {
		return errors.New("-batch must be at least 1")
	}
	folder, err := hub.Folder(*name, hub.TextModel...)
	if err != nil {
		return err
	}
	config, err := transformer.ReadBERT(folder)
	if err != nil {
		return err
	}
	encode, err := hub.WordPiece(folder)
	if err != nil {
		return err
	}
	var sequences [][]int
	for _, sentence := range append([]string{*query}, sentences...) {
		ids := encode(sentence)
		if len(ids) > config.Positions {
			return fmt.Errorf("%.40q has %d tokens, past the model's %d positions", sentence, len(ids), config.Positions)
		}
		sequences = append(sequences, ids)
	}
	model, err := convert(folder, config, sequences[:min(4, len(sequences))], opts)
	if err == nil && *save != "" {
		err = model.Save(*save)
	}
	if err != nil {
		return err
	}
	embeddings, err := embed(model, sequences)
	if err != nil {
		return err
	}
	cosines := make([]float32, len(sentences))
	for i := range cosines {
		for j, x := range embeddings[0] {
			cosines[i] += x * embeddings[1+i][j]
		}
	}
	for _, i := range sortedBy(len(sentences), func(i int) float32 { return -cosines[i] }) {
		if _, err := fmt.Fprintf(out, "%6.3f  %s\n", cosines[i], sentences[i]); err != nil {
			return err
		}
	}
	return nil
}

// convert makes one model for any number of sentences of any length. The samples let it check its precision.
func convert(folder string, config transformer.BERT, samples [][]int, opts []casting.Option) (*casting.Model, error) {
	net, held := transformer.NewNet(), transformer.Pad(samples)
	encoder := config.Build(net, len(samples), held[0].Shape()[1])
	embeddings := encoder.Embeddings()
	if err := errors.Join(net.Load(folder, transformer.BERTPrefix), G.Let(encoder.IDs, held[0]), G.Let(encoder.Mask, held[1])); err != nil {
		return nil, err
	}
	// The mask follows the ids by itself.
	model, _, err := casting.ConvertModel(G.Nodes{encoder.IDs, encoder.Mask}, G.Nodes{embeddings}, append(opts, casting.WithVarying(encoder.IDs, 1))...)
	return model, err
}

// embed puts sequences of like lengths in one batch, so that little is padding.
func embed(model *casting.Model, sequences [][]int) ([][]float32, error) {
	embeddings := make([][]float32, len(sequences))
	for numbers := range slices.Chunk(sortedBy(len(sequences), func(i int) int { return len(sequences[i]) }), *batch) {
		var some [][]int
		for _, i := range numbers {
			some = append(some, sequences[i])
		}
		outputs, err := model.Run(transformer.Pad(some)...)
		if err != nil {
			return nil, err
		}
		rows, width := outputs[0].Data().([]float32), outputs[0].Shape()[1]
		for row, i := range numbers {
			embeddings[i] = rows[row*width:][:width]
		}
	}
	return embeddings, nil
}

// sortedBy returns the numbers below a count.
func sortedBy[T cmp.Ordered](count int, key func(int) T) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = i
	}
	slices.SortStableFunc(numbers, func(i, j int) int { return cmp.Compare(key(i), key(j)) })
	return numbers
}
