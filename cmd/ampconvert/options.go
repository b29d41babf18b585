package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
)

var precisions = map[string]mem.Type{
	"bf16": mem.BF16, "bfloat16": mem.BF16,
	"fp16": mem.F16, "f16": mem.F16, "float16": mem.F16, "half": mem.F16,
	"fp32": mem.F32, "f32": mem.F32, "float32": mem.F32,
}

type options struct {
	to                  mem.Type
	keep                []*regexp.Regexp
	clamp, dryRun, json bool
	in, out             string
}

func parse(args []string, stderr io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("ampconvert", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		_, _ = fmt.Fprintln(stderr, "usage: ampconvert -to bf16|fp16|fp32 [flags] IN OUT\n"+
			"IN is safetensors, a PyTorch state dict, gob, .npy or .npz, an index of shards, or their folder.\n"+
			"OUT is gob if it ends in .gob, and otherwise safetensors. Shards go to a folder or an index, or into one file.")
		flags.PrintDefaults()
	}
	to := flags.String("to", "", "the `precision`: bf16, fp16 or fp32")
	flags.Func("keep", "leave alone the tensors whose whole names match this `pattern`, in which * is any text and ? any character; may be repeated", func(pattern string) error {
		expression, err := regexp.Compile("(?s)^" + strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern)) + "$")
		o.keep = append(o.keep, expression)
		return err
	})
	flags.BoolVar(&o.clamp, "clamp", false, "turn finite values past the range into the largest number, instead of failing")
	flags.BoolVar(&o.dryRun, "dry-run", false, "only report; OUT may be left out")
	flags.BoolVar(&o.json, "json", false, "report as JSON")
	files, err := parseAround(flags, args)
	if err != nil {
		return o, err
	}
	var known bool
	if o.to, known = precisions[strings.ToLower(*to)]; !known {
		return o, fmt.Errorf("-to is %q, but must be bf16, fp16 or fp32", *to)
	}
	if len(files) == 1 && o.dryRun {
		files = append(files, "")
	}
	if len(files) != 2 {
		return o, errors.New("give the two files IN and OUT; of a model in shards, give the index or the folder")
	}
	o.in, o.out = files[0], files[1]
	if ext := filepath.Ext(o.out); ext == ".npy" || ext == ".npz" {
		return o, fmt.Errorf("%s can only be read; OUT is safetensors or gob", ext)
	}
	return o, nil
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
