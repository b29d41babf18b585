package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/mem"
)

var precisions = map[string]mem.Type{
	"bf16": mem.BF16, "bfloat16": mem.BF16,
	"fp16": mem.F16, "f16": mem.F16, "float16": mem.F16, "half": mem.F16,
	"fp32": mem.F32, "f32": mem.F32, "float32": mem.F32,
	"e4m3": mem.E4M3, "fp8": mem.E4M3, "float8_e4m3fn": mem.E4M3, "e5m2": mem.E5M2, "float8_e5m2": mem.E5M2,
}

type options struct {
	// to counts only with hasPrecision, which ONNX does not need.
	to                         mem.Type
	hasPrecision, onnx         bool
	keep                       []*regexp.Regexp
	clamp, dryRun, force, json bool
	// inPlace says that the result replaces a file of the source.
	inPlace bool
	in, out string
}

func parse(args []string, stderr io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("ampconvert", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		_, _ = fmt.Fprintln(stderr, "usage: ampconvert -to bf16|fp16|fp32|e4m3|e5m2|onnx [flags] IN OUT\n"+
			"IN is safetensors, a PyTorch state dict, gob, .npy or .npz, an index of shards, or their folder.\n"+
			"OUT is gob if it ends in .gob, and otherwise safetensors. Shards go to a folder or an index, or into one file.\n"+
			"FP8 and ONNX take a saved model. OUT is ONNX if it ends in .onnx.")
		flags.PrintDefaults()
	}
	to := flags.String("to", "", "the `precision`: bf16, fp16 or fp32; for a saved model also e4m3, e5m2 or onnx")
	flags.Func("keep", "leave alone the tensors whose whole names match this `pattern`, in which * is any text and ? any character; may be repeated", func(pattern string) error {
		expression, err := regexp.Compile("(?s)^" + strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern)) + "$")
		o.keep = append(o.keep, expression)
		return err
	})
	flags.BoolVar(&o.clamp, "clamp", false, "turn finite values past the range into the largest number, instead of failing")
	flags.BoolVar(&o.dryRun, "dry-run", false, "only report; OUT may be left out")
	flags.BoolVar(&o.force, "force", false, "replace files that ampconvert has not written")
	flags.BoolVar(&o.json, "json", false, "report as JSON")
	files, err := parseAround(flags, args)
	if err != nil {
		return o, err
	}
	if len(files) == 1 && o.dryRun {
		files = append(files, "")
	}
	if len(files) != 2 {
		return o, errors.New("give the two files IN and OUT; of a model in shards, give the index or the folder")
	}
	o.in, o.out = files[0], files[1]
	o.to, o.hasPrecision = precisions[strings.ToLower(*to)]
	asksForONNX := strings.EqualFold(*to, "onnx")
	o.onnx = asksForONNX || formats.HasExtension(o.out, ".onnx")
	switch {
	case !o.hasPrecision && !asksForONNX && (*to != "" || !o.onnx):
		return o, fmt.Errorf("-to is %q, but must be bf16, fp16 or fp32, or for a saved model e4m3, e5m2 or onnx", *to)
	case o.onnx && formats.HasExtension(o.out, ".safetensors", ".gob", ".json"), o.to.IsFP8() && formats.HasExtension(o.out, ".gob", ".json"):
		return o, fmt.Errorf("the name %s is that of another format than -to %s gives", o.out, *to)
	case formats.HasExtension(o.out, formats.OtherExtensions...) && !formats.HasExtension(o.out, ".onnx", ".gob"):
		return o, fmt.Errorf("the format of %s can only be read; OUT is safetensors, gob or ONNX", o.out)
	}
	return o, nil
}

func (o options) keeps(name string) bool {
	return slices.ContainsFunc(o.keep, func(pattern *regexp.Regexp) bool { return pattern.MatchString(name) })
}

func (o options) warnOfIdlePatterns(names []string, stderr io.Writer) {
	for _, pattern := range o.keep {
		if !slices.ContainsFunc(names, pattern.MatchString) {
			_, _ = fmt.Fprintf(stderr, "ampconvert: a -keep pattern (as a regular expression, %s) matches no whole name\n", pattern)
		}
	}
}

// parseAround takes flags on either side of the files. All that follows "--" is files.
func parseAround(flags *flag.FlagSet, args []string) (files []string, err error) {
	for {
		if err := flags.Parse(args); err != nil {
			return nil, err
		}
		if parsed := len(args) - flags.NArg(); flags.NArg() == 0 || parsed > 0 && args[parsed-1] == "--" {
			return append(files, flags.Args()...), nil
		}
		files, args = append(files, flags.Arg(0)), flags.Args()[1:]
	}
}
