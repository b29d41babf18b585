package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/store"
)

// resnet returns a copy of the files that PyTorch wrote.
func resnet(t *testing.T) func(name string) string {
	folder := t.TempDir()
	require.NoError(t, os.CopyFS(folder, os.DirFS("../../casting/testdata/resnet")))
	return func(name string) string { return filepath.Join(folder, name) }
}

func tensorsAt(t *testing.T, path string) map[string]any {
	source, err := formats.Open(path)
	require.NoError(t, err)
	defer source.Close()
	all := map[string]any{}
	for _, x := range source.Tensors {
		data, err := x.Read()
		require.NoError(t, err)
		all[x.Name] = []any{x.Dtype, x.Shape, data}
	}
	return all
}

func snapshot(t *testing.T, folder string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	return files
}

func TestEveryFormOfAModelConvertsAlike(t *testing.T) {
	for _, c := range []struct{ in, out, check string }{
		{"model.pt", "out", "out"},
		{"legacy.bin", "out", "out"},
		{"shards", "out.safetensors", "out.safetensors"},
		{"shards", "new/folder", "new/folder/model.safetensors.index.json"},
		{"shards", "shards", "shards"},
		{"shards/model.safetensors.index.json", "shards/model.safetensors.index.json", "shards"},
		{"shards/model.safetensors.index.json", "shards/half.safetensors.index.json", "shards/half.safetensors.index.json"},
		{"bins", "bins", "bins/model.safetensors.index.json"},
	} {
		at := resnet(t)
		original := tensorsAt(t, at("model.safetensors"))
		_, err := convert("-to", "BF16", at("model.safetensors"), at("want"))
		require.NoError(t, err)
		_, err = convert("-to", "BFloat16", at(c.in), at(c.out))
		require.NoError(t, err)
		require.Equal(t, tensorsAt(t, at("want")), tensorsAt(t, at(c.check)), c)
		if c.in != c.out {
			require.Equal(t, original, tensorsAt(t, at(c.in)), c)
		}
	}
}

func TestTheIndexCountsTheNewBytes(t *testing.T) {
	at := resnet(t)
	text, err := convert("-to", "float16", "-json", at("shards"), at("out"))
	require.NoError(t, err)
	index, err := formats.ReadIndex(at("out/model.safetensors.index.json"))
	require.NoError(t, err)
	require.Contains(t, text, fmt.Sprintf(`{"bytes":%v,`, index.Metadata["total_size"]))
	require.Equal(t, []string{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"}, index.Shards)
}

func TestNothingIsLost(t *testing.T) {
	at := resnet(t)
	first, second := at("shards/model-00001-of-00002.safetensors"), at("shards/model-00002-of-00002.safetensors")
	text, err := os.ReadFile("../../internal/formats/testdata/text.npz")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(at("text.npz.old"), text, 0o600))
	before := snapshot(t, at(""))
	for want, args := range map[string][]string{
		"another shard": {first, second}, "one of the shards": {at("shards"), second}, "the index or the folder": {first, second, first},
		"can only be read": {at("model.pt"), at("model.pt")}, "would lose something": {at("text.npz.old"), at("text.npz.old")},
	} {
		_, err := convert(append([]string{"-to", "bf16"}, args...)...)
		require.ErrorContains(t, err, want)
	}
	chdir(t, at(""))
	report, err := convert("-to", "bf16", "shards", "-dry-run")
	require.NoError(t, err)
	require.Contains(t, report, "fc.weight")
	require.Equal(t, before, snapshot(t, at("")))
}

func TestAnOverflowInOneShardLeavesAll(t *testing.T) {
	folder := t.TempDir()
	for i, value := range []float32{1, 1e6} {
		in := writeGobFile(t, map[string]*tensor.Dense{fmt.Sprint("w", i): matrix(value)})
		_, err := convert("-to", "fp32", in, filepath.Join(folder, fmt.Sprintf("m-%d-of-2.safetensors", i+1)))
		require.NoError(t, err)
	}
	before := snapshot(t, folder)
	_, err := convert("-to", "fp16", folder, folder)
	require.ErrorContains(t, err, "would become Inf")
	require.Equal(t, before, snapshot(t, folder))
}

func TestWhatIsNoNumberGetsAWarning(t *testing.T) {
	var warnings bytes.Buffer
	out := filepath.Join(t.TempDir(), "out")
	require.NoError(t, run(context.Background(), []string{"-to", "bf16", "../../internal/formats/testdata/text.npz", out}, io.Discard, &warnings))
	require.Contains(t, warnings.String(), `"note"`)
	require.Equal(t, map[string]any{"w": []any{"BF16", []int{2}, []byte{0x80, 0x3f, 0x80, 0x3f}}}, tensorsAt(t, out))
}

func TestAStreamWithScalarsGoesThereAndBack(t *testing.T) {
	in := writeGobFile(t, G.NewF32(0.5), matrix[float32](1, 2), G.NewF64(3.14159), G.NewI(7), matrix[float32](3))
	_, err := convert("-to", "bf16", in, in)
	require.NoError(t, err)
	_, err = convert("-to", "fp32", in, in+".gob")
	require.NoError(t, err)
	data, err := os.ReadFile(in + ".gob")
	require.NoError(t, err)
	decoder := gob.NewDecoder(bytes.NewReader(data))
	for _, want := range []G.Value{G.NewF32(0.5), matrix[float32](1, 2), G.NewF32(3.140625), G.NewI(7), matrix[float32](3)} {
		got := reflect.New(reflect.TypeOf(want).Elem()).Interface()
		require.NoError(t, decoder.Decode(got))
		require.Equal(t, describe(want), describe(got))
	}
}

// chdir changes the working folder until the test ends.
func chdir(t *testing.T, folder string) {
	before, err := os.Getwd()
	require.NoError(t, err)
	require.NoError(t, os.Chdir(folder))
	t.Cleanup(func() { require.NoError(t, os.Chdir(before)) })
}

func TestOnlyItsOwnFilesAreReplaced(t *testing.T) {
	at := resnet(t)
	chdir(t, at(""))
	require.NoError(t, errors.Join(os.Link("model.pt", "epoch1.pt"), os.Link("legacy.bin", "epoch2.pt"), os.Mkdir("old", 0o700), os.Link("model.safetensors", "old/a.safetensors")))
	for _, args := range [][]string{{"model.pt", "half1"}, {"model.pt", "half2"}, {"legacy.bin", "half2"}, {"shards", "new"}, {"bins", "new"}, {"model.safetensors", "model.safetensors"}, {"shards", "shards"}} {
		_, err := convert(append([]string{"-to", "bf16"}, args...)...)
		require.NoError(t, err)
	}
	require.Equal(t, "pt", contents(t, "half2")[""].(map[string]string)["format"])
	before := snapshot(t, ".")
	for want, args := range map[string][]string{
		"only be read": {"epoch1.pt", "epoch2.pt"}, "legacy.bin exists": {"model.pt", "legacy.bin"}, "model.safetensors exists": {"model.pt", "model.safetensors"},
		"series": {"half1", "half2"}, "00001-of-00002.safetensors exists": {"bins", "shards"}, "would not load": {"old", "new", "-force"},
	} {
		_, err := convert(append([]string{"-to", "bf16"}, args...)...)
		require.ErrorContains(t, err, want)
	}
	require.Equal(t, before, snapshot(t, "."))
	_, err := convert("-to", "bf16", "-force", "bins", "shards")
	require.NoError(t, err)
	require.Equal(t, tensorsAt(t, "half1"), tensorsAt(t, "shards"))
}

func TestScalesAreAppliedOrPassThroughWhole(t *testing.T) {
	chdir(t, t.TempDir())
	two, third := store.Bytes([]byte{0x40}), store.Bytes([]byte{0xab, 0xaa, 0xaa, 0x3e})
	file := &store.File{Tensors: []store.Tensor{
		{Name: "a.weight", Dtype: "F8_E4M3", WriteTo: two}, {Name: "a.weight_scale_inv", Dtype: "F32", WriteTo: third},
		{Name: "b.weight", Dtype: "F8_E4M3", WriteTo: two}, {Name: "b.odd_scale", Dtype: "F32", WriteTo: third},
	}}
	require.NoError(t, file.Save("in"))
	_, err := convert("-to", "bf16", "in", "out")
	require.NoError(t, err)
	_, err = convert("-to", "bf16", "-keep", "a.weight", "in", "kept")
	require.NoError(t, err)
	want := tensorsAt(t, "in")
	require.Equal(t, want, tensorsAt(t, "kept"))
	delete(want, "a.weight_scale_inv")
	want["a.weight"] = []any{"BF16", []int{}, []byte{0x2b, 0x3f}}
	require.Equal(t, want, tensorsAt(t, "out"))
}

func TestAGobHasBothNamesOfTiedWeights(t *testing.T) {
	out := filepath.Join(t.TempDir(), "model.gob")
	_, err := convert("-to", "fp32", "../../casting/testdata/llama/model.safetensors", out)
	require.NoError(t, err)
	require.Equal(t, tensorsAt(t, "../../casting/testdata/llama/model.pt"), tensorsAt(t, out))
}
