package formats

import (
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

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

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
	case info.Mode().IsRegular() && HasExtension(path, ".json"):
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
	if info, err := file.Stat(); err == nil && info.Size() > maxIndex {
		return nil, fmt.Errorf("%s: it is past the limit of 64 MiB for an index", path)
	}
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

// asText reads UTF-8, or what a byte-order mark says.
func asText(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

func parseIndex(file io.Reader) (*Index, error) {
	text, err := io.ReadAll(asText(file))
	if err != nil {
		return nil, err
	}
	const headSize = 64
	if !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) || bytes.Contains(text[:min(headSize, len(text))], []byte{0}) {
		return nil, nil
	}
	decoder, index := json.NewDecoder(bytes.NewReader(text)), &Index{}
	decoder.UseNumber()
	if err := decoder.Decode(index); err != nil {
		return nil, fmt.Errorf("it is no index of shards: %w", err)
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

// modelFiles is in the order of preference. A download often has the same model in both formats.
var modelFiles = []*regexp.Regexp{
	regexp.MustCompile(`(?i)\.safetensors\.index\.json$`), regexp.MustCompile(`(?i)\.safetensors$`), regexp.MustCompile(`(?i)\.index\.json$`),
	regexp.MustCompile(`(?i)^pytorch_model.*\.bin$`), regexp.MustCompile(`(?i)\.pth?$`),
}

// ModelFiles returns those of a folder's files that count when it is loaded.
func ModelFiles(names []string) []string {
	for _, pattern := range modelFiles {
		isOther := func(name string) bool { return !pattern.MatchString(name) || strings.HasPrefix(name, ".") }
		if chosen := slices.DeleteFunc(slices.Clone(names), isOther); len(chosen) > 0 {
			return chosen
		}
	}
	return nil
}

// NamesIn lists a folder.
func NamesIn(folder string) (names []string, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func searchFolder(folder string) (*Index, error) {
	names, err := NamesIn(folder)
	switch names = ModelFiles(names); {
	case err != nil:
		return nil, err
	case names == nil:
		return nil, fmt.Errorf("%s: it is not a regular file, nor a folder with an index, safetensors or PyTorch's files", folder)
	case len(names) > 1 || !HasExtension(names[0], IndexSuffix):
		return &Index{folder: folder, Shards: names}, checkShardNames(folder, names)
	}
	path := filepath.Join(folder, names[0])
	index, err := ReadIndex(path)
	if index == nil && err == nil {
		err = fmt.Errorf("%s: it is no JSON", path)
	}
	return index, err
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

// ApplyScales is that of its File, with the size of blocks that the model's config.json gives.
func (s *Source) ApplyScales(isLeft func(weight, scale string) bool) error {
	if err := s.checkScalesAreHere(); err != nil {
		return err
	}
	var config struct {
		Quantization struct {
			Block []int `json:"weight_block_size"`
		} `json:"quantization_config"`
	}
	if file, err := os.Open(filepath.Join(filepath.Dir(s.Parts[0].Path), "config.json")); err == nil {
		// It may be any program's file, and the scales' shapes mostly tell the size too.
		_ = json.NewDecoder(asText(io.LimitReader(file, maxIndex))).Decode(&config)
		_ = file.Close()
	}
	return s.File.ApplyScales(config.Quantization.Block, isLeft)
}

// IndexesIn returns those of a folder that can be read.
func IndexesIn(folder string) (all []*Index) {
	names, _ := NamesIn(folder) // without them there is no index
	for _, name := range names {
		if !HasExtension(name, IndexSuffix) {
			continue
		}
		if index, _ := ReadIndex(filepath.Join(folder, name)); index != nil {
			all = append(all, index)
		}
	}
	return all
}

// checkScalesAreHere refuses a single shard that has a weight without its scale, or the reverse.
func (s *Source) checkScalesAreHere() error {
	if s.Index != nil {
		return nil
	}
	folder, own := filepath.Split(s.Parts[0].Path)
	for _, index := range IndexesIn(filepath.Clean(folder)) {
		for name, shard := range index.WeightMap {
			weight, isScale := strings.CutSuffix(strings.TrimSuffix(name, "_inv"), "_scale")
			if other := index.WeightMap[weight]; isScale && other != "" && (shard == own) != (other == own) {
				return fmt.Errorf("%q and its scale are in different shards; give the index or the folder", weight)
			}
		}
	}
	return nil
}
