// Command ampconvert converts the floating-point tensors of a file to bf16, fp16 or fp32.
//
//	ampconvert -to bf16|fp16|fp32 [flags] IN OUT
//
// It reads safetensors, gob, .npy and .npz. It writes gob if OUT ends in .gob, and otherwise
// safetensors. The write is atomic, and OUT may be IN.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	if stop(); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "ampconvert:", err)
		os.Exit(1)
	}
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
		_, _ = fmt.Fprintln(stderr, "usage: ampconvert -to bf16|fp16|fp32 [flags] IN OUT\nIN is safetensors, gob, .npy or .npz. OUT is gob if it ends in .gob, and otherwise safetensors.")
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
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	var known bool
	if o.to, known = map[string]mem.Type{"bf16": mem.BF16, "fp16": mem.F16, "fp32": mem.F32}[*to]; !known {
		return o, fmt.Errorf("-to is %q, but must be bf16, fp16 or fp32, and come before the files", *to)
	}
	if o.in, o.out = flags.Arg(0), flags.Arg(1); flags.NArg() != 2 && (flags.NArg() != 1 || !o.dryRun) {
		return o, errors.New("give the flags, and then the two files IN and OUT")
	}
	if ext := filepath.Ext(o.out); ext == ".npy" || ext == ".npz" {
		return o, fmt.Errorf("%s can only be read; OUT is safetensors or gob", ext)
	}
	return o, nil
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parse(args, stderr)
	if err != nil {
		return err
	}
	in, err := os.Open(o.in)
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }()
	file, err := read(in)
	if err != nil {
		return fmt.Errorf("%s: %w", o.in, err)
	}
	if file.IsSealed() {
		if sameFile(in, o.out) && !o.dryRun {
			return errors.New("converting a checkpoint or a converted model in place would lose its state; name another OUT")
		}
		if err := file.BreakSeal(); err != nil {
			return fmt.Errorf("%s: %w", o.in, err)
		}
		_, _ = fmt.Fprintln(stderr, "ampconvert: the result holds only this file's weights, without its training state or policy")
	}
	c, err := newConversion(ctx, file, o, stderr)
	if err != nil {
		return err
	}
	write := func(w io.Writer) error {
		format := file.WriteSafetensors
		if strings.EqualFold(filepath.Ext(o.out), ".gob") {
			format = func(w io.Writer) error { return writeGob(w, file) }
		}
		// Windows cannot replace a file that is open.
		return errors.Join(format(w), c.overflows(), in.Close())
	}
	if o.dryRun {
		err = write(io.Discard)
	} else {
		err = store.Replace(o.out, write)
	}
	if err == nil || o.dryRun && c.overflows() != nil {
		return errors.Join(c.report(stdout), err)
	}
	return err
}

func sameFile(in *os.File, path string) bool {
	a, err := in.Stat()
	b, otherErr := os.Stat(path)
	return err == nil && otherErr == nil && os.SameFile(a, b)
}

// read tells the format from the first bytes, since gob files go by any name.
func read(in *os.File) (file *store.File, err error) {
	info, err := in.Stat()
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() == 0 {
		return nil, errors.New("it is empty or not a regular file")
	}
	return readFormat(in, info.Size(), in.Name())
}

func readFormat(r io.ReaderAt, size int64, name string) (*store.File, error) {
	head := make([]byte, 9)
	_, _ = r.ReadAt(head, 0) // a short file is refused below
	switch {
	case bytes.HasPrefix(head, []byte("\x93NUMPY")):
		open := func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(r, 0, size)), nil }
		t, err := readNpy(strings.TrimSuffix(filepath.Base(name), ".npy"), open, size)
		return &store.File{Tensors: []store.Tensor{t}}, err
	case bytes.HasPrefix(head, []byte("PK\x03\x04")) || bytes.HasPrefix(head, []byte("PK\x05\x06")):
		return readNpz(r, size)
	case head[8] == '{' && head[7] == 0 || filepath.Ext(name) == ".safetensors":
		return store.ReadSafetensors(r, size)
	}
	return readGob(io.NewSectionReader(r, 0, size))
}
