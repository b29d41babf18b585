package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/onnx"
	"github.com/ampgorgonia/amp/internal/store"
)

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	second, otherErr := os.Stat(b)
	return err == nil && otherErr == nil && os.SameFile(first, second)
}

// parts holds the files of a source by their sizes, so that finding one among thousands is quick.
type parts map[int64][]sourceFile

type sourceFile struct {
	os.FileInfo
	// part is nil for the index.
	part *formats.Part
}

func filesOf(source *formats.Source) parts {
	all := parts{}
	add := func(path string, part *formats.Part) {
		if info, err := os.Stat(path); err == nil {
			all[info.Size()] = append(all[info.Size()], sourceFile{info, part})
		}
	}
	for i, part := range source.Parts {
		add(part.Path, &source.Parts[i])
	}
	if source.Index != nil {
		add(source.Index.Path, nil)
	}
	return all
}

func (all parts) find(path string) (part *formats.Part, found bool) {
	if info, err := os.Stat(path); err == nil {
		for _, file := range all[info.Size()] {
			if os.SameFile(file.FileInfo, info) {
				return file.part, true
			}
		}
	}
	return nil, false
}

func (all parts) has(path string) bool {
	_, found := all.find(path)
	return found
}

// checkNothingIsLost refuses to write over what the result would not hold.
func checkNothingIsLost(source *formats.Source, own parts, o options) error {
	if source.Index == nil && !o.force && !o.inPlace && isAnotherShard(source, o) {
		return fmt.Errorf("%s looks like another shard of the same model, and would be lost; give the index or the folder as IN", o.out)
	}
	outputs := outputsOf(source, o)
	for _, out := range outputs {
		switch part, isOwn := own.find(out.path); {
		case !isOwn:
			if err := checkReplaceable(out.path, o); err != nil {
				return err
			}
		case part == nil:
		case part.IsSealed():
			return errors.New("converting a checkpoint or a converted model in place would lose its state; name another OUT")
		case part.Format == formats.PyTorch:
			return errors.New("PyTorch's format can only be read; name another OUT")
		case part.LeftOut != nil:
			return fmt.Errorf("converting in place would lose something, so name another OUT: %s", part.LeftOut[0])
		case len(source.Parts) > 1 && len(outputs) == 1:
			return fmt.Errorf("%s is one of the shards; name another OUT", o.out)
		}
	}
	return checkFolder(outputs, o)
}

// The mark of a file that ampconvert has written is the name of its source. ONNX has the producer instead.
// A file that has replaced its source gets none, since it cannot be made again.
const markKey, producer = "amp.converted_from", "ampconvert"

func markOf(o options) string { return strings.ToValidUTF8(filepath.Base(o.in), "?") }

// markIn is empty for a file that has none.
func markIn(path string) string {
	if onnx.IsBy(producer, path) {
		return producer
	}
	if formats.HasExtension(path, ".json") {
		if index, _ := formats.ReadIndex(path); index != nil {
			mark, _ := index.Metadata[markKey].(string)
			return mark
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	size, _ := file.Seek(0, io.SeekEnd) // without it the file is refused
	read, err := store.ReadSafetensors(file, size)
	if err != nil {
		return ""
	}
	return read.Metadata[markKey]
}

// checkReplaceable takes a file that is not of the source.
func checkReplaceable(path string, o options) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 || o.force {
		return nil //nolint:nilerr // there is nothing to lose, and writing tells what else is wrong
	}
	switch mark := markIn(path); {
	case mark == "":
		return fmt.Errorf("%s exists, and has no mark of ampconvert's; name another OUT, or give -force to replace it", path)
	case mark != markOf(o) && path == o.out && differInDigits(o.in, o.out):
		return fmt.Errorf("%s looks like another file of IN's series, as from a pattern; name another OUT, or give -force to replace it", path)
	}
	return nil
}

// checkFolder refuses shards that their folder would not load as, since another model's files count before them or with them.
func checkFolder(outputs []output, o options) error {
	if !outputs[0].isShard || formats.HasExtension(o.out, ".json") {
		return nil
	}
	names, _ := formats.NamesIn(o.out) // the folder may be new
	written := map[string]bool{}
	for _, out := range outputs {
		names, written[filepath.Base(out.path)] = append(names, filepath.Base(out.path)), true
	}
	if others := slices.DeleteFunc(formats.ModelFiles(names), func(name string) bool { return written[name] }); len(others) > 0 {
		return fmt.Errorf("%s would not load as this model, since it holds %q; remove that, or name another OUT", o.out, others[0])
	}
	return nil
}

var digits = regexp.MustCompile(`\d+`)

func differInDigits(a, b string) bool {
	return sameFile(filepath.Dir(a), filepath.Dir(b)) && digits.ReplaceAllString(filepath.Base(a), "0") == digits.ReplaceAllString(filepath.Base(b), "0")
}

// isAnotherShard catches a pattern that the shell has turned into two shards.
func isAnotherShard(source *formats.Source, o options) bool {
	in, out, folder := filepath.Base(o.in), filepath.Base(o.out), filepath.Dir(o.out)
	if !sameFile(filepath.Dir(o.in), folder) || !differInDigits(o.in, o.out) && !indexLists(folder, in, out) {
		return false
	}
	other, err := formats.Open(o.out)
	if err != nil {
		return false
	}
	defer other.Close()
	own := source.ByName()
	return !slices.ContainsFunc(other.Tensors, func(t store.Tensor) bool { return own[t.Name].WriteTo != nil })
}

func indexLists(folder, a, b string) bool {
	return slices.ContainsFunc(formats.IndexesIn(folder), func(index *formats.Index) bool {
		return slices.Contains(index.Shards, a) && slices.Contains(index.Shards, b)
	})
}
