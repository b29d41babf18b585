package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"io"
	"maps"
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

func convert(args ...string) (string, error) {
	var out bytes.Buffer
	err := run(context.Background(), args, &out, io.Discard)
	return out.String(), err
}

// contents returns the dtype, shape and bytes of each tensor, and the metadata.
func contents(t *testing.T, path string) map[string]any {
	file, err := store.Load(path)
	require.NoError(t, err)
	delete(file.Metadata, markKey)
	all := map[string]any{"": map[string]string{}}
	maps.Copy(all[""].(map[string]string), file.Metadata)
	for _, x := range file.Tensors {
		data, err := x.Read()
		require.NoError(t, err)
		all[x.Name] = []any{x.Dtype, x.Shape, data}
	}
	return all
}

// The fixtures come from tools/record_torch.py.
func TestGivesTheBitsOfPyTorch(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	for _, to := range []string{"bf16", "fp16", "fp32"} {
		_, err := convert("-to", to, "-keep", "*.norm", "testdata/mixed.safetensors", out)
		require.NoError(t, err)
		require.Equal(t, contents(t, "testdata/mixed-"+to+".safetensors"), contents(t, out), to)
	}
	want := contents(t, "testdata/arrays-bf16.safetensors")
	for _, name := range []string{"arrays.npz", "compressed.npz"} {
		_, err := convert("-to", "bf16", "testdata/"+name, out)
		require.NoError(t, err)
		require.Equal(t, want, contents(t, out))
	}
	_, err := convert("-to", "bf16", "testdata/fortran.npy", out)
	require.NoError(t, err)
	require.Equal(t, want["fortran"], contents(t, out)["fortran"])
}

func writeGobFile(t *testing.T, values ...any) string {
	gob.Register(new(G.F32))
	var data bytes.Buffer
	encoder, path := gob.NewEncoder(&data), filepath.Join(t.TempDir(), "weights.bin")
	for _, v := range values {
		if dense, ok := v.(**tensor.Dense); ok {
			v = *dense
		}
		require.NoError(t, encoder.Encode(v))
	}
	require.NoError(t, os.WriteFile(path, data.Bytes(), 0o600))
	return path
}

func matrix[T any](values ...T) *tensor.Dense {
	return tensor.New(tensor.WithShape(1, len(values)), tensor.WithBacking(values))
}

func TestGobGoesThereAndBack(t *testing.T) {
	containersOf := func(x *tensor.Dense) [][]any {
		var value G.Value = x
		scalar, many := G.F32(2), []G.Value{}
		for i := range 12 {
			many = append(many, matrix(i, i))
		}
		return [][]any{{&value}, {&x}, {&x, &x}, {&[]G.Value{x, &scalar}}, {&many}, {&map[string]*tensor.Dense{"w": x, "counts": matrix(7, 8)}}}
	}
	want := containersOf(matrix[float32](1, 3.140625))
	for _, x := range []*tensor.Dense{matrix[float32](1.001, 3.14159), matrix(1.001, 3.14159)} {
		for i, values := range containersOf(x) {
			in := writeGobFile(t, values...)
			_, err := convert("-to", "bf16", in, in)
			require.NoError(t, err)
			_, err = convert("-to", "fp32", in, in+".gob")
			require.NoError(t, err)
			data, err := os.ReadFile(in + ".gob")
			require.NoError(t, err)
			decoder := gob.NewDecoder(bytes.NewReader(data))
			for _, value := range want[i] {
				got := reflect.New(reflect.TypeOf(value).Elem())
				require.NoError(t, decoder.Decode(got.Interface()))
				require.Equal(t, describe(reflect.ValueOf(value).Elem().Interface()), describe(got.Elem().Interface()))
			}
		}
	}
}

func describe(x any) any {
	switch x := x.(type) {
	case G.Value:
		return []any{x.Dtype().String(), x.Shape(), x.Data()}
	case []G.Value:
		var all []any
		for _, v := range x {
			all = append(all, describe(v))
		}
		return all
	default:
		all := map[string]any{}
		for name, v := range x.(map[string]*tensor.Dense) {
			all[name] = describe(v)
		}
		return all
	}
}

func TestOverflowAndTheReport(t *testing.T) {
	in := writeGobFile(t, map[string]*tensor.Dense{"big": matrix[float32](-70000, 1e-9, 1)})
	before, err := os.ReadFile(in)
	require.NoError(t, err)
	_, err = convert("-to", "fp16", in, in)
	require.ErrorContains(t, err, `tensor "big" has 1 finite values that would become Inf in fp16; use -to bf16, -keep or -clamp`)
	text, err := convert("-to", "fp16", "-clamp", "-json", "-dry-run", in, in)
	require.NoError(t, err)
	after, err := os.ReadFile(in)
	require.NoError(t, err)
	require.Equal(t, before, after)
	var report struct{ Tensors []row }
	require.NoError(t, json.Unmarshal([]byte(text), &report))
	require.Equal(t, []row{{"big", []int{1, 3}, "F32", "F16", 12, 6, 70000 - 65504, 1, 1}}, report.Tensors)

	_, err = convert("-to", "fp16", "-clamp", in, in)
	require.NoError(t, err)
	require.Equal(t, []any{"F16", []int{1, 3}, []byte{0xff, 0xfb, 0, 0, 0, 0x3c}}, contents(t, in)["big"])
}

func TestBadUse(t *testing.T) {
	dir := t.TempDir()
	text, checkpoint := filepath.Join(dir, "text"), filepath.Join(dir, "checkpoint")
	require.NoError(t, os.WriteFile(text, []byte("just some words"), 0o600))
	sealed := &store.File{}
	require.NoError(t, sealed.Seal("checkpoint", 0))
	require.NoError(t, sealed.Save(checkpoint))
	for want, args := range map[string][]string{
		"must be bf16": {"-to", "int8", text, text}, "two files": {"-to", "bf16", text}, "only be read": {"-to", "bf16", text, "x.npz"},
		"it is not safetensors": {"-to", "bf16", text, text}, "not a regular file": {"-to", "bf16", dir, text},
		"would lose its state": {"-to", "bf16", checkpoint, checkpoint},
	} {
		_, err := convert(args...)
		require.ErrorContains(t, err, want)
	}
}

func TestCheckpointGivesItsWeightsUnlessCorrupted(t *testing.T) {
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	one := store.Bytes([]byte{0, 0, 0x80, 0x3f})
	sealed := &store.File{Tensors: []store.Tensor{
		{Name: "w", Dtype: "F32", Shape: []int{1}, WriteTo: one}, {Name: "amp/adam/0/mean/w", Dtype: "F32", Shape: []int{1}, WriteTo: one},
	}}
	require.NoError(t, sealed.Seal("checkpoint", 0))
	require.NoError(t, sealed.Save(in))
	_, err := convert("-to", "bf16", in, out)
	require.NoError(t, err)
	require.Equal(t, map[string]any{"": map[string]string{}, "w": []any{"BF16", []int{1}, []byte{0x80, 0x3f}}}, contents(t, out))

	data, err := os.ReadFile(in)
	require.NoError(t, err)
	data[len(data)-5] ^= 1
	require.NoError(t, os.WriteFile(in, data, 0o600))
	_, err = convert("-to", "bf16", in, out)
	require.ErrorContains(t, err, "corrupted")
}

func seeds(t testing.TB) (all [][]byte) {
	for _, name := range []string{"mixed.safetensors", "compressed.npz", "fortran.npy"} {
		data, err := os.ReadFile("testdata/" + name)
		require.NoError(t, err)
		all = append(all, data)
	}
	var data bytes.Buffer
	require.NoError(t, gob.NewEncoder(&data).Encode([]G.Value{matrix(1.0, 2)}))
	return append(all, data.Bytes())
}

func TestTruncatedFilesAreRefused(t *testing.T) {
	for _, data := range seeds(t) {
		for size := 0; size < len(data); size += 1 + len(data)/200 {
			_, err := formats.Read(bytes.NewReader(data[:size]), int64(size), "file")
			require.Error(t, err, "%d of %d bytes", size, len(data))
		}
	}
}

// Whatever is converted without an error must be a sound file.
func FuzzConvert(f *testing.F) {
	for _, data := range seeds(f) {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		part, err := formats.Read(bytes.NewReader(data), int64(len(data)), "file")
		if err != nil {
			return
		}
		file := part.File
		_, err = newConversion(context.Background(), file, options{to: 1}, io.Discard)
		require.NoError(t, err)
		var out bytes.Buffer
		if file.WriteSafetensors(&out) == nil {
			_, err = store.ReadSafetensors(bytes.NewReader(out.Bytes()), int64(out.Len()))
			require.NoError(t, err)
		}
	})
}
