// Command ampconvert converts the floating-point tensors of a file to bf16, fp16 or fp32, and a saved model to FP8 or ONNX.
//
//	ampconvert -to bf16|fp16|fp32|e4m3|e5m2|onnx [flags] IN OUT
//
// It reads safetensors, PyTorch's state dicts, gob, .npy and .npz, also in shards. It writes gob or ONNX if OUT
// ends in .gob or .onnx, and otherwise safetensors. Each write is atomic, and OUT may be IN.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/formats"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	if stop(); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "ampconvert:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parse(args, stderr)
	if err != nil {
		return err
	}
	source, err := formats.Open(o.in)
	if err != nil {
		return err
	}
	defer source.Close()
	own := filesOf(source)
	o.inPlace = slices.ContainsFunc(outputsOf(source, o), func(out output) bool { return own.has(out.path) })
	if o.onnx || o.to.IsFP8() {
		return convertModel(source, o, stdout, stderr)
	}
	return convertTensors(ctx, source, own, o, stdout, stderr)
}

func convertTensors(ctx context.Context, source *formats.Source, own parts, o options, stdout, stderr io.Writer) error {
	if !o.dryRun {
		if err := checkNothingIsLost(source, own, o); err != nil {
			return err
		}
	}
	warnings := source.LeftOut
	if source.IsSealed() {
		warnings = append(warnings, "the result holds only this file's weights, without its training state or program")
	}
	for _, warning := range warnings {
		_, _ = fmt.Fprintln(stderr, "ampconvert:", warning)
	}
	converted.NameStatistics(source.File)
	source.BreakSeal()
	if err := source.ApplyScales(func(weight, scale string) bool { return o.keeps(weight) || o.keeps(scale) }); err != nil {
		return fmt.Errorf("%s: %w", o.in, err)
	}
	c, err := newConversion(ctx, source.File, o, stderr)
	if err != nil {
		return err
	}
	if outputs := outputsOf(source, o); o.dryRun {
		err = tryAll(outputs, c.overflows)
	} else {
		err = writeAll(outputs, own, func() error {
			source.Close() // Windows cannot replace a file that is open
			return c.overflows()
		})
	}
	if err == nil || o.dryRun && c.overflows() != nil {
		return errors.Join(report(stdout, c.rows, o.json), err)
	}
	return err
}
