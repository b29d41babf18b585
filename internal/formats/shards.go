package formats

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ampgorgonia/amp/internal/store"
)

// IndexSuffix ends the name of the file that lists a model's shards.
const IndexSuffix = ".index.json"

// Index says which shard holds each tensor, as Hugging Face's libraries write it.
type Index struct {
	Metadata  map[string]any    `json:"metadata"`
	WeightMap map[string]string `json:"weight_map"`
	// Path is empty if a folder has no index.
	Path   string   `json:"-"`
	Shards []string `json:"-"`

	folder string
}

// findIndex returns nil for a file that holds tensors itself.
func findIndex(path string) (*Index, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return searchFolder(path)
	case info.Mode().IsRegular() && filepath.Ext(path) == ".json":
		return ReadIndex(path)
	}
	return nil, nil
}

// ReadIndex returns nil if the file is no JSON at all.
func ReadIndex(path string) (*Index, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	index, err := parseIndex(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if index != nil {
		index.Path, index.folder = path, filepath.Dir(path)
	}
	return index, nil
}

// maxIndex is room for several times the 100,000 tensors of the largest models.
const maxIndex = 64 << 20

func parseIndex(file io.Reader) (*Index, error) {
	r := bufio.NewReader(file)
	head, _ := r.Peek(64) // a short file is refused below
	text := bytes.TrimLeft(head, "\ufeff \t\r\n")
	if !bytes.HasPrefix(text, []byte("{")) || bytes.Contains(text, []byte{0}) {
		return nil, nil
	}
	_, _ = r.Discard(len(head) - len(text)) // it is in the buffer
	limited := &io.LimitedReader{R: r, N: maxIndex}
	decoder, index := json.NewDecoder(limited), &Index{}
	decoder.UseNumber()
	if err := decoder.Decode(index); err != nil {
		return nil, fmt.Errorf("it is no index of shards, of at most 64 MiB: %w", err)
	}
	index.Shards = slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	if index.Shards == nil {
		return nil, errors.New("it has no weight_map, so it is no index of shards")
	}
	for _, shard := range index.Shards {
		if !filepath.IsLocal(shard) {
			return nil, fmt.Errorf("the shard %q is not within the folder of its index", shard)
		}
	}
	return index, nil
}

var shardNumber = regexp.MustCompile(`-\d+-of-(\d+)\b`)

// searchFolder prefers safetensors, since a download often has the same model in both formats.
func searchFolder(folder string) (*Index, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	kinds := []string{`\.safetensors\.index\.json$`, `\.safetensors$`, `\.index\.json$`, `^pytorch_model.*\.bin$`, `\.pth?$`}
	for _, kind := range kinds {
		var names []string
		pattern := regexp.MustCompile(kind)
		for _, entry := range entries {
			if name := entry.Name(); pattern.MatchString(name) && !strings.HasPrefix(name, ".") {
				names = append(names, name)
			}
		}
		switch {
		case names == nil:
			continue
		case len(names) == 1 && strings.HasSuffix(names[0], IndexSuffix):
			return ReadIndex(filepath.Join(folder, names[0]))
		}
		return &Index{folder: folder, Shards: names}, checkShardNames(folder, names)
	}
	return nil, fmt.Errorf("%s: it is not a regular file, nor a folder with an index, safetensors or PyTorch's files", folder)
}

// checkShardNames takes one file, or all those that are numbered as in model-00001-of-00002.safetensors.
func checkShardNames(folder string, names []string) error {
	stem := shardNumber.ReplaceAllString(names[0], "-$1")
	if slices.ContainsFunc(names, func(name string) bool { return shardNumber.ReplaceAllString(name, "-$1") != stem }) {
		return fmt.Errorf("%s holds several models, %q; name one of them", folder, names)
	}
	if match := shardNumber.FindStringSubmatch(names[0]); match != nil {
		if total, _ := strconv.Atoi(match[1]); total != len(names) {
			return fmt.Errorf("%s holds %d of %d shards", folder, len(names), total)
		}
	}
	return nil
}

func (s *Source) addShards(index *Index) error {
	s.File, s.Index = &store.File{Metadata: map[string]string{}}, index
	holders := map[string]string{}
	for _, shard := range index.Shards {
		file, err := s.add(filepath.Join(index.folder, shard))
		if err != nil {
			return err
		}
		for _, t := range file.Tensors {
			if holders[t.Name] != "" {
				return fmt.Errorf("%s: tensor %q is in both %s and %s", index.folder, t.Name, holders[t.Name], shard)
			}
			holders[t.Name] = shard
		}
		s.Tensors, s.LeftOut = append(s.Tensors, file.Tensors...), append(s.LeftOut, file.LeftOut...)
		maps.Copy(s.Metadata, file.Metadata)
	}
	for _, name := range slices.Sorted(maps.Keys(index.WeightMap)) {
		if _, isTied := s.Metadata[name]; holders[name] != index.WeightMap[name] && !isTied {
			return fmt.Errorf("%s: tensor %q is not in %s", index.Path, name, index.WeightMap[name])
		}
	}
	return nil
}
