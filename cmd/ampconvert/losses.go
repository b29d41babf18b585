package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/store"
)

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	second, otherErr := os.Stat(b)
	return err == nil && otherErr == nil && os.SameFile(first, second)
}

// checkNothingIsLost refuses to write over what the result would not hold.
func checkNothingIsLost(source *formats.Source, o options) error {
	outputs := outputsOf(source, o.out)
	for _, part := range source.Parts {
		switch {
		case !slices.ContainsFunc(outputs, func(out output) bool { return sameFile(part.Path, out.path) }):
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
	if source.Index == nil && isAnotherShard(source, o) {
		return fmt.Errorf("%s looks like another shard of the same model, and would be lost; give the index or the folder as IN", o.out)
	}
	return nil
}

var digits = regexp.MustCompile(`\d+`)

// isAnotherShard catches a pattern that the shell has turned into two shards.
func isAnotherShard(source *formats.Source, o options) bool {
	in, out, folder := filepath.Base(o.in), filepath.Base(o.out), filepath.Dir(o.out)
	if !sameFile(filepath.Dir(o.in), folder) || digits.ReplaceAllString(in, "0") != digits.ReplaceAllString(out, "0") && !indexLists(folder, in, out) {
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
	entries, _ := os.ReadDir(folder) // without them there is no index
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		if !strings.HasSuffix(entry.Name(), formats.IndexSuffix) {
			return false
		}
		index, _ := formats.ReadIndex(filepath.Join(folder, entry.Name()))
		return index != nil && slices.Contains(index.Shards, a) && slices.Contains(index.Shards, b)
	})
}
