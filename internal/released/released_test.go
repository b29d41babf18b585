//go:build !oldgorgonia

package released

import (
	"encoding/json"
	"flag"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/store"
)

var write = flag.String("write", "", "a new folder, for the files of this commit")

func TestMain(m *testing.M) {
	// Healing and skipped steps are meant here, so their warnings are noise.
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	os.Exit(m.Run())
}

func TestWrite(t *testing.T) {
	if *write == "" {
		t.Skip("needs -write")
	}
	require.NoError(t, os.Mkdir(*write, 0o755), "a release's files are never written again")
	writeAll(t, "checkpoint", checkpoints, writeCheckpoint)
	writeAll(t, "model", models, writeModel)
	writeAll(t, "weights", weightTypes, writeWeights)
}

func writeAll[Case any](t *testing.T, kind string, cases map[string]Case, writeOne func(t *testing.T, c Case, path string)) {
	for name, c := range cases {
		t.Run(kind+"-"+name, func(t *testing.T) {
			writeOne(t, c, filepath.Join(*write, kind+"-"+name+".safetensors"))
		})
	}
}

// eachFile runs a subtest for each file of a kind, from every release.
func eachFile[Case any](t *testing.T, kind string, cases map[string]Case, test func(t *testing.T, c Case, path string)) {
	paths, err := filepath.Glob(filepath.Join("testdata", "*", kind+"-*.safetensors"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		version := filepath.Base(filepath.Dir(path))
		name := strings.TrimSuffix(filepath.Base(path), ".safetensors")
		name = strings.TrimPrefix(name, kind+"-")
		t.Run(version+"/"+name, func(t *testing.T) {
			c, known := cases[name]
			require.True(t, known, "%s has lost its case", path)
			test(t, c, path)
		})
	}
}

func temporary(t *testing.T) string { return filepath.Join(t.TempDir(), "file.safetensors") }

// sequel is what a release went on to compute after it had written a file.
type sequel struct {
	// Exact holds what no kernel's rounding can change, such as counts.
	Exact map[string][]float64 `json:"exact,omitempty"`
	Close map[string][]float64 `json:"close"`
}

func sequelPath(path string) string { return strings.TrimSuffix(path, ".safetensors") + ".json" }

func (s sequel) record(t *testing.T, path string) {
	text, err := json.Marshal(s)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(sequelPath(path), append(text, '\n'), 0o644))
}

// requireRecorded compares s with the sequel of a file. The tolerance is a share of the largest
// magnitude in each list of numbers.
func (s sequel) requireRecorded(t *testing.T, path string, tolerance float64) {
	t.Helper()
	text, err := os.ReadFile(sequelPath(path))
	require.NoError(t, err)
	var recorded sequel
	require.NoError(t, json.Unmarshal(text, &recorded))
	require.NotEmpty(t, recorded.Close)
	for name, want := range recorded.Exact {
		require.Equal(t, want, s.Exact[name], name)
	}
	for name, want := range recorded.Close {
		require.Len(t, s.Close[name], len(want), name)
		require.InDeltaSlice(t, want, s.Close[name], tolerance*largest(want), name)
	}
}

func largest(numbers []float64) (magnitude float64) {
	for _, x := range numbers {
		magnitude = max(magnitude, math.Abs(x))
	}
	return magnitude
}

// contents is what a file holds.
type contents struct {
	tensors map[string]storedTensor
	// state is amp.state, or nil in a file of plain weights.
	state map[string]any
}

type storedTensor struct {
	Dtype string
	Shape []int
	Bytes []byte
}

// renamed gives the statistics of a converted classifier the names that they have had since format version 3.
var renamed = strings.NewReplacer("amp/statistics/0", "amp/running/variance/gain", "amp/statistics/1", "amp/running/mean/gain")

func read(t *testing.T, path string) contents {
	file, err := store.Load(path)
	require.NoError(t, err)
	c := contents{tensors: map[string]storedTensor{}}
	for _, stored := range file.Tensors {
		data, err := stored.Read()
		require.NoError(t, err)
		c.tensors[renamed.Replace(stored.Name)] = storedTensor{stored.Dtype, stored.Shape, data}
	}
	if file.IsSealed() {
		decoder := json.NewDecoder(strings.NewReader(renamed.Replace(file.Metadata["amp.state"])))
		decoder.UseNumber() // a seed has more digits than a float64
		require.NoError(t, decoder.Decode(&c.state))
	}
	return c
}

// requireHolds checks that a file has what its case is about. A mark is a tensor's name and dtype,
// or a key of amp.state whose value is not zero or empty.
func requireHolds(t *testing.T, path string, marks []string) {
	c := read(t, path)
	var found []string
	for name, stored := range c.tensors {
		found = append(found, name+" "+stored.Dtype)
	}
	for key, value := range c.state {
		if !isBlank(value) {
			found = append(found, key)
		}
	}
	require.Subset(t, found, marks)
}

func isBlank(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		return len(value) == 0
	}
	return value == nil || value == false || value == json.Number("0")
}

// requireWhole checks that nothing of the old file is lost in the one that was saved from it.
func requireWhole(t *testing.T, oldPath, newPath string) {
	t.Helper()
	before, after := read(t, oldPath), read(t, newPath)
	requireTensorsKept(t, before, after)
	requireKept(t, "amp.state", before.state, after.state)
}

func requireTensorsKept(t *testing.T, before, after contents) {
	t.Helper()
	require.NotEmpty(t, before.tensors)
	for name, stored := range before.tensors {
		require.Equal(t, stored, after.tensors[name], name)
	}
}

// requireKept compares JSON. A later release may add keys, at any depth.
func requireKept(t *testing.T, where string, before, after any) {
	t.Helper()
	switch before := before.(type) {
	case map[string]any:
		require.IsType(t, before, after, where)
		object := after.(map[string]any)
		for key, value := range before {
			require.Contains(t, object, key, where)
			requireKept(t, where+"."+key, value, object[key])
		}
	case []any:
		require.IsType(t, before, after, where)
		list := after.([]any)
		require.Len(t, list, len(before), where)
		for i, value := range before {
			requireKept(t, where+"[]", value, list[i])
		}
	default:
		require.Equal(t, before, after, where)
	}
}
