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
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/store"
)

// output is a file to write.
type output struct {
	path  string
	write func(io.Writer) error
	// isShard is also true of their index. Its folder may have to be made.
	isShard bool
}

// isSharded reports whether the result is shards too. Otherwise it is one file.
func isSharded(source *formats.Source, out string) bool {
	info, err := os.Stat(out)
	isFolder := err == nil && info.IsDir()
	return source.Index != nil && (isFolder || !formats.HasExtension(out, ".gob", ".safetensors"))
}

// outputsOf takes a source whose tensors write themselves converted.
func outputsOf(source *formats.Source, o options) []output {
	switch {
	case isSharded(source, o.out):
		return shardsOf(source, o)
	case formats.HasExtension(o.out, ".gob"):
		return []output{{path: o.out, write: func(w io.Writer) error { return formats.WriteGob(w, untied(source.File)) }}}
	}
	return []output{{path: o.out, write: marked(source.File, o).WriteSafetensors}}
}

// untied returns a file with a copy of each tensor for the names that only its metadata has, since a gob has none.
func untied(file *store.File) *store.File {
	changed, all, ties := &store.File{Tensors: slices.Clone(file.Tensors), Metadata: file.Metadata}, file.ByName(), file.Ties()
	for _, t := range file.Tensors {
		for _, t.Name = range ties[t.Name] {
			if _, isStored := all[t.Name]; !isStored {
				changed.Tensors = append(changed.Tensors, t)
			}
		}
	}
	return changed
}

// marked returns a file with ampconvert's mark, and without a seal.
func marked(file *store.File, o options) *store.File {
	changed := &store.File{Tensors: file.Tensors, Metadata: map[string]string{}}
	maps.Copy(changed.Metadata, file.Metadata)
	changed.BreakSeal()
	if changed.Metadata[markKey] = markOf(o); o.inPlace {
		delete(changed.Metadata, markKey)
	}
	return changed
}

// safetensorsName follows Hugging Face, where pytorch_model.bin has the twin model.safetensors.
func safetensorsName(path string) string {
	name := filepath.Base(path)
	if formats.HasExtension(name, ".safetensors") {
		return name
	}
	return strings.TrimPrefix(strings.TrimSuffix(name, filepath.Ext(name)), "pytorch_") + ".safetensors"
}

func stemOf(index string) string {
	return formats.WithoutExtension(formats.WithoutExtension(index, ".json"), ".index")
}

// placesOf returns where the shards go, and their index, if they get one.
func placesOf(source *formats.Source, out string) (folder, index string) {
	switch {
	case formats.HasExtension(out, ".json"):
		return filepath.Dir(out), out
	case source.Index.Path != "":
		stem := stemOf(source.Index.Path)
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
		stem := formats.WithoutExtension(stemOf(filepath.Base(index)), ".safetensors")
		return fmt.Sprintf("%s-%05d-of-%05d.safetensors", stem, number+1, len(source.Parts))
	}
	return safetensorsName(source.Parts[number].Path)
}

func shardsOf(source *formats.Source, o options) (outputs []output) {
	folder, indexPath := placesOf(source, o.out)
	index := formats.Index{Metadata: map[string]any{}, WeightMap: map[string]string{}}
	converted, total := source.ByName(), int64(0)
	for number, part := range source.Parts {
		name := shardName(source, number, indexPath)
		shard := marked(&store.File{Metadata: part.Metadata}, o)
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
	index.Metadata["total_size"], index.Metadata[markKey] = total, markOf(o)
	if o.inPlace {
		delete(index.Metadata, markKey)
	}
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
func writeAll(outputs []output, own parts, check func() error) error {
	var drafts store.Drafts
	defer drafts.Discard()
	if err := errors.Join(writeDrafts(&drafts, outputs), check()); err != nil {
		return err
	}
	// Should the process end between two renames, no earlier model's shards may be left among the new ones.
	for _, out := range outputs {
		if len(outputs) > 1 && !own.has(out.path) {
			if err := store.RemoveTarget(out.path); err != nil {
				return err
			}
		}
	}
	return drafts.Commit()
}

func writeDrafts(drafts *store.Drafts, outputs []output) error {
	seen := map[string]bool{}
	for _, out := range outputs {
		if seen[out.path] {
			return fmt.Errorf("two shards would both be written to %s", out.path)
		}
		if seen[out.path] = true; out.isShard {
			if err := os.MkdirAll(filepath.Dir(out.path), 0o777); err != nil {
				return err
			}
		}
		if err := drafts.Write(out.path, out.write); err != nil {
			return err
		}
	}
	return nil
}
