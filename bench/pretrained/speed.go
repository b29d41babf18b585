package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/examples/hub"
	"github.com/ampgorgonia/amp/examples/transformer"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

const sampleText = "My Design in this Book is not to explain the Properties of Light by Hypotheses, but to propose and prove them by Reason and Experiments"

func seconds(run func()) float64 {
	start := time.Now()
	run()
	return time.Since(start).Seconds()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// medianSeconds leaves out the first run.
func medianSeconds(run func()) float64 {
	run()
	var times []float64
	for total := 0.0; len(times) < 3 || total < 0.5; total += times[len(times)-1] {
		times = append(times, seconds(run))
	}
	return median(times)
}

// cycled repeats some tokens up to a count.
func cycled(ids []int, count int) []int { return slices.Repeat(ids, count/len(ids)+1)[:count] }

// figures holds those of each round, by name.
type figures map[string][]float64

func (f figures) add(name string, x float64) { f[name] = append(f[name], x) }
func (f figures) of(name string) float64     { return median(f[name]) }
func (f figures) ms(name string) string      { return fmt.Sprintf("%.4g", 1e3*f.of(name)) }

func ratio(x float64) string { return fmt.Sprintf("%.2f", x) }

var promptLengths, encoderSizes = []int{16, 128, 512}, [][2]int{{1, 16}, {1, 128}, {32, 48}}

func speedTables() error {
	ids, words := must(hub.ReadBPE(gpt2Folder())).Encode(sampleText), must(hub.WordPiece(minilmFolder()))(sampleText)
	decoders, encoders, builtFor := map[string]*casting.Model{}, map[string]*casting.Model{}, map[int]*casting.Model{}
	decoder, encoder := gpt2(5, ids, (*transformer.Decoder).LastLogits), minilm([][]int{words, words[3:]})
	for _, precision := range []string{"fp32", "bf16", "fp8"} {
		decoders[precision], _ = decoder.convert(precision)
		encoders[precision], _ = encoder.convert(precision)
	}
	for _, length := range promptLengths {
		builtFor[length], _ = gpt2(0, cycled(ids, length), (*transformer.Decoder).LastLogits).convert("bf16")
	}
	f := figures{}
	for round := range *rounds {
		var theirs map[string]float64
		if err := askPeer(&theirs, "speed"); err != nil {
			return err
		}
		for name, x := range theirs {
			f.add("their "+name, x)
		}
		f.measureDecoders(decoders, ids)
		f.measurePrompts(decoders["bf16"], builtFor, ids, round)
		f.measureEncoders(encoders, words, round)
	}
	f.printDecoders(decoders)
	f.printSizes()
	return nil
}

func (f figures) measureDecoders(models map[string]*casting.Model, ids []int) {
	for precision, model := range models {
		f.add("text "+precision, medianSeconds(func() { greedy(model, cycled(ids, 32), 96) }))
		state, token := model.NewState(), transformer.IDs(ids[:1])
		must(state.Run(transformer.IDs(cycled(ids, 32))))
		var times []float64
		for range 96 {
			times = append(times, seconds(func() { must(state.Run(token)) }))
		}
		f.add("token "+precision, median(times))
		// The bandwidth drifts with the machine's other guests, so each model gets the one beside it.
		bandwidth := must(cpu.Backend()).(interface{ Bandwidth() float64 }).Bandwidth()
		f.add("bandwidth", bandwidth)
		f.add("share "+precision, float64(model.WeightBytes())/median(times)/bandwidth)
	}
}

// measurePrompts also times a length that the model has not met, which is another in each round.
func (f figures) measurePrompts(model *casting.Model, builtFor map[int]*casting.Model, ids []int, round int) {
	for _, length := range promptLengths {
		prompt, unmet := transformer.IDs(cycled(ids, length)), transformer.IDs(cycled(ids, length+1+round))
		var own, fixed []float64
		for range 2 + 1024/length {
			own = append(own, seconds(func() { must(model.NewState().Run(prompt)) }))
			fixed = append(fixed, seconds(func() { run(builtFor[length], prompt) }))
		}
		f.add(fmt.Sprint("prompt ", length), median(own[1:]))
		f.add(fmt.Sprint("fixed ", length), median(fixed[1:]))
		f.add(fmt.Sprint("new ", length), seconds(func() { run(model, unmet) }))
	}
}

func (f figures) measureEncoders(models map[string]*casting.Model, words []int, round int) {
	for _, size := range encoderSizes {
		name := fmt.Sprintf("%d×%d", size[0], size[1])
		for _, precision := range []string{"fp32", "bf16"} {
			inputs := transformer.Pad(slices.Repeat([][]int{cycled(words, size[1])}, size[0]))
			f.add(name+precision, medianSeconds(func() { run(models[precision], inputs...) }))
		}
		unmet := transformer.Pad(slices.Repeat([][]int{cycled(words, size[1]+1+round)}, size[0]))
		f.add(name+"new", seconds(func() { run(models["bf16"], unmet...) }))
	}
}

func (f figures) printDecoders(models map[string]*casting.Model) {
	bandwidth, theirs := f.of("bandwidth"), min(f.of("their fp32"), f.of("their bf16"))
	printHeading("`distilgpt2`", "weights, MB", "ms a token", fmt.Sprintf("share of about %.0f GB/s", bandwidth/1e9), "bf16 ÷ this", "ms for the text", "transformers, ms", "its faster ÷ this")
	for _, precision := range []string{"fp32", "bf16", "fp8"} {
		bytes, token, their := float64(models[precision].WeightBytes()), f.of("token "+precision), "-"
		if precision != "fp8" {
			their = f.ms("their " + precision)
		}
		printRow(precision, fmt.Sprintf("%.0f", bytes/1e6), f.ms("token "+precision), fmt.Sprintf("%.0f%%", 100*f.of("share "+precision)),
			ratio(f.of("token bf16")/token), f.ms("text "+precision), their, ratio(theirs/f.of("text "+precision)))
	}
}

func (f figures) printSizes() {
	printHeading("tokens in a prompt, bf16", "ms", "built for that length, ms", "ratio", "first run at a new length, ms")
	for _, length := range promptLengths {
		own, fixed := fmt.Sprint("prompt ", length), fmt.Sprint("fixed ", length)
		printRow(fmt.Sprint(length), f.ms(own), f.ms(fixed), ratio(f.of(own)/f.of(fixed)), f.ms(fmt.Sprint("new ", length)))
	}
	printHeading("MiniLM, sentences × tokens", "fp32, ms", "bf16, ms", "ONNX Runtime, ms", "ONNX Runtime ÷ bf16", "first run at a new length, ms")
	for _, size := range encoderSizes {
		name := fmt.Sprintf("%d×%d", size[0], size[1])
		printRow(name, f.ms(name+"fp32"), f.ms(name+"bf16"), f.ms("their "+name), ratio(f.of("their "+name)/f.of(name+"bf16")), f.ms(name+"new"))
	}
}
