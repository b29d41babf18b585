package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/examples/hub"
	"github.com/ampgorgonia/amp/examples/transformer"
)

// reference is what peer.py says of one model.
type reference struct {
	Text      string
	IDs       []int
	Sentences []string
	// Windows is the sequences that are run.
	Windows   [][]int
	Continued map[string]string
	// Figures is by precision.
	Figures map[string]float64
}

// comparison collects the rows of the table, and what has failed.
type comparison struct {
	folder   string
	notes    []string
	failures []error
}

func (c *comparison) require(holds bool, format string, args ...any) {
	if !holds {
		c.failures = append(c.failures, fmt.Errorf(format, args...))
	}
}

func (c *comparison) read(name string) []float32 {
	data := must(os.ReadFile(filepath.Join(c.folder, name)))
	numbers := make([]float32, len(data)/4)
	must(binary.Decode(data, binary.LittleEndian, numbers))
	return numbers
}

func (c *comparison) requireClose(name string, got []float32) {
	off, size := 0.0, 0.0
	for i, want := range c.read(name) {
		off, size = max(off, math.Abs(float64(got[i]-want))), max(size, math.Abs(float64(want)))
	}
	c.notes = append(c.notes, fmt.Sprintf("In fp32 the %s are off by %.1e of their size.", name, off/size))
	c.require(off/size <= 1e-4, "the %s are off by %.1e of their size", name, off/size)
}

// printRows prints a figure in each precision, and notes what the conversions have kept wide.
func (c *comparison) printRows(title, format string, s source, theirs reference, figure func(precision string, m *casting.Model) float64) {
	ours, torch := []string{title}, []string{"the same in PyTorch"}
	for _, precision := range precisions {
		model, report := s.convert(precision)
		ours, torch = append(ours, fmt.Sprintf(format, figure(precision, model))), append(torch, "-")
		if x, isMeasured := theirs.Figures[precision]; isMeasured {
			torch[len(torch)-1] = fmt.Sprintf(format, x)
		}
		if len(report.Kept)+len(report.KeptWeights) > 0 {
			c.notes = append(c.notes, fmt.Sprintf("%s, in %s: %s", title, precision, report))
		}
	}
	printRow(ours...)
	printRow(torch...)
}

func accuracyTable() error {
	c := &comparison{folder: must(os.MkdirTemp("", "pretrained"))}
	defer func() { _ = os.RemoveAll(c.folder) }()
	var theirs map[string]reference
	if err := askPeer(&theirs, "accuracy", c.folder, fmt.Sprint(*share)); err != nil {
		return err
	}
	printHeading(append([]string{""}, precisions...)...)
	c.gpt2(theirs["gpt2"])
	c.minilm(theirs["minilm"])
	c.resnet(theirs["resnet"])
	fmt.Printf("\n%s\n", strings.Join(c.notes, "\n"))
	return errors.Join(c.failures...)
}

func (c *comparison) gpt2(theirs reference) {
	tokenizer, sample := must(hub.ReadBPE(gpt2Folder())), theirs.Windows[0][:32]
	c.require(slices.Equal(tokenizer.Encode(theirs.Text), theirs.IDs), "GPT-2's tokens differ")
	model, _ := gpt2(5, sample, (*transformer.Decoder).LastLogits).convert("fp32")
	for prompt, want := range theirs.Continued {
		got := prompt + tokenizer.Decode(greedy(model, tokenizer.Encode(prompt), 80)...)
		c.require(strings.HasPrefix(got, want), "the greedy text is %q, not %q", got, want) // theirs stops at the end of a text
	}
	c.printRows("`distilgpt2`, perplexity", "%.2f", gpt2(5, sample, (*transformer.Decoder).Logits), theirs, func(precision string, m *casting.Model) float64 {
		if precision == "fp32" {
			c.requireClose("logits", run(m, transformer.IDs(theirs.Windows[0][:37])))
		}
		got, allowed := perplexity(m, theirs.Windows), map[string]float64{"fp32": 1e-4, "bf16": 0.005, "fp16": 0.005, "fp8": 0.02}[precision]
		c.require(math.Abs(got/theirs.Figures["fp32"]-1) <= allowed, "the perplexity in %s is %.2f, not %.2f", precision, got, theirs.Figures["fp32"])
		return got
	})
}

// perplexity feeds each window in parts, so that the caches count too.
func perplexity(model *casting.Model, windows [][]int) float64 {
	loss, count := 0.0, 0.0
	for _, window := range windows {
		state, next := model.NewState(), window[1:]
		for ids := range slices.Chunk(window[:len(window)-1], 200) {
			logits := must(state.Run(transformer.IDs(ids)))[0]
			for row := range slices.Chunk(logits.Data().([]float32), logits.Shape()[1]) {
				total := 0.0
				for _, logit := range row {
					total += math.Exp(float64(logit - row[next[0]]))
				}
				loss, count, next = loss+math.Log(total), count+1, next[1:]
			}
		}
	}
	return math.Exp(loss / count)
}

func (c *comparison) minilm(theirs reference) {
	encode := must(hub.WordPiece(minilmFolder()))
	for i, sentence := range theirs.Sentences {
		c.require(slices.Equal(encode(sentence), theirs.Windows[i]), "MiniLM's tokens differ for %q", sentence)
	}
	want := c.read("embeddings")
	c.printRows("MiniLM, least cosine with fp32", "%.6f", minilm(theirs.Windows[:4]), theirs, func(precision string, m *casting.Model) float64 {
		var got []float32
		for batch := range slices.Chunk(theirs.Windows, 7) {
			got = append(got, run(m, transformer.Pad(batch)...)...)
		}
		if precision == "fp32" {
			c.requireClose("embeddings", got)
		}
		cosines := make([]float64, len(theirs.Windows))
		for i, x := range got {
			cosines[i*len(cosines)/len(got)] += float64(x) * float64(want[i])
		}
		return slices.Min(cosines)
	})
}

func (c *comparison) resnet(theirs reference) {
	const classes, height, width = 1000, 176, 203
	pixels, want := c.read("images"), c.read("classes")
	images := func(pixels []float32, height, width int) *tensor.Dense {
		return tensor.New(tensor.WithShape(len(pixels)/3/height/width, 3, height, width), tensor.WithBacking(pixels))
	}
	// The graph has half the height, so the runs are at another size.
	s := resnet(images(pixels[:4*3*height/2*width], height/2, width))
	c.printRows("ResNet-18, top classes as in fp32", "%.3f", s, theirs, func(precision string, m *casting.Model) float64 {
		var got []float32
		for batch := range slices.Chunk(pixels, 7*3*height*width) {
			got = append(got, run(m, images(batch, height, width))...)
		}
		if precision == "fp32" {
			c.requireClose("classes", got)
		}
		equal := 0.0
		for first := 0; first < len(got); first += classes {
			if argmax(got[first:][:classes]) == argmax(want[first:][:classes]) {
				equal++
			}
		}
		return equal * classes / float64(len(got))
	})
}
