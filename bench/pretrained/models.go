package main

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/examples/hub"
	"github.com/ampgorgonia/amp/examples/transformer"
)

var precisions = []string{"fp32", "bf16", "fp16", "fp8"}

func gpt2Folder() string { return must(hub.Folder("distilbert/distilgpt2", hub.TextModel...)) }

func minilmFolder() string {
	return must(hub.Folder("sentence-transformers/all-MiniLM-L6-v2", hub.TextModel...))
}

// source is a graph whose inputs hold a typical batch, on which a conversion is checked.
type source struct {
	inputs G.Nodes
	output *G.Node
	sizes  []casting.Option
}

func (s source) convert(precision string) (*casting.Model, *casting.Report) {
	opts := slices.Concat(s.sizes, must(transformer.Precision(precision)))
	model, report, err := casting.ConvertModel(s.inputs, G.Nodes{s.output}, opts...)
	check(err)
	return model, report
}

// gpt2 has caches, and takes any length, unless past is 0.
func gpt2(past int, sample []int, output func(*transformer.Decoder) *G.Node) source {
	net := transformer.NewNet()
	d := must(transformer.ReadGPT2(gpt2Folder())).Build(net, 1, past, len(sample))
	s := source{inputs: G.Nodes{d.IDs}, output: output(d)}
	if past > 0 {
		s.sizes = append(d.Caches, casting.WithVarying(d.IDs, 1))
	}
	check(net.Load(gpt2Folder(), transformer.GPT2Prefix))
	check(G.Let(d.IDs, transformer.IDs(sample)))
	return s
}

func minilm(samples [][]int) source {
	net, held := transformer.NewNet(), transformer.Pad(samples)
	e := must(transformer.ReadBERT(minilmFolder())).Build(net, len(samples), held[0].Shape()[1])
	s := source{G.Nodes{e.IDs, e.Mask}, e.Embeddings(), []casting.Option{casting.WithVarying(e.IDs, 1)}}
	check(net.Load(minilmFolder(), transformer.BERTPrefix))
	check(G.Let(e.IDs, held[0]))
	check(G.Let(e.Mask, held[1]))
	return s
}

func resnet(sample *tensor.Dense) source {
	net := transformer.NewNet()
	convNorm := func(conv, norm string, x *G.Node, out, size, stride int) *G.Node {
		both := func(n int) []int { return []int{n, n} }
		x = must(G.Conv2d(x, net.Weight(conv+".weight", out, x.Shape()[1], size, size), both(size), both(size/2), both(stride), both(1)))
		x, _, _, _, err := G.BatchNorm(x, net.Weight(norm+".weight", 1, out, 1, 1), net.Weight(norm+".bias", 1, out, 1, 1), 0.1, 1e-5)
		return must(x, err)
	}
	images := net.Input("images", G.Float32, sample.Shape()...)
	x := must(G.Rectify(convNorm("conv1", "bn1", images, 64, 7, 2)))
	x = must(G.MaxPool2D(x, tensor.Shape{3, 3}, []int{1, 1}, []int{2, 2}))
	for i := range 8 {
		block, out, stride, shortcut := fmt.Sprintf("layer%d.%d.", 1+i/2, i%2), 64<<(i/2), 1, x
		if out != x.Shape()[1] {
			stride = 2
			shortcut = convNorm(block+"downsample.0", block+"downsample.1", x, out, 1, stride)
		}
		x = must(G.Rectify(convNorm(block+"conv1", block+"bn1", x, out, 3, stride)))
		x = must(G.Rectify(must(G.Add(convNorm(block+"conv2", block+"bn2", x, out, 3, 1), shortcut))))
	}
	classes := net.Linear("fc", transformer.Reshape(must(G.GlobalAveragePool2D(x)), sample.Shape()[0], 512), 1000)
	check(ampgorgonia.LoadWeights(must(hub.Folder("timm/resnet18.a1_in1k", "model.safetensors")), net.Weights))
	check(G.Let(images, sample))
	return source{G.Nodes{images}, classes, []casting.Option{casting.WithVarying(images, 2), casting.WithVarying(images, 3)}}
}

func run(model *casting.Model, inputs ...G.Value) []float32 {
	return must(model.Run(inputs...))[0].Data().([]float32)
}

func argmax(scores []float32) int { return slices.Index(scores, slices.Max(scores)) }

// greedy returns so many tokens after a prompt.
func greedy(model *casting.Model, ids []int, tokens int) (added []int) {
	state := model.NewState()
	for range tokens {
		ids = []int{argmax(must(state.Run(transformer.IDs(ids)))[0].Data().([]float32))}
		added = append(added, ids[0])
	}
	return added
}
