package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/store"
)

// output is a file to write.
type output struct {
	path  string
	write func(io.Writer) error
	// inNewFolder says that its folder may have to be made.
	inNewFolder bool
}

// isSharded reports whether the result is shards too. Otherwise it is one file.
func isSharded(source *formats.Source, out string) bool {
	info, err := os.Stat(out)
	isFolder := err == nil && info.IsDir()
	return source.Index != nil && (isFolder || !strings.EqualFold(filepath.Ext(out), ".gob") && filepath.Ext(out) != ".safetensors")
}

// outputsOf takes a source whose tensors write themselves converted.
func outputsOf(source *formats.Source, out string) []output {
	switch {
	case isSharded(source, out):
		return shardsOf(source, out)
	case strings.EqualFold(filepath.Ext(out), ".gob"):
		return []output{{path: out, write: func(w io.Writer) error { return formats.WriteGob(w, source.File) }}}
	}
	return []output{{path: out, write: source.WriteSafetensors}}
}

// safetensorsName follows Hugging Face, where pytorch_model.bin has the twin model.safetensors.
func safetensorsName(path string) string {
	name := filepath.Base(path)
	if filepath.Ext(name) == ".safetensors" {
		return name
	}
	return strings.TrimPrefix(strings.TrimSuffix(name, filepath.Ext(name)), "pytorch_") + ".safetensors"
}

// placesOf returns where the shards go, and their index, if they get one.
func placesOf(source *formats.Source, out string) (folder, index string) {
	switch {
	case filepath.Ext(out) == ".json":
		return filepath.Dir(out), out
	case source.Index.Path != "":
		stem := strings.TrimSuffix(strings.TrimSuffix(source.Index.Path, ".json"), ".index")
		return out, filepath.Join(out, safetensorsName(stem)+formats.IndexSuffix)
	case len(source.Parts) > 1:
		return out, filepath.Join(out, "model.safetensors"+formats.IndexSuffix)
	}
	return out, ""
}

// shardName is the one that a shard had, unless the index gets a new name beside the old one.
func shardName(source *formats.Source, number int, index string) string {
	old := source.Index.Path
	if old != "" && !sameFile(old, index) && sameFile(filepath.Dir(old), filepath.Dir(index)) {
		stem := strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(filepath.Base(index), ".json"), ".index"), ".safetensors")
		return fmt.Sprintf("%s-%05d-of-%05d.safetensors", stem, number+1, len(source.Parts))
	}
	return safetensorsName(source.Parts[number].Path)
}

func shardsOf(source *formats.Source, out string) (outputs []output) {
	folder, indexPath := placesOf(source, out)
	index := formats.Index{Metadata: map[string]any{}, WeightMap: map[string]string{}}
	converted, total := source.ByName(), int64(0)
	for number, part := range source.Parts {
		name := shardName(source, number, indexPath)
		part.BreakSeal()
		shard := &store.File{Metadata: part.Metadata}
		if part.Format == formats.PyTorch {
			shard.Metadata = map[string]string{"format": "pt"} // which Python's loaders ask for
		}
		for _, original := range part.Tensors {
			if t, kept := converted[original.Name]; kept {
				size, _ := t.Size() // the readers have checked it
				shard.Tensors, index.WeightMap[t.Name], total = append(shard.Tensors, t), name, total+size
			}
		}
		outputs = append(outputs, output{filepath.Join(folder, name), shard.WriteSafetensors, true})
	}
	if indexPath == "" {
		return outputs
	}
	maps.Copy(index.Metadata, source.Index.Metadata)
	index.Metadata["total_size"] = total
	return append(outputs, output{indexPath, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(index)
	}, true})
}

func tryAll(outputs []output, check func() error) (err error) {
	for _, out := range outputs {
		err = cmp.Or(err, out.write(io.Discard))
	}
	return errors.Join(err, check())
}

// writeAll replaces no file before all are whole and check has passed.
func writeAll(outputs []output, check func() error) error {
	drafts, err := writeDrafts(outputs)
	if err = errors.Join(err, check()); err != nil {
		for _, draft := range drafts {
			err = errors.Join(err, draft.Discard())
		}
		return err
	}
	for _, draft := range drafts {
		err = errors.Join(err, draft.Commit())
	}
	return err
}

// writeDrafts returns those that were written, also after an error.
func writeDrafts(outputs []output) (drafts []store.Draft, err error) {
	seen := map[string]bool{}
	for _, out := range outputs {
		if seen[out.path] {
			return drafts, fmt.Errorf("two shards would both be written to %s", out.path)
		}
		if seen[out.path] = true; out.inNewFolder {
			if err := os.MkdirAll(filepath.Dir(out.path), 0o777); err != nil {
				return drafts, err
			}
		}
		draft, err := store.WriteDraft(out.path, out.write)
		if err != nil {
			return drafts, err
		}
		drafts = append(drafts, draft)
	}
	return drafts, nil
}
